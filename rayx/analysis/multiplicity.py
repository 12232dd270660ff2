"""How much equally good models disagree.

Every measure is a lower bound for the whole Rashomon set: more members can only raise it.
"""

import numpy as np
from numpy.typing import ArrayLike


def loss_limit(reference_loss: float, epsilon: float, bound: str = "relative") -> float:
    """The largest loss that a member may have: L_ref·(1 + ε), or L_ref + ε."""
    return reference_loss * (1 + epsilon) if bound == "relative" else reference_loss + epsilon


def _changed(reference: ArrayLike, members: ArrayLike) -> np.ndarray:
    reference = np.asarray(reference)
    return np.asarray(members).reshape(-1, len(reference)) != reference


def ambiguity(reference: ArrayLike, members: ArrayLike) -> float:
    """The share of samples on which some member's label differs from the reference's.

    (samples,), (members, samples) -> scalar
    """
    return float(_changed(reference, members).any(0).mean())


def discrepancy(reference: ArrayLike, members: ArrayLike) -> float:
    """The largest share of labels that one member changes.

    (samples,), (members, samples) -> scalar
    """
    return float(_changed(reference, members).mean(1).max(initial=0))


def viable_range(true_class_probs: ArrayLike) -> np.ndarray:
    """max − min over the models of the true class's probability.

    (models, samples) -> (samples,)
    """
    return np.ptp(np.asarray(true_class_probs), axis=0)
