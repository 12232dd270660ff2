"""The bounds on accuracy."""

from dataclasses import dataclass

import numpy as np

from rayx.core.bound import Bound
from rayx.core.outcomes import Outcomes, Truth
from rayx.core.task import Task


@dataclass(frozen=True)
class Accuracy(Bound):
    """At most `allowance` below the reference's: 0.01 is one point."""

    name, higher_is_better = "accuracy", True

    @classmethod
    def obstacle(cls, task: Task) -> str | None:
        return None if task.array == "log_probs" else f"{task.name} has no accuracy"

    @classmethod
    def is_shown(cls, task: Task) -> bool:
        return not cls.obstacle(task)

    @property
    def costs(self) -> np.ndarray:
        """(classes,): how much a sample of each class counts."""
        return np.ones(self.task.width)

    def each(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (self.task.decide(outputs) == targets).reshape(len(targets), -1).mean(1)

    @property
    def _amount(self) -> str:
        return f"{100 * self.allowance:g} point{'s' * (self.allowance != 0.01)}"


class WeightedAccuracy(Accuracy):
    """Each class counts by what an error on it costs, as the threshold and the class weights imply.

    Whoever flags above a probability of 0.15 holds a miss to be 0.85 / 0.15 times as bad as a false
    alarm. Plain accuracy would call a model that flags nobody better than theirs.
    """

    name = "weighted_accuracy"

    @classmethod
    def obstacle(cls, task: Task) -> str | None:
        return None if task.has_classes else f"{task.name} has no single class for each sample"

    @classmethod
    def is_shown(cls, task: Task) -> bool:
        return False

    @classmethod
    def differs(cls, task: Task) -> bool:
        """Whether the weighted accuracy differs from the plain one for that task."""
        return not cls.obstacle(task) and bool(np.ptp(cls(task, 0).costs))

    @property
    def costs(self) -> np.ndarray:
        task = self.task
        by_rule = 1 if task.threshold is None else task.rule.error_costs
        return np.ones(max(2, task.width)) * (task.class_weights or 1) * by_rule

    def weighted(self, truth: Truth) -> Outcomes:
        outcomes = Outcomes.of(truth)
        return outcomes.times(self.costs[outcomes.labels])
