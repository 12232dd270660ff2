"""How much equally good models disagree.

Every measure is a lower bound for the whole Rashomon set: more members can only raise it.
"""

import numpy as np
from numpy.typing import ArrayLike


def growth(changed: np.ndarray, weights: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """The ambiguity and discrepancy of the first 0, 1, 2, … members. Samples count by `weights`.

    Whether each member changes each decision, (members, samples) -> (members + 1,) each
    """

    def shares(each: np.ndarray) -> np.ndarray:
        if weights is None:
            return each.mean(1)
        return np.einsum("ms,s->m", each, weights) / weights.sum()

    return {
        "ambiguity": np.append(0, shares(np.logical_or.accumulate(changed))),
        "discrepancy": np.append(0, np.maximum.accumulate(shares(changed))),
    }


def multiplicity(changed: np.ndarray, weights: np.ndarray | None = None) -> dict[str, float]:
    """The ambiguity and the discrepancy of all members, from (members, samples) of `changed`."""
    return {name: float(values[-1]) for name, values in growth(changed, weights).items()}


def viable_range(true_class_probs: ArrayLike) -> np.ndarray:
    """max − min over the models of the true class's probability.

    (models, samples) -> (samples,)
    """
    return np.ptp(np.asarray(true_class_probs), axis=0)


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
