"""The bound on the task's own loss."""

import numpy as np

from rayx.core.bound import Bound


class Loss(Bound):
    """Worse by at most the share ε: for most losses, L ≤ L_ref·(1 + ε)."""

    name = "loss"

    def each(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self.task.losses(outputs, targets)

    def weights(self, targets: np.ndarray) -> np.ndarray | None:
        return self.task.weights(targets)

    def room(self, reference: float) -> float:
        return self.task.allowance(reference, self.allowance)


class AbsoluteLoss(Loss):
    """L ≤ L_ref + ε."""

    def room(self, reference: float) -> float:
        return self.allowance
