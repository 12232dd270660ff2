"""Ranking trials that a scheduler stopped at different points."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass
class Curve:
    """A trial's cost at each progress that it reported. A failed trial has none."""

    progress: list[float] = field(default_factory=list)
    costs: list[float] = field(default_factory=list)
    stopped: bool = False
    """It might have gone on. Otherwise its last cost is final."""

    @classmethod
    def restored(cls, state: dict[str, Any]) -> "Curve":
        costs = [math.inf if cost is None else float(cost) for cost in state["costs"]]
        return cls(list(state["progress"]), costs, state["stopped"])

    def add(self, progress: float, cost: float) -> None:
        """A trial that was restarted from a checkpoint reports some steps again."""
        while self.progress and self.progress[-1] >= progress:
            self.progress.pop()
            self.costs.pop()
        self.progress.append(progress)
        self.costs.append(cost)

    @property
    def last(self) -> float:
        return self.costs[-1] if self.costs else math.inf

    def at(self, progress: float) -> float:
        if self.last == math.inf:
            return math.inf
        return self.costs[max(0, bisect_right(self.progress, progress) - 1)]


@dataclass
class Trial:
    point: list[float]
    curve: Curve = field(default_factory=Curve)
    given: bool = False
    """The user named it, and CMA-ES did not draw it."""
    others: list[Curve] = field(default_factory=list)
    """Those of any further objectives, and then of the constraints."""

    @property
    def reached(self) -> float | None:
        """The progress of its latest report."""
        return max((own.progress[-1] for own in self.curves if own.progress), default=None)

    @property
    def curves(self) -> list[Curve]:
        return [self.curve, *self.others]

    @classmethod
    def restored(cls, state: dict[str, Any]) -> "Trial":
        first, *others = map(Curve.restored, [state["curve"], *state.get("others", ())])
        return cls(list(state["point"]), first, state["given"], others)


def defeats(curves: Sequence[Curve]) -> np.ndarray:
    """The share of trials that beat each one, with half for a tie. Two trials are compared where
    the first of them was stopped. Without stopped trials, these are plain ranks.
    """
    ends = [curve.progress[-1] if curve.stopped and curve.costs else math.inf for curve in curves]
    levels, level_of = np.unique(ends, return_inverse=True)
    costs = np.array([[curve.at(level) for level in levels.tolist()] for curve in curves])
    own = np.take_along_axis(costs, np.minimum.outer(level_of, level_of), axis=1)
    return np.mean((own > own.T) + (own == own.T) / 2, axis=1)


def final_costs(curves: Sequence[Curve]) -> np.ndarray:
    """The trials' last costs, dealt out again in the order of their `defeats`. So a trial that was
    stopped early gets the cost of those that it was level with.
    """
    costs = np.array([curve.last for curve in curves])
    if any(curve.stopped for curve in curves):
        costs[np.argsort(defeats(curves), kind="stable")] = np.sort(costs)
    return costs
