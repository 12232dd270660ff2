"""Confidence intervals of proportions, for samples that may be weighted or clustered."""

import math
from statistics import NormalDist

import numpy as np
from scipy.special import stdtrit

from rayx.core.outcomes import Outcomes

_Z = NormalDist().inv_cdf(0.975)


def wilson_interval(count: float, total: float) -> tuple[float, float]:
    """The 95% interval of a share. For weights or clusters, `total` is the effective number."""
    share = min(1.0, count / total)
    spread = _Z * math.sqrt(share * (1 - share) / total + (_Z / 2 / total) ** 2)
    low, high = ((share + _Z**2 / 2 / total + s * spread) / (1 + _Z**2 / total) for s in (-1, 1))
    return float(low) if share > 0 else 0.0, float(high) if share < 1 else 1.0


def widening(outcomes: Outcomes) -> float:
    """Student's quantile over the normal one, for a 95% interval from few clusters."""
    if outcomes.clusters is None:
        return 1.0
    return float(stdtrit(max(1, outcomes.independent_size - 1), 0.975)) / _Z


def share_and_size(flags: np.ndarray, outcomes: Outcomes) -> tuple[float, float]:
    """The weighted share of (samples,) flags that are set, and how many independent samples of
    equal weight would give as sure a share (Korn and Graubard 1998).

    That is Kish's number, or less where weights or clusters go with the flags.
    """
    if not outcomes.rows:
        return math.nan, 0.0
    share, counted = float(outcomes.mean(flags)), flags[outcomes.amounts > 0]
    if counted.all() or not counted.any() or outcomes.draws < 2:
        return share, outcomes.independent_size
    variance = (outcomes.error(flags) * widening(outcomes)) ** 2
    size = min(outcomes.effective_size, share * (1 - share) / variance if variance else math.inf)
    if outcomes.clusters is None:
        return share, size
    # How alike a cluster's samples are shows only in the rarer outcome. With little of that, the
    # size leans towards the worst case.
    worst = min(size, outcomes.independent_size)
    lean = 1 / (1 + worst * min(share, 1 - share))
    return share, 1 / (lean / worst + (1 - lean) / size)
