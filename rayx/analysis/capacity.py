"""Rashomon capacity: 2^C for the channel from models to classes, sample by sample.

C = max over weights w of I(w) = Σ_m w_m KL(P_m ‖ q), with q = Σ_m w_m P_m. For any w,
I(w) ≤ C ≤ max_m KL(P_m ‖ q), so the gap between the two is a certificate, and it is the stopping
rule. Blahut–Arimoto's multiplicative update crawls when rows are alike, as members are. So each
step here moves weight from the active row with the least divergence to the row with the most, by
an exact line search (Böhning's vertex exchange). Only a few rows ever become active.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

_TINY = 1e-300
_MOST_STEPS = 10_000
_BISECTIONS = 24


def rashomon_capacity(probs: ArrayLike, tolerance: float = 1e-7) -> np.ndarray:
    """2^C, from 1 (the models agree) to the number of classes; C is at most `tolerance` bits low.

    (models, samples, classes) -> (samples,), or (models, classes) -> scalar
    """
    probs = np.asarray(probs)
    if probs.ndim == 2:
        return rashomon_capacity(probs[:, None], tolerance)[0]
    rows = np.ascontiguousarray(probs.transpose(1, 0, 2), dtype=np.float64)
    rows = rows / (rows @ np.ones(rows.shape[2]))[..., None]
    return np.exp(_capacity_nats(rows, tolerance * math.log(2)))


def _capacity_nats(rows: np.ndarray, tolerance: float) -> np.ndarray:
    """(samples, models, classes) -> (samples,)."""
    samples, models, _ = rows.shape
    negative_entropy = np.einsum("smc,smc->sm", rows, np.log(np.maximum(rows, _TINY)))
    weights = np.zeros((samples, models))
    weights[:, 0] = 1
    output = rows[:, 0].copy()
    capacity = np.zeros(samples)
    live = np.arange(samples)
    for _ in range(_MOST_STEPS):
        log_output = np.log(np.maximum(output, _TINY))
        divergence = negative_entropy - (rows @ log_output[..., None])[..., 0]
        capacity[live] = information = np.einsum("sm,sm->s", weights, divergence)
        unsettled = divergence.max(1) - information > tolerance
        if not unsettled.any():
            break
        if unsettled.mean() < 0.7:  # Copying costs about a step, so settled samples go in bulk.
            rows, negative_entropy, weights, output, live, divergence = (
                array[unsettled]
                for array in (rows, negative_entropy, weights, output, live, divergence)
            )
        each = np.arange(len(live))
        gains = divergence.argmax(1)
        loses = np.where(weights > 0, divergence, np.inf).argmin(1)
        direction = rows[each, gains] - rows[each, loses]
        offset = negative_entropy[each, gains] - negative_entropy[each, loses]
        step = _line_search(output, direction, offset, weights[each, loses])
        weights[each, loses] -= step
        weights[each, gains] += step
        output += step[:, None] * direction
    return np.maximum(capacity, 0)


def _line_search(
    output: np.ndarray, direction: np.ndarray, offset: np.ndarray, most: np.ndarray
) -> np.ndarray:
    """The step in [0, most] that maximises I, which is concave along `direction`."""

    def rising(step: np.ndarray) -> np.ndarray:
        moved = np.maximum(output + step[:, None] * direction, _TINY)
        return offset > np.einsum("sc,sc->s", direction, np.log(moved))

    low, high = np.zeros_like(most), most
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        up = rising(middle)
        low, high = np.where(up, middle, low), np.where(up, high, middle)
    return np.where(high == most, most, (low + high) / 2)
