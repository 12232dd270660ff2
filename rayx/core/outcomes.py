"""The true targets of some samples, and how much each sample counts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np


class HasOutcomes(Protocol):
    """Such as `Outcomes`, or a `Split`."""

    @property
    def labels(self) -> np.ndarray: ...

    @property
    def weights(self) -> np.ndarray | None: ...


Truth = HasOutcomes | np.ndarray
"""What outputs are judged against. Plain targets stand for samples that count alike."""


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Every mean over samples is taken here. In a mean, a weight of 2 is as much as the sample
    twice. A standard error takes each row as one draw, so the scale of the weights plays no part.
    """

    labels: np.ndarray
    """The targets, with samples first."""
    weights: np.ndarray | None = None
    """(samples,), unless they count alike."""

    @classmethod
    def of(cls, truth: Truth) -> "Outcomes":
        if isinstance(truth, np.ndarray):
            return cls(truth)
        return truth if isinstance(truth, cls) else cls(truth.labels, truth.weights)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, index: Any) -> "Outcomes":
        return Outcomes(self.labels[index], None if self.weights is None else self.weights[index])

    def times(self, factors: np.ndarray) -> "Outcomes":
        """With each sample's weight multiplied by its factor, such as the weight of its class."""
        return Outcomes(self.labels, factors * self.amounts)

    @cached_property
    def amounts(self) -> np.ndarray:
        """(samples,): the weights, which are 1 if none were given."""
        return np.ones(len(self)) if self.weights is None else self.weights.astype(float)

    @cached_property
    def shares(self) -> np.ndarray:
        """(samples,): each one's share of the whole weight. All are 0 if there is no weight."""
        return self.amounts / (self.amounts.sum() or 1)

    @property
    def rows(self) -> int:
        """How many samples have any weight."""
        return int(np.count_nonzero(self.amounts))

    @property
    def effective_size(self) -> float:
        """So many samples of equal weight would give as sure a mean: (Σw)² / Σw² (Kish)."""
        return float(self.amounts.sum() ** 2 / (np.square(self.amounts).sum() or 1))

    def mean(self, values: np.ndarray) -> Any:
        """(samples, ...) -> (...). A sample without weight plays no part, even if it is ∞."""
        if self.weights is None:
            return values.mean(0, dtype=float)
        counted = self.weights > 0
        total = np.tensordot(self.amounts[counted], values[counted], 1)
        return total / (self.amounts.sum() or np.nan)

    def total(self, values: np.ndarray) -> np.ndarray:
        """Each model's weighted sum of all its values. (models, samples, ...) -> (models,)."""
        each = values.sum(tuple(range(2, values.ndim)), dtype=float)
        counted = self.amounts > 0
        return each.sum(1) if self.weights is None else each[:, counted] @ self.amounts[counted]

    def error(self, values: np.ndarray) -> float:
        """The standard error of the mean of (samples,) values."""
        counted = self.shares > 0
        return float(np.linalg.norm(self.shares[counted] * (values[counted] - self.mean(values))))

    def drawn(self, count: int, random: np.random.Generator) -> np.ndarray:
        """`count` rows in a random order, over which a plain mean estimates the weighted one. Each
        row comes as often as its share says, give or take one.
        """
        order = random.permutation(len(self))
        if self.weights is None:
            return np.resize(order, count)
        order = order[self.shares[order] > 0]
        points = (np.arange(count) + random.random()) / count
        return random.permutation(order[self.shares[order].cumsum()[:-1].searchsorted(points)])
