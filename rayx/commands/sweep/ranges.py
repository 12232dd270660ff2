"""A contender's hyperparameters: constants, choices, and ranges that can be widened."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rayx.core.errors import InputError, nearest

_KINDS = ("uniform", "loguniform", "randint", "lograndint", "choice")


@dataclass(frozen=True)
class Range:
    """As Tune's function of the name `kind`: an integer range leaves out `high`."""

    kind: str
    low: float
    high: float
    limits: tuple[float, float]
    """The coarse stage widens it no further."""

    def at(self, unit: float) -> float | int:
        """The value at the quantile `unit`."""
        if self.kind.startswith("log"):
            value = self.low * (self.high / self.low) ** unit
        else:
            value = self.low + unit * (self.high - self.low)
        return min(math.floor(value), int(self.high) - 1) if self.kind.endswith("int") else value

    def widened(self, edge: str) -> "Range":
        """By a factor of 10, or by half of a linear range."""
        step, log = (self.high - self.low) / 2, self.kind.startswith("log")
        if edge == "low":
            low = max(self.low / 10 if log else self.low - step, self.limits[0])
            low = max(math.floor(low), int(log)) if self.kind.endswith("int") else low
            return replace(self, low=low)
        high = min(self.high * 10 if log else self.high + step, self.limits[1])
        return replace(self, high=math.ceil(high) if self.kind.endswith("int") else high)

    def described(self) -> dict[str, Any]:
        return {self.kind: [self.low, self.high]}


@dataclass(frozen=True)
class Choice:
    values: tuple[Any, ...]

    def at(self, unit: float) -> Any:
        return self.values[min(int(unit * len(self.values)), len(self.values) - 1)]

    def described(self) -> dict[str, Any]:
        return {"choice": list(self.values)}


Ranges = dict[str, Any]
"""Ranges, choices and constants, by flat names such as 'optimizer/lr'."""


def parse_space(given: Mapping[Any, Any], where: str, prefix: str = "") -> Ranges:
    space: Ranges = {}
    for key, value in given.items():
        name = f"{prefix}{key}"
        value = _from_tune(value, f"{where}: {name}") if hasattr(value, "get_sampler") else value
        if not isinstance(value, Mapping):
            space[name] = value
            continue
        entries = {str(k).lower().replace("_", "").replace("-", ""): v for k, v in value.items()}
        only_lists = all(isinstance(entry, list) for entry in entries.values())
        if entries.keys() & set(_KINDS) or (only_lists and len(entries.keys() - {"limits"}) == 1):
            space[name] = _distribution(entries, f"{where}: {name}")
        else:
            space |= parse_space(value, where, f"{name}/")
    return space


def draw(
    space: Ranges, count: int, random: np.random.Generator, *, spread: bool = False
) -> list[dict[str, Any]]:
    """Independent configs; or with `spread` a Latin hypercube, which is sure to try every edge."""
    units = random.random((count, len(space)))
    if spread:
        strata = random.permuted(np.tile(np.arange(count), (len(space), 1)), axis=1)
        units = (units + strata.T) / count
    return [config_at(space, row.tolist()) for row in units]


def config_at(space: Ranges, units: list[float]) -> dict[str, Any]:
    pairs = zip(sorted(space.items()), units, strict=True)
    return {
        name: value.at(unit) if isinstance(value, Range | Choice) else value
        for (name, value), unit in pairs
    }


def described(space: Ranges) -> dict[str, Any]:
    return {
        name: value.described() if isinstance(value, Range | Choice) else value
        for name, value in space.items()
    }


def _distribution(entries: dict[str, Any], where: str) -> Range | Choice:
    kind, *others = sorted(entries.keys() - {"limits"}, key=lambda name: name in _KINDS)
    if kind not in _KINDS or others:
        raise InputError(
            f"{where} needs one distribution, and has {kind!r}. {nearest(kind, _KINDS)}"
        )
    if kind == "choice":
        if not isinstance(entries[kind], list | tuple) or not entries[kind]:
            raise InputError(f"{where} needs a list of values, such as choice: [32, 64].")
        return Choice(tuple(entries[kind]))
    low, high = _ends(entries[kind], f"{where}: {kind}")
    fractional = kind.endswith("int") and (low % 1 or high % 1)
    if not math.isfinite(high - low) or (kind.startswith("log") and low <= 0) or fractional:
        raise InputError(
            f"{where}: {kind} needs finite ends, above 0 for a log scale and whole for integers."
        )
    # Left alone, a range keeps its sign, a count stays positive, and a fraction stays a fraction.
    floor = min(low, 1 if kind.endswith("int") else 0) if low >= 0 else -math.inf
    limits = (floor, 1 if kind == "uniform" and low >= 0 and high <= 1 else math.inf)
    if "limits" in entries:
        limits = _ends(entries["limits"], f"{where}: limits")
        if not limits[0] <= low < high <= limits[1]:
            raise InputError(
                f"{where}: the limits {list(limits)} do not hold the range {[low, high]}."
            )
    return Range(kind, low, high, limits)


def _ends(given: Any, where: str) -> tuple[float, float]:
    try:
        low, high = (float(end) for end in ([] if isinstance(given, str) else given))
    except (TypeError, ValueError):
        raise InputError(f"{where} takes two numbers, as in [0.001, 0.1], not {given!r}.") from None
    if not low < high:
        raise InputError(f"{where} must go from low to high, not from {low:g} to {high:g}.")
    return low, high


def _from_tune(domain: Any, where: str) -> dict[str, Any]:
    kinds = {
        ("Float", "_Uniform"): "uniform",
        ("Float", "_LogUniform"): "loguniform",
        ("Integer", "_Uniform"): "randint",
        ("Integer", "_LogUniform"): "lograndint",
    }
    if hasattr(domain, "categories"):
        return {"choice": list(domain.categories)}
    kind = kinds.get((type(domain).__name__, type(domain.get_sampler()).__name__))
    if kind is None:
        raise InputError(f"{where} must be one of tune.{', '.join(_KINDS)}.")
    return {kind: [domain.lower, domain.upper]}


def paired_configs(
    spaces: dict[str, Ranges], count: int, key: tuple[int, int], *, spread: bool = False
) -> list[dict[str, Any]]:
    """`count` trials of each contender. They share seeds, and draw hyperparameters independently.

    The contenders take turns, so that a sweep that is cut short still has pairs.
    """
    seeds = np.random.default_rng(key).choice(2**31, count, replace=False).tolist()
    drawn = {}
    for name, space in spaces.items():
        random = np.random.default_rng([*key, 1, zlib.crc32(name.encode())])
        drawn[name] = draw(space, count, random, spread=spread)
    return [
        {**drawn[name][i], "contender": name, "seed": seed}
        for i, seed in enumerate(seeds)
        for name in spaces
    ]
