"""From one model's log-probabilities to labels and a loss."""

from typing import Any

import numpy as np

from rayx.core.rule import DecisionRule


def as_array(values: Any) -> np.ndarray:
    """Also of a torch tensor, wherever it is and whether or not it needs a gradient."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = (
            values.float() if values.is_floating_point() and values.element_size() < 4 else values
        )
    return np.asarray(values)


def decide(log_probs: np.ndarray, threshold: float | None = None) -> np.ndarray:
    """The predicted class: the likeliest, or class 1 where p₁ > `threshold`.

    (..., classes) -> (...)
    """
    return DecisionRule(threshold).decide(log_probs)


def of_true_class(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(..., samples, classes), (samples,) -> (..., samples)."""
    return values[..., *np.indices(labels.shape, sparse=True), labels]


def cross_entropy(
    log_probs: np.ndarray, labels: np.ndarray, class_weights: np.ndarray | None = None
) -> float:
    """The mean of −log p(label), weighted by class. (samples, classes), (samples,) -> scalar."""
    weights = None if class_weights is None else class_weights[labels]
    return -float(np.average(of_true_class(log_probs, labels).astype(np.float64), weights=weights))


def balanced_weights(
    labels: np.ndarray, classes: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """n / (classes present · n_c), and 1 for a class that is absent. Samples count by their
    `weights`. (samples,) -> (classes,)
    """
    counts = np.bincount(labels, weights, classes)
    present = counts > 0
    return np.where(present, counts.sum() / (present.sum() * np.where(present, counts, 1)), 1.0)
