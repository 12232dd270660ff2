"""The true targets of some samples, how much each counts, and which belong together."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np


class HasOutcomes(Protocol):
    """Anything with labels, weights and clusters, such as `Outcomes` or a `Split`."""

    @property
    def labels(self) -> np.ndarray: ...

    @property
    def weights(self) -> np.ndarray | None: ...

    @property
    def clusters(self) -> np.ndarray | None: ...


Truth = HasOutcomes | np.ndarray
"""What outputs are judged against. Plain targets stand for samples that count alike."""


def kish_size(weights: np.ndarray) -> float:
    """(Σw)² / Σw²: so many independent draws of equal weight would give as sure a mean."""
    return float(weights.sum() ** 2 / (np.square(weights, dtype=float).sum() or 1))


def cluster_shares(clusters: np.ndarray) -> np.ndarray:
    """(samples,): each one's share of its cluster. With these weights, clusters count alike."""
    _, places, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    return 1 / sizes[places]


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Every mean over samples is taken here. In a mean, a weight of 2 is as much as the sample
    twice. A standard error takes each cluster, or else each row, as one draw, so the scale of the
    weights plays no part.
    """

    labels: np.ndarray
    """The targets, with samples first."""
    weights: np.ndarray | None = None
    """(samples,), unless they count alike."""
    clusters: np.ndarray | None = None
    """(samples,): a number for each one's group of --split-by, such as a patient."""

    @classmethod
    def of(cls, truth: Truth) -> "Outcomes":
        if isinstance(truth, np.ndarray):
            return cls(truth)
        return truth if isinstance(truth, cls) else cls(truth.labels, truth.weights, truth.clusters)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, index: Any) -> "Outcomes":
        rest = (None if own is None else own[index] for own in (self.weights, self.clusters))
        return Outcomes(self.labels[index], *rest)

    def times(self, factors: np.ndarray) -> "Outcomes":
        """With each sample's weight multiplied by its factor, such as the weight of its class."""
        return Outcomes(self.labels, factors * self.amounts, self.clusters)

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
        """So many independent rows of equal weight would give as sure a mean."""
        return kish_size(self.amounts)

    @property
    def independent_size(self) -> float:
        """The effective size if the rows of a cluster were all alike, which is the worst case."""
        return kish_size(self.by_cluster(self.amounts))

    def by_cluster(self, values: np.ndarray) -> np.ndarray:
        """The sum of (samples,) values in each cluster. Without clusters, each row is one."""
        if self.clusters is None:
            return values
        return np.bincount(np.unique(self.clusters, return_inverse=True)[1], values)

    @property
    def draws(self) -> int:
        """How many clusters, or else rows, have any weight."""
        return int(np.count_nonzero(self.by_cluster(self.amounts)))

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
        deviations = self.shares * (np.where(self.shares > 0, values, 0) - self.mean(values))
        error = float(np.linalg.norm(self.by_cluster(deviations)))
        if self.clusters is None:
            return error
        # The spread between clusters is measured around their own mean, and one cluster has none.
        size = self.independent_size
        return error * math.sqrt(size / (size - 1)) if size > 1 + 1e-9 else math.inf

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
