"""Small operations on one model's outputs and labels."""

from typing import Any

import numpy as np


def as_array(values: Any) -> np.ndarray:
    """The values as an array. They may be a tensor, on any device and with a gradient."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:
            values = values.float()
    return np.asarray(values)


def of_true_class(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(..., samples, classes), (samples,) -> (..., samples)."""
    return values[..., *np.indices(labels.shape, sparse=True), labels]


def balanced_weights(
    labels: np.ndarray, classes: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """n / (classes present · n_c), and 1 for a class that is absent. Samples count by their
    `weights`. (samples,) -> (classes,)
    """
    counts = np.bincount(labels, weights, classes)
    present = counts > 0
    return np.where(present, counts.sum() / (present.sum() * np.where(present, counts, 1)), 1.0)
