"""What a search is after: one or several metrics, and constraints on any metrics."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from rayx.core.errors import InputError, listing, plural

_LIMIT = re.compile(r"([^<>=]+?)\s*(<=?|>=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")


class Constraint(NamedTuple):
    metric: str
    sign: str
    limit: float

    @classmethod
    def of(cls, text: str) -> Self:
        if not (parts := _LIMIT.fullmatch(str(text).strip())) or math.isinf(float(parts[3])):
            raise InputError(
                f"The constraint {text!r} must read METRIC <= NUMBER, with <=, >=, < or >. Write "
                "the number as 1500.5 or 1e6, without a unit."
            )
        return cls(parts[1], parts[2], float(parts[3]))

    def __str__(self) -> str:
        return f"{self.metric} {self.sign} {self.limit:.12g}"

    @property
    def mode(self) -> str:
        """The way in which the metric moves towards the limit."""
        return "min" if self.sign.startswith("<") else "max"

    def holds(self, values: np.ndarray) -> np.ndarray:
        """A value that is missing breaks it."""
        excess = as_costs(values - self.limit, self.mode)
        return excess <= 0 if self.sign.endswith("=") else excess < 0


def as_costs(values: Any, mode: str) -> Any:
    """So that lower is better."""
    return values if mode == "min" else -values


def each_of(given: Any) -> tuple[Any, ...]:
    """The items of a list, or one item alone, or none for None."""
    return () if given is None else tuple(given) if isinstance(given, list | tuple) else (given,)


@dataclass(frozen=True)
class Objectives:
    """
    >>> Objectives.of(["accuracy", "size"], ["max", "min"], ["latency <= 20"])
    """

    metrics: tuple[str, ...]
    modes: tuple[str, ...]
    constraints: tuple[Constraint, ...] = ()

    @classmethod
    def of(cls, metric: Any, mode: Any, constraints: Any = None) -> Self:
        """Each may be one or a list."""
        metrics, modes = each_of(metric), each_of(mode)
        for own in (own for own in modes if own not in ("min", "max")):
            raise InputError(f"mode must be 'min' or 'max', not {own!r}.")
        if len(modes) != len(metrics):
            raise InputError(
                f"Give a mode for each metric: {listing(metrics)} have "
                f"{plural(len(modes), 'mode')}."
            )
        if len(set(metrics)) < len(metrics):
            raise InputError(f"A metric is named twice in {listing(metrics)}. Name each once.")
        return cls(metrics, modes, tuple(map(Constraint.of, each_of(constraints))))

    @property
    def first(self) -> tuple[str, str]:
        """The metric that ranks trials where only one can, and its mode."""
        return self.metrics[0], self.modes[0]

    @property
    def is_plain(self) -> bool:
        return len(self.metrics) == 1 and not self.constraints

    @property
    def measured(self) -> list[tuple[str, str]]:
        """The metric and the mode of each objective, and then of each constraint."""
        limited = ((own.metric, own.mode) for own in self.constraints)
        return [*zip(self.metrics, self.modes, strict=True), *limited]

    @property
    def names(self) -> list[str]:
        """Every metric that a trial must report."""
        return list(dict.fromkeys(metric for metric, _ in self.measured))

    def renamed(self, new: Callable[[str], str]) -> Self:
        constraints = tuple(own._replace(metric=new(own.metric)) for own in self.constraints)
        return replace(self, metrics=tuple(map(new, self.metrics)), constraints=constraints)


def undominated(costs: np.ndarray, among: Sequence[int] | np.ndarray) -> np.ndarray:
    """The Pareto front of some rows of (n, objectives) costs, from the least first cost on. Of rows
    that are equal it has the first.
    """
    left, front = np.asarray(among, int), []
    left = left[np.lexsort(costs[left].T[::-1])]
    while len(left):
        front.append(left[0])
        left = left[(costs[left] < costs[left[0]]).any(1)]
    return np.array(front, int)
