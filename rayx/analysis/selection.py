"""Greedy forward selection of an ensemble's members (Caruana et al. 2004)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rayx.analysis.labelled import Labelled
from rayx.analysis.means import combine, log_power_mean
from rayx.analysis.predictions import of_true_class
from rayx.errors import InputError


def forward_selection(
    log_probs: Any, labels: Any, size: int = 10, *, r: float = 1, replace: bool = False
) -> list[int]:
    """Start with the member of least NLL, and keep adding the one that lowers the ensemble's most.

    It stops at `size` members, or when none helps. With `replace`, a member may be chosen again,
    which raises its weight. Give it validation data: (members, samples, classes), (samples,).
    """
    return select(Labelled.checked(log_probs, labels), size, r=r, replace=replace)


def select(
    data: Labelled,
    size: int,
    *,
    r: float = 1,
    replace: bool = False,
    barred: Sequence[int] = (),
    exact: bool = False,
) -> list[int]:
    """With `exact`, it goes on to `size` members even when none helps."""
    if size < 1:
        raise InputError(f"size must be at least 1, not {size}.")
    loss_with_each = _mixture_losses(data) if r == 1 else _losses(data, r)
    chosen: list[int] = []
    least = np.inf
    while len(chosen) < (size if replace else min(size, data.members - len(barred))):
        losses = loss_with_each(chosen)
        allowed = np.setdiff1d(np.arange(data.members), [*barred, *([] if replace else chosen)])
        best = int(allowed[losses[allowed].argmin()])
        if not exact and np.isfinite(least) and not losses[best] < least * (1 - 1e-7):
            break
        chosen.append(best)
        least = losses[best]
    return chosen


def _mixture_losses(data: Labelled) -> Callable[[list[int]], np.ndarray]:
    """A mixture needs no normalising, so the outputs are read once, for the true class alone."""
    blocks = list(data.map(lambda block, labels: np.exp(of_true_class(block, labels), dtype=float)))

    def losses(chosen: list[int]) -> np.ndarray:
        with np.errstate(divide="ignore"):
            mixtures = ((true[chosen].sum(0) + true) / (len(chosen) + 1) for true in blocks)
            return -np.sum([np.log(mixture).sum(1) for mixture in mixtures], axis=0)

    return losses


def _losses(data: Labelled, r: float) -> Callable[[list[int]], np.ndarray]:
    def losses(chosen: list[int]) -> np.ndarray:
        count = len(chosen)

        def of_block(block: np.ndarray, labels: np.ndarray) -> np.ndarray:
            if chosen:
                so_far = log_power_mean(block[chosen], r, np.full(count, 1 / count))
                pairs = np.stack(np.broadcast_arrays(so_far, block))
                block = combine(pairs, r, np.array([count, 1]) / (count + 1))
            return -of_true_class(block, labels).sum(1, dtype=float)

        return np.sum(list(data.map(of_block)), axis=0)

    return losses
