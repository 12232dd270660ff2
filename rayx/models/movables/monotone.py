"""The order that leaves must keep, for boosted trees to stay monotone.

Two inputs that differ only in a constrained feature part at a split on that feature. So a tree is
monotone if, at each such split, the leaves on one side stay below those on the other.
"""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from torch import Tensor

Pairs = tuple[np.ndarray, np.ndarray]
"""Positions of leaves that must stay lower, and for each that of a leaf that must stay higher."""


def order_of(values: np.ndarray, pairs: Iterable[Pairs]) -> np.ndarray:
    """(2, pairs): those of one tree, with all that follow from them.

    A pair that the fitted tree has the other way round is passed over: as that tree is monotone, no
    input gets from the one leaf to the other by that feature alone.
    """
    below = np.zeros((len(values), len(values)), np.float32)
    for lower, upper in pairs:
        below[lower, upper] = values[lower] <= values[upper] + 1e-7  # Equal ones may be rounded.
    while ((further := below @ below).astype(bool) > below).any():
        below = np.sign(below + further)
    return np.array(below.nonzero())


def in_order(values: Tensor, order: Tensor) -> Tensor:
    """Values that keep the `order`, and are the same if they did already.

    Each is the mean of the highest value at or below it and the lowest at or above it. Both of
    those rise along the order.
    """
    lower, upper = order[0], order[1]
    raised = values.scatter_reduce(0, upper, values.index_select(0, lower), "amax")
    lowered = values.scatter_reduce(0, lower, values.index_select(0, upper), "amin")
    return (raised + lowered) / 2


def pairs_across(leaves: np.ndarray, splits: Mapping[int, tuple[int, int, int]]) -> Iterator[Pairs]:
    """`leaves` are the numbers of a tree's leaves, in rising order. `splits` has, for every other
    node, the child for low values, that for high values, and the constraint: 1, −1 or 0.
    """

    def below(node: int) -> np.ndarray:
        found, left = [], [node]
        while left:
            if (own := left.pop()) in splits:
                left += splits[own][:2]
            else:
                found.append(own)
        return np.searchsorted(leaves, found)

    for *children, sign in splits.values():
        if sign:
            lower, upper = np.meshgrid(*map(below, children[::sign]))
            yield lower.ravel(), upper.ravel()
