"""The bound on the selection rate."""

import numpy as np

from rayx.core.bound import Bound
from rayx.core.task import Task


class SelectionRate(Bound):
    """The share of samples that are selected stays within `allowance` of the reference's."""

    name, two_sided = "rate", True

    @classmethod
    def obstacle(cls, task: Task) -> str | None:
        if task.has_cut_off:
            return None
        return "a selection rate needs two classes, several labels, or a regression's --threshold"

    @classmethod
    def is_shown(cls, task: Task) -> bool:
        return task.has_cut_off

    def each(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self.task.selected(outputs).mean(1)
