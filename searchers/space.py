"""A Tune search space as the unit cube that CMA-ES searches."""

import math
from dataclasses import asdict, dataclass
from numbers import Real
from statistics import NormalDist
from typing import Any

import numpy as np
from ray.tune.search import sample
from ray.tune.search.variant_generator import assign_value, parse_spec_vars

from rayx.core.errors import InputError, listing, nearest
from rayx.core.summary import strict_json

Path = tuple[Any, ...]


def name_of(path: Path) -> str:
    return "/".join(map(str, path))


@dataclass(frozen=True)
class Axis:
    """One numeric hyperparameter. A uniform point of [0, 1] maps to its distribution."""

    path: Path
    low: float
    high: float
    """The least and greatest values; for a normal distribution, its mean and deviation."""
    scale: str
    step: float | None
    integer: bool

    @classmethod
    def of(cls, path: Path, domain: sample.Float | sample.Integer) -> "Axis":
        sampler, step = domain.get_sampler(), None
        if isinstance(sampler, sample.Quantized):
            sampler, step = sampler.get_sampler(), sampler.q
        if isinstance(sampler, sample.Normal):
            return cls(path, sampler.mean, sampler.sd, "normal", step, False)
        integer = isinstance(domain, sample.Integer)
        low, high = domain.lower, domain.upper
        if integer and step in (None, 1):  # Only then is Tune's upper end exclusive.
            step, high = 1, high - 1
        if step:
            low, high = math.ceil(low / step - 1e-9) * step, math.floor(high / step + 1e-9) * step
        if not low <= high:
            raise InputError(f"The range of {name_of(path)} is empty: {domain.domain_str}.")
        scale = "log" if isinstance(sampler, sample.LogUniform) else "linear"
        return cls(path, low, high, scale, step, integer)

    @property
    def _ends(self) -> tuple[float, float]:
        """Widened by half a step, so that the first and last values get a whole share."""
        margin = (self.step or 0) / 2
        ends = (self.low - margin, self.high + margin)
        return (math.log(ends[0]), math.log(ends[1])) if self.scale == "log" else ends

    @property
    def least_std(self) -> float:
        """A floor for the step size, without which a rounded value would freeze."""
        if not self.step or self.scale == "normal":
            return 0
        half_step = self.encode(self.high) - self.encode(self.high - self.step / 2)
        return min(0.2, 0.4 * half_step)

    def holds(self, value: Any) -> bool:
        if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
            return False
        slack = 1e-9 * (self.step or 0)  # Three steps of 0.1 are a little more than 0.3.
        return self.scale == "normal" or self.low - slack <= float(value) <= self.high + slack

    def to_next_value(self, unit: float) -> float:
        """How far `unit` is from rounding to another value; 0 without steps."""
        if not self.step:
            return 0
        value = self.decode(unit)
        sides = (side for side in (-1, 1) if self.holds(value + side * self.step * 0.999))
        edges = [value + side * self.step / 2 for side in sides]
        return min((abs(self.encode(edge) - unit) for edge in edges), default=0)

    def decode(self, unit: float) -> float | int:
        if self.scale == "normal":
            value = self.low + self.high * NormalDist().inv_cdf(min(max(unit, 1e-9), 1 - 1e-9))
        else:
            start, end = self._ends
            value = start + unit * (end - start)
            value = math.exp(value) if self.scale == "log" else value
        if self.step:
            value = round(value / self.step) * self.step
        if self.scale != "normal":
            value = min(max(value, self.low), self.high)
        if self.integer:
            return round(value)
        return float(f"{value:.12g}") if self.step else float(value)

    def rounded(self, units: np.ndarray) -> np.ndarray:
        """`encode(decode(unit))` for many units of an axis with steps, at the cost of a few."""
        assert self.step
        levels = units
        if self.scale != "normal":
            start, end = self._ends
            values = start + units * (end - start)
            levels = np.rint((np.exp(values) if self.scale == "log" else values) / self.step)
        _, first, alike = np.unique(levels, return_index=True, return_inverse=True)
        return np.array([self.encode(self.decode(unit)) for unit in units[first].tolist()])[alike]

    def encode(self, value: float) -> float:
        if self.scale == "normal":
            return NormalDist(self.low, self.high).cdf(value)
        start, end = self._ends
        position = math.log(max(value, 1e-300)) if self.scale == "log" else value
        return min(max((position - start) / (end - start or 1), 0), 1)


class SearchSpace:
    """Splits a nested space into numeric axes, choices and constants."""

    def __init__(self, space: dict[str, Any]) -> None:
        _, domains, grids = parse_spec_vars(space)
        if grids:
            raise InputError(
                f"{name_of(grids[0][0])} is a grid_search, which CMA-ES cannot run. Use a choice."
            )
        self.template = space
        self.axes: list[Axis] = []
        self.choices: list[tuple[Path, sample.Categorical]] = []
        for path, domain in domains:
            if isinstance(domain, sample.Float | sample.Integer):
                self.axes.append(Axis.of(path, domain))
            elif isinstance(domain, sample.Categorical):
                _refuse_unsearchable(domain, path)
                self.choices.append((path, domain))
            else:
                raise InputError(
                    f"{name_of(path)} is a sample_from, which CMA-ES cannot search. "
                    "Compute it in the trainable."
                )

    def check(self, point: dict[str, Any]) -> None:
        """Refuse a given point that the space could not have given."""
        random = np.random.default_rng(0)
        self.completed(point, self.config([0.5] * len(self.axes), random), random)

    def completed(
        self, point: dict[str, Any], drawn: dict[str, Any], random: np.random.Generator
    ) -> dict[str, Any]:
        """The point, with what it leaves open taken from `drawn`."""
        return dict(_completed(self.template, point, drawn, (), random))

    def config(self, point: list[float], random: np.random.Generator) -> dict[str, Any]:
        config = _copy(self.template)
        for axis, unit in zip(self.axes, point, strict=False):
            assign_value(config, axis.path, axis.decode(unit))
        for path, choice in self.choices:
            assign_value(config, path, _draw(choice, random))
        return dict(config)


