"""Greedy forward selection of an ensemble's members (Caruana et al. 2004)."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from rayx.analysis.labelled import Labelled
from rayx.analysis.means import combine, log_power_mean
from rayx.analysis.predictions import of_true_class
from rayx.core.errors import InputError
from rayx.core.outcomes import Outcomes


def forward_selection(
    log_probs: Any, labels: Any, size: int = 10, *, r: float = 1, replace: bool = False
) -> list[int]:
    """Start with the member of least NLL, and keep adding the one that lowers the ensemble's most.

    It stops at `size` members, or when none helps. With `replace`, a member may be chosen again,
    which raises its weight. Give it validation data: (members, samples, classes), (samples,).
    """
    return select(Labelled.checked(log_probs, labels), size, r=r, replace=replace)


def select(data: Labelled, size: int, *, r: float = 1, **options: Any) -> list[int]:
    if r != 1:
        return _greedily(_losses(data, r), data.members, size, **options)
    # A mixture needs no normalising, so the outputs are read once, for their likelihoods alone.
    return select_mixture(list(data.log_likelihoods()), size, data.outcomes.weights, **options)


def select_mixture(
    log_likelihoods: list[np.ndarray], size: int, weights: np.ndarray | None = None, **options: Any
) -> list[int]:
    """From blocks of (members, samples, ...), and the weights of all those samples."""
    blocks = [np.exp(block, dtype=float) for block in log_likelihoods]
    ends = np.cumsum([0, *(block.shape[1] for block in blocks)])
    whole = Outcomes(np.arange(ends[-1]), weights)
    parts = [whole.take(slice(*pair)) for pair in pairwise(ends)]

    @np.errstate(divide="ignore")
    def losses(chosen: list[int]) -> np.ndarray:
        mixtures = ((true[chosen].sum(0) + true) / (len(chosen) + 1) for true in blocks)
        pairs = zip(parts, mixtures, strict=True)
        return -np.sum([own.total(np.log(mixture)) for own, mixture in pairs], axis=0)

    return _greedily(losses, len(blocks[0]), size, **options)


def _greedily(
    loss_with_each: Callable[[list[int]], np.ndarray],
    members: int,
    size: int,
    *,
    replace: bool = False,
    barred: Sequence[int] = (),
    exact: bool = False,
) -> list[int]:
    """With `exact`, it goes on to `size` members even when none helps."""
    if size < 1:
        raise InputError(f"size must be at least 1, not {size}.")
    chosen: list[int] = []
    least = np.inf
    while len(chosen) < (size if replace else min(size, members - len(barred))):
        losses = loss_with_each(chosen)
        allowed = np.setdiff1d(np.arange(members), [*barred, *([] if replace else chosen)])
        best = int(allowed[losses[allowed].argmin()])
        if not exact and np.isfinite(least) and not losses[best] < least - 1e-7 * abs(least):
            break
        chosen.append(best)
        least = losses[best]
    return chosen


def _losses(data: Labelled, r: float) -> Callable[[list[int]], np.ndarray]:
    def losses(chosen: list[int]) -> np.ndarray:
        count = len(chosen)

        def of_block(block: np.ndarray, outcomes: Outcomes) -> np.ndarray:
            if chosen:
                so_far = log_power_mean(block[chosen], r, np.full(count, 1 / count))
                pairs = np.stack(np.broadcast_arrays(so_far, block))
                block = combine(pairs, r, np.array([count, 1]) / (count + 1))
            return -outcomes.total(of_true_class(block, outcomes.labels))

        return np.sum(list(data.map(of_block)), axis=0)

    return losses
