"""The bound on the task's own loss."""

import numpy as np

from rayx.core.bound import Bound
from rayx.core.outcomes import Outcomes, Truth


class Loss(Bound):
    """Worse by at most the share ε: for most losses, L ≤ L_ref·(1 + ε)."""

    name = "loss"

    def each(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self.task.losses(outputs, targets)

    def weighted(self, truth: Truth) -> Outcomes:
        return self.task.weighted(truth)

    def room(self, reference: float) -> float:
        return self.task.allowance(reference, self.allowance)

    @property
    def allowance_of(self) -> str:
        return self.task.wording.loss

    @property
    def _amount(self) -> str:
        return f"{100 * self.allowance:.3g}%"

    def epsilon_for(self, loss: float, reference: float) -> float:
        """The ε that allows just that loss."""
        return self.task.epsilon_for(reference, loss - reference)

    def noise(self, outputs: np.ndarray, truth: Truth) -> float:
        """The ε that allows one standard error of the reference's own loss."""
        outcomes, loss = self.weighted(truth), self.measure(outputs, truth)
        return self.epsilon_for(loss + outcomes.error(self.terms(outputs, outcomes)), loss)


class AbsoluteLoss(Loss):
    """L ≤ L_ref + ε."""

    @property
    def allowance_of(self) -> str:
        return self.label

    @property
    def _amount(self) -> str:
        return f"{self.allowance:g}"

    def room(self, reference: float) -> float:
        return self.allowance

    def epsilon_for(self, loss: float, reference: float) -> float:
        return loss - reference
