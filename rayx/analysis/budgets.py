"""The best result that a search reaches for what it spends."""

import numpy as np

_SEARCHES = 500
_MOST_DRAWS = 2 * 10**6


def best_within(
    scores: np.ndarray, costs: np.ndarray, budgets: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """(searches, budgets): the best score of searches that draw from these (n,) trials, with
    replacement, until a budget is spent. It is -inf before the first trial has ended.
    """
    length = int(1.5 * budgets.max() / costs.mean()) + 10
    searches = np.clip(_MOST_DRAWS // length, 20, _SEARCHES)
    drawn = random.integers(len(scores), size=(searches, length))
    padded = np.pad(scores[drawn], ((0, 0), (1, 0)), constant_values=-np.inf)
    best = np.maximum.accumulate(padded, 1)
    ended = [spent.searchsorted(budgets * (1 + 1e-9)) for spent in np.cumsum(costs[drawn], 1)]
    return np.take_along_axis(best, np.array(ended), 1)
