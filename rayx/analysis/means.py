"""Generalized means of members' probabilities (arXiv 2603.04204), computed in logs."""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax

from rayx.analysis.predictions import as_array
from rayx.core.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

# Below this |r|, exp(r·x) is too near 1 to keep the digits of x.
_SMALL_R = 0.2


def generalized_mean(
    log_probs: ArrayLike, r: float, weights: ArrayLike | None = None
) -> np.ndarray:
    """log p̄, for p̄(c) ∝ (Σ_i w_i p_i(c)^r)^(1/r).

    (members, samples, classes) -> (samples, classes), or (members, classes) -> (classes,)

    r = 1 is the mixture, r = 0 the geometric mean, r = ±inf the max and the min. Only for r in
    [0, 1] is the result sure to be as good as the average member. For r ≤ 0 one member's zero
    vetoes a class; where every class is vetoed, the result is the mixture.

    >>> np.exp(generalized_mean(np.log([[0.9, 0.1], [0.5, 0.5]]), r=0))
    array([0.75, 0.25])
    """
    values = as_array(log_probs)
    values = values if values.dtype == np.float32 else values.astype(np.float64)
    if values.ndim < 2 or not len(values):
        raise InputError(f"log_probs must be (members, samples, classes), not {values.shape}.")
    check_log_probs(values)
    return combine(values, r, member_weights(weights, len(values)))


def check_log_probs(values: np.ndarray) -> None:
    largest = values.max(initial=-np.inf)
    if np.isnan(largest):
        raise InputError("log_probs holds NaN. Leave out the members that diverged.")
    if largest > 1e-3:
        raise InputError(
            f"log_probs reaches {largest:.3g}, but a log-probability is at most 0. "
            "Take the log of probabilities, or the log_softmax of logits."
        )


def member_weights(weights: ArrayLike | None, members: int) -> np.ndarray:
    """(members,), summing to 1."""
    given = np.ones(members) if weights is None else np.asarray(weights, dtype=np.float64)
    sound = (np.isfinite(given) & (given >= 0)).all() and given.any()
    if given.shape != (members,) or not sound:
        raise InputError(
            f"The weights must be {members} numbers, one for each member, none negative and "
            "not all 0."
        )
    return given / given.sum()


def combine(log_probs: np.ndarray, r: float, weights: np.ndarray) -> np.ndarray:
    """`generalized_mean` of values that have been checked."""
    if math.isnan(r):
        raise InputError("r is NaN. Give any real number, inf or -inf.")
    mean = log_power_mean(log_probs, r, weights)
    vetoed = np.isneginf(mean).all(-1, keepdims=True)
    if vetoed.any():
        mean = np.where(vetoed, log_power_mean(log_probs, 1, weights), mean)
    return log_normalise(mean)


def log_power_mean(values: np.ndarray, r: float, weights: np.ndarray) -> np.ndarray:
    """m + log(Σ_i w_i exp(r·(L_i − m))) / r, with m the extreme L that keeps the exponents ≤ 0.

    (members, ...) -> (...)
    """
    if not weights.all():
        values, weights = values[weights > 0], weights[weights > 0]
    weights = weights.astype(values.dtype)
    if abs(r) < 1e-30:
        return np.einsum("m,m...->...", weights, values)
    extreme = values.max(0) if r > 0 else values.min(0)
    if abs(r) > 1e30:
        return extreme
    with np.errstate(all="ignore"):
        exponents = values - extreme
        exponents *= r
        if abs(r) < _SMALL_R:
            total = np.einsum("m,m...->...", weights, np.expm1(exponents, out=exponents))
            log_total = np.log1p(np.maximum(total, -1))
        else:
            log_total = np.log(np.einsum("m,m...->...", weights, np.exp(exponents, out=exponents)))
        # The extreme member alone gives its weight, whatever rounding does to the sum.
        log_total = np.maximum(log_total, np.log(weights.min()))
        return np.where(np.isneginf(extreme), extreme, extreme + log_total / r)


@np.errstate(all="ignore")
def log_normalise(values: np.ndarray) -> np.ndarray:
    return log_softmax(values, axis=-1)


def combine_tensors(values: "Tensor", r: float) -> "Tensor":
    """`log_power_mean` for an exported program: equal weights, and finite values."""
    if abs(r) < 1e-30:
        return values.mean(0)
    extreme = values.amax(0) if r > 0 else values.amin(0)
    if abs(r) >= 1e30:
        return extreme
    return extreme + (r * (values - extreme)).expm1().mean(0).log1p() / r
