"""From one model's log-probabilities to labels and a loss."""

import math
from typing import Any

import numpy as np


def as_array(values: Any) -> np.ndarray:
    """Also of a torch tensor, wherever it is and whether or not it needs a gradient."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = (
            values.float() if values.is_floating_point() and values.element_size() < 4 else values
        )
    return np.asarray(values)


def log_odds(probability: float) -> float:
    return math.log(probability / (1 - probability))


def decide(log_probs: np.ndarray, threshold: float | None = None) -> np.ndarray:
    """The predicted class: the likeliest, or class 1 where p₁ > `threshold`.

    (..., classes) -> (...)
    """
    if threshold is None:
        return log_probs.argmax(-1)
    return (log_probs[..., 1] - log_probs[..., 0] > log_odds(threshold)).astype(np.int64)


def of_true_class(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(..., samples, classes), (samples,) -> (..., samples)."""
    return values[..., *np.indices(labels.shape, sparse=True), labels]


def cross_entropy(
    log_probs: np.ndarray, labels: np.ndarray, class_weights: np.ndarray | None = None
) -> float:
    """The mean of −log p(label), weighted by class. (samples, classes), (samples,) -> scalar."""
    weights = None if class_weights is None else class_weights[labels]
    return -float(np.average(of_true_class(log_probs, labels).astype(np.float64), weights=weights))


def balanced_weights(labels: np.ndarray, classes: int) -> np.ndarray:
    """n / (classes present · n_c), and 1 for a class that is absent. (samples,) -> (classes,)."""
    counts = np.bincount(labels, minlength=classes)
    present = counts > 0
    return np.where(present, len(labels) / (present.sum() * np.maximum(counts, 1)), 1.0)
