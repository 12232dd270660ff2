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

    @property
    def _amount(self) -> str:
        return f"{100 * self.allowance:.3g}%"

    def epsilon_for(self, loss: float, reference: float) -> float:
        """The ε that allows just that loss."""
        return self.task.epsilon_for(reference, loss - reference)

    def noise(self, outputs: np.ndarray, targets: np.ndarray) -> float:
        """The ε that allows one standard error of the reference's own loss."""
        losses, loss = self.each(outputs, targets), self.measure(outputs, targets)
        weights = self.weights(targets)
        shares = (
            np.full(len(losses), 1 / len(losses)) if weights is None else weights / weights.sum()
        )
        return self.epsilon_for(loss + float(np.linalg.norm(shares * (losses - loss))), loss)


class AbsoluteLoss(Loss):
    """L ≤ L_ref + ε."""

    @property
    def _amount(self) -> str:
        return f"{self.allowance:g}"

    def room(self, reference: float) -> float:
        return self.allowance

    def epsilon_for(self, loss: float, reference: float) -> float:
        return loss - reference