def _refuse_unsearchable(value: Any, path: Path) -> None:
    """Tune does not look inside a choice."""
    keys = list(value) if isinstance(value, dict) else []
    if isinstance(value, sample.Function) or keys in (["grid_search"], ["eval"]):
        kind = "grid_search" if keys == ["grid_search"] else "sample_from"
        raise InputError(
            f"{name_of(path)} is a {kind} inside a choice, which CMA-ES cannot search. Use a "
            "choice, or compute it in the trainable."
        )
    for option in value.categories if isinstance(value, sample.Categorical) else ():
        _refuse_unsearchable(option, path)
    for key, item in items_of(value):
        _refuse_unsearchable(item, (*path, key))


def items_of(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, dict):
        return list(value.items())
    return list(enumerate(value)) if type(value) in (list, tuple) else []


def outline(part: Any) -> Any:
    """As JSON, to tell one space from another. Objects count as alike, since their text may differ
    from one process to the next.
    """
    if isinstance(part, sample.Categorical):
        return {"choice": list(map(outline, part.categories))}
    if isinstance(part, sample.Float | sample.Integer):
        return {k: v for k, v in asdict(Axis.of((), part)).items() if k != "path"}
    if items := items_of(part):
        return {str(key): outline(item) for key, item in items}
    return strict_json(part) if part is None or isinstance(part, str | Real) else "an object"


def _completed(own: Any, given: Any, drawn: Any, path: Path, random: np.random.Generator) -> Any:
    """`given` where `own` is that part of the space, filled in from `drawn`."""

    def refusal(why: str) -> InputError:
        return InputError(f"A point to evaluate has {name_of(path)} = {given!r}, {why}.")

    if isinstance(own, sample.Categorical):
        errors = []
        for option in own.categories:
            try:
                # A branch that is given whole draws nothing, so the later draws stay as they are.
                return _completed(option, given, option, path, random)
            except InputError as error:
                errors.append(error)
        if len(errors) == 1:
            raise errors[0]
        raise refusal(f"which fits none of the choices {listing(map(repr, own.categories))}")
    if isinstance(own, sample.Float | sample.Integer):
        axis = Axis.of(path, own)
        if isinstance(given, bool) or not isinstance(given, Real) or not math.isfinite(given):
            raise refusal("which is no number")
        if not axis.holds(given):
            raise refusal(f"outside {axis.low:g} to {axis.high:g}")
        if axis.integer and float(given) % 1:
            raise refusal("which is no whole number")
        return round(float(given)) if axis.integer else given
    if not items_of(own) or not items_of(given):
        if given is own or (isinstance(own, dict) and given == {}) or np.array_equal(given, own):
            return _draw(drawn, random)
        raise refusal(f"but the space has {own!r} there")
    parts = _by_key(own, given, path)
    if not isinstance(given, dict) and len(given) != len(own):
        raise refusal(f"but the space has {len(own)} values there")
    filled = {
        key: _completed(item, parts[key], drawn[key], (*path, key), random)
        if key in parts
        else _draw(drawn[key], random)
        for key, item in items_of(own)
    }
    return filled if isinstance(own, dict) else type(own)(filled.values())


def _by_key(own: Any, given: Any, path: Path) -> dict[Any, Any]:
    """The parts of `given` under the keys of `own`. A name may be flattened: 'optimizer/lr'."""
    keys, parts = {str(key): key for key, _ in items_of(own)}, dict[Any, Any]()
    for name, value in items_of(given):
        first, _, rest = str(name).partition("/")
        if str(name) in keys:
            parts[keys[str(name)]] = value
        elif first in keys and rest:
            parts[keys[first]] = {**dict(items_of(parts.get(keys[first]))), rest: value}
        else:
            raise InputError(
                f"A point to evaluate sets {name_of((*path, name))!r}, which is not in the space. "
                f"{nearest(first, keys)}"
            )
    return parts


def lookup(config: dict[str, Any], path: Path) -> Any:
    """The value at `path` in a nested or a flattened config. Raises LookupError without one."""
    if name_of(path) in config:
        return config[name_of(path)]
    value: Any = config
    for key in path:
        value = value[key]
    return value


def _draw(value: Any, random: np.random.Generator) -> Any:
    """`value` with its domains sampled: a choice may hold further domains."""
    if isinstance(value, sample.Categorical):
        return _draw(value.categories[random.integers(len(value.categories))], random)
    if isinstance(value, sample.Domain):
        return value.sample(random_state=random)
    if isinstance(value, dict):
        return {key: _draw(item, random) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_draw(item, random) for item in value)
    return value


def _copy(value: Any) -> Any:
    """Copy the containers only: a constant may be large, or refuse to be copied."""
    if type(value) in (list, tuple):
        return type(value)(map(_copy, value))
    return {key: _copy(item) for key, item in value.items()} if isinstance(value, dict) else value
