"""Uncertainty scores, and how well they find errors and out-of-distribution samples."""

import warnings
from typing import Any

import numpy as np
import scipy  # Its subpackages are imported on first use.

from rayx.analysis.guarantees import score_reaching
from rayx.analysis.quality import auroc, share_below
from rayx.core.outcomes import Outcomes

FROM_FEATURES = ("knn", "mahalanobis", "flip-cost", "fdbd")
"""The scores of `rayx.models.familiarity`."""
MARGIN = "margin"
"""exp(−distance from the threshold, or between the two likeliest classes), so 1 at the boundary."""


def hcm_u(magnitude: Any, length: Any) -> Any:
    """u = R̂·|‖d̂‖ − 1|, of arrays or tensors."""
    return magnitude * abs(length - 1)


def hcm_variance(magnitude: Any, length: Any, dim: int) -> Any:
    """σ̂² = u·R̂·(1 + ‖d̂‖) / (D − 1)."""
    return hcm_u(magnitude, length) * magnitude * (1 + length) / (dim - 1)


def flag_threshold(
    on_val: np.ndarray, tolerance: float | None, quantile: float, clusters: np.ndarray | None = None
) -> float:
    """A prediction is flagged above this: the tolerance if there is one, or else a quantile, in
    which each cluster counts once.
    """
    if tolerance is not None:
        return tolerance
    if clusters is None:
        return float(np.quantile(on_val, quantile))
    return score_reaching(on_val, clusters, quantile * len(np.unique(clusters)))


def entropy(log_probs: np.ndarray) -> np.ndarray:
    """(..., classes) -> (...), in nats."""
    return -np.einsum("...c,...c->...", np.exp(log_probs), np.maximum(log_probs, -1e4))


def least_confidence(log_probs: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """1 − p of the `predicted` class. It is summed from the other classes, so that confident
    samples do not all round to 0.
    """
    others = np.arange(log_probs.shape[-1]) != predicted[..., None]
    return np.exp(log_probs, dtype=np.float64).sum(-1, where=others)


def risk_by_coverage(scores: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """The error rate among the 1, 2, … least uncertain samples. Ties share their errors evenly."""
    _, group, sizes = np.unique(scores, return_inverse=True, return_counts=True)
    shared = np.repeat(np.bincount(group, wrong) / sizes, sizes)
    return shared.cumsum() / np.arange(1, len(scores) + 1)


def fpr_at_95(familiar: np.ndarray, ood: np.ndarray) -> float:
    """The share of `ood` scores that pass the threshold that accepts 95% of familiar ones."""
    return float(np.mean(ood <= np.quantile(familiar, 0.95, method="inverted_cdf")))


def ood_auroc(familiar: np.ndarray, ood: np.ndarray) -> float:
    scores = np.concatenate([familiar, ood])
    return auroc(scores, np.arange(len(scores)) >= len(familiar))


def auroc_gain(scores: np.ndarray, baseline: np.ndarray, wrong: Outcomes) -> tuple[float, float]:
    """By how much the AUROC for errors exceeds the `baseline`'s on the same samples, and the
    standard error of that (DeLong et al. 1988). `wrong` has a boolean for each sample.
    """
    influence, gain = np.zeros(len(wrong)), 0.0
    for side, sign in ((~wrong.labels, -1), (wrong.labels, 1)):
        own, other = (share_below(each[side], each[~side], None) for each in (scores, baseline))
        gain = sign * float(np.mean(own - other))
        influence[side] = (sign * (own - other) - gain) / side.mean()
    return gain, wrong.error(influence)


def correlations(scores: np.ndarray, errors: np.ndarray) -> dict[str, float]:
    """Pearson's and Spearman's correlation of scores with errors; NaN if either is constant."""
    with warnings.catch_warnings(action="ignore"):
        return {
            "pearson": float(np.corrcoef(scores, errors)[0, 1]),
            "spearman": float(scipy.stats.spearmanr(scores, errors).statistic),
        }


def coverage(sigma: np.ndarray, residuals: np.ndarray) -> dict[str, float]:
    """The share of residuals within one and two σ̂. Gaussian noise would give 68% and 95%."""
    return {f"within_{k}_sigma": float(np.mean(np.abs(residuals) <= k * sigma)) for k in (1, 2)}
