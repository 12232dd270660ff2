"""Multiplicity within groups of samples, and the few members that show most of it."""

import numpy as np
import scipy  # Its subpackages are imported on first use.


def wilson_interval(count: int, total: int) -> tuple[float, float]:
    """The 95% interval of a share."""
    low, high = scipy.stats.binomtest(count, total).proportion_ci(method="wilson")
    return float(low), float(high)


def witnesses(changed: np.ndarray, share: float, most: int) -> tuple[list[int], list[float]]:
    """Greedily, members that together change `share` of the samples that any member changes.

    (members, samples) of bool -> their positions, and the share reached after each
    """
    left = changed[:, changed.any(0)]
    total, gains = left.shape[1], left.sum(1)
    chosen: list[int] = []
    reached: list[float] = []
    open_ = np.ones(total, bool)
    while total and len(chosen) < most and (not reached or reached[-1] < share):
        chosen.append(int(gains.argmax()))
        newly = left[chosen[-1]] & open_
        gains, open_ = gains - left[:, newly].sum(1), open_ & ~newly
        reached.append(1 - float(open_.mean()))
    return chosen, reached
