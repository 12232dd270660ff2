"""Limits that hold on new samples, from calibration samples that chose nothing else."""

import math

import numpy as np
from scipy.special import bdtr

_STEPS = 20
_ROUNDING = 1e-9


def samples_for_coverage(coverage: float) -> int:
    """The fewest calibration samples with which a set need not be everything."""
    return math.ceil(coverage / (1 - coverage) * (1 - _ROUNDING))


def conformal_limit(scores: np.ndarray, coverage: float) -> float:
    """The ⌈(n + 1)·coverage⌉-th smallest of (n,) scores, or ∞ if there is none. A new score is at
    most this with a chance of at least `coverage` (split conformal prediction).
    """
    rank = math.ceil((len(scores) + 1) * coverage - _ROUNDING)
    return float(np.partition(scores, rank - 1)[rank - 1]) if rank <= len(scores) else math.inf


def conformal_limits(scores: np.ndarray, coverage: float, *, by_column: bool) -> np.ndarray:
    """(k,) from (n, k) scores, with NaN where a column does not apply to a sample. The limits hold
    for each column among the samples that it applies to, or else for all of a sample's at once.
    """
    if by_column:
        return np.array([conformal_limit(own[~np.isnan(own)], coverage) for own in scores.T])
    worst = np.where(np.isnan(scores), -np.inf, scores).max(1, initial=-np.inf)
    return np.full(scores.shape[1], conformal_limit(worst, coverage))


def samples_for_error(max_error: float, confidence: float) -> int:
    """The fewest answers that show such an error rate, if none of them is wrong."""
    return math.ceil(math.log(1 - confidence) / math.log1p(-max_error))


def answering_limit(
    on_val: np.ndarray, scores: np.ndarray, wrong: np.ndarray, max_error: float, confidence: float
) -> float:
    """A limit on the score below which the error rate is at most `max_error`, or −∞.

    This is Learn then Test (Angelopoulos et al. 2021). The limits to try are quantiles `on_val`.
    Each gets a binomial test on the (n,) calibration samples at an equal share of 1 − confidence,
    and one that passes hands its share on to the next (Wiens 2003).
    """
    shares = np.arange(1, _STEPS + 1) / _STEPS
    hopeful = shares[shares * len(scores) >= 1.5 * samples_for_error(max_error, confidence)]
    limits = [*np.quantile(on_val, hopeful[:-1]).tolist(), math.inf]
    best, level = -math.inf, 0.0
    for limit in limits:
        answered = scores <= limit
        level += (1 - confidence) / len(limits)
        if answered.any() and bdtr(wrong[answered].sum(), answered.sum(), max_error) <= level:
            best = limit
        else:
            level = 0
    return best
