"""The order in which a model that was fitted on an array takes a table's columns.

The model does not say. But on its own data, exchanging two of its columns does not make it rank the
labels far better, unless they were in the wrong order.
"""

from collections.abc import Callable
from itertools import combinations

import numpy as np
from scipy.stats import rankdata

from rayx.core.errors import InputError, listing

MOST_COLUMNS, ROWS = 32, 2000
_BETTER, _WORSE = 5, 3
"""In standard errors. The first is high since hundreds of exchanges are tried."""

Order = tuple[str, ...]


def best_order(columns: Order, outputs: Callable[[Order], np.ndarray], truth: np.ndarray) -> Order:
    """`columns`, unless the labels single out another order. `outputs` gives the model's for the
    columns in some order, (samples, width), and `truth` is what they should rise with.
    """
    centred = rankdata(truth, axis=0) - (len(truth) + 1) / 2

    def agreement(order: Order) -> np.ndarray:
        """For each sample. The mean rises with the AUC, or with Spearman's correlation."""
        ranks = rankdata(outputs(order), axis=0) - (len(truth) + 1) / 2
        return (ranks * centred).sum(1)

    def gains(order: Order) -> dict[Order, float]:
        """The gain from each exchange that changes the outputs at all, in standard errors."""
        own, found = agreement(order), {}
        for first, second in combinations(range(len(order)), 2):
            other = list(order)
            other[first], other[second] = other[second], other[first]
            try:
                gain = agreement(tuple(other)) - own
            except InputError:
                continue
            if gain.any():
                found[tuple(other)] = gain.mean() * len(gain) ** 0.5 / (gain.std() or 1)
        return found

    order, tried = columns, gains(columns)
    if max(tried.values(), default=0) < _BETTER:
        return columns
    for _ in columns:
        if tried[best := max(tried, key=tried.__getitem__)] <= 0:
            break
        order, tried = best, gains(best)
    if max(tried.values()) > -_WORSE:
        raise InputError(
            f"The model was fitted on an array, and the table's columns ({listing(columns, 32)}) "
            f"are not in that array's order: it does far better on {listing(order, 32)}. Put them "
            "in the order that it was fitted on, or fit it on a DataFrame."
        )
    return order
