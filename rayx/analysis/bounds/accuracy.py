"""The bound on accuracy."""

from dataclasses import dataclass

import numpy as np

from rayx.core.bound import Bound
from rayx.core.errors import InputError


@dataclass(frozen=True)
class Accuracy(Bound):
    """At most `allowance` below the reference's: 0.01 is one point."""

    name, higher_is_better = "accuracy", True

    def __post_init__(self) -> None:
        if self.task.array != "log_probs":
            raise InputError(
                f"The task is {self.task.name}, which has no accuracy. Bound the loss."
            )

    def each(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (self.task.decide(outputs) == targets).reshape(len(targets), -1).mean(1)
