"""The bound on accuracy."""

from dataclasses import dataclass

import numpy as np

from rayx.core.bound import Bound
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

    def each(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (self.task.decide(outputs) == targets).reshape(len(targets), -1).mean(1)

    @property
    def _amount(self) -> str:
        return f"{100 * self.allowance:g} point{'s' * (self.allowance != 0.01)}"
