"""Multiplicity within groups of samples, and the few members that show most of it."""

import math
from statistics import NormalDist

import numpy as np

_Z = NormalDist().inv_cdf(0.975)


def wilson_interval(count: float, total: float) -> tuple[float, float]:
    """The 95% interval of a share. For weighted samples, `total` is their effective number."""
    share = min(1.0, count / total)
    spread = _Z * math.sqrt(share * (1 - share) / total + (_Z / 2 / total) ** 2)
    low, high = ((share + _Z**2 / 2 / total + s * spread) / (1 + _Z**2 / total) for s in (-1, 1))
    return float(low) if share > 0 else 0.0, float(high) if share < 1 else 1.0


def effective_size(sums: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """So many samples of equal weight would give as sure a share.

    From the sums of the weights and of their squares, (..., 2) each: of the samples outside the
    share, and of those in it. It is Kish's number, or less where the weights go with the outcome.
    """
    total, (outside, inside) = sums.sum(-1), np.moveaxis(sums, -1, 0)
    with np.errstate(all="ignore"):
        spread = squares[..., 1] * outside**2 + squares[..., 0] * inside**2
        return np.nan_to_num(np.fmin(1 / squares.sum(-1), inside * outside / spread) * total**2)


def share_and_size(flags: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The weighted share of (samples,) flags that are set, and its `effective_size`."""
    sums, squares = (np.bincount(flags, own, 2) for own in (weights, weights**2))
    return float(sums[1] / sums.sum()), float(effective_size(sums, squares))


def witnesses(
    changed: np.ndarray, share: float, most: int, weights: np.ndarray | None = None
) -> tuple[list[int], list[float]]:
    """Greedily, members that together change `share` of the samples that any member changes.

    (members, samples) of bool -> their positions, and the share reached after each
    """
    weights = np.ones(changed.shape[1]) if weights is None else weights
    contested = changed.any(0) & (weights > 0)
    left, weights = changed[:, contested], weights[contested]
    total, gains = left.shape[1], np.einsum("ms,s->m", left, weights)
    chosen: list[int] = []
    reached: list[float] = []
    open_ = np.ones(total, bool)
    while total and len(chosen) < most and (not reached or reached[-1] < share):
        chosen.append(int(gains.argmax()))
        newly = left[chosen[-1]] & open_
        gains, open_ = gains - left[:, newly] @ weights[newly], open_ & ~newly
        reached.append(1 - float(np.average(open_, weights=weights)))
    return chosen, reached
