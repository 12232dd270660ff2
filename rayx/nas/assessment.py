"""How good the surrogates are on cells that they were not fitted on."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist, squareform
from scipy.stats import kendalltau, rankdata

from rayx.nas.search import Trained
from rayx.nas.space import Space
from rayx.nas.surrogates import AccuracySurrogate, DiversitySurrogate, evidence, one_of_each

_FEWEST = 8
_LEVEL = 0.05
_PERMUTATIONS = 499
_MOST_HELD_OUT = 200


def assess(space: Space, results: Sequence[Trained], seed: int) -> dict[str, Any] | None:
    """Cross-validation in three folds; of a large pool, one fold. None for too few cells."""
    sound = [trained for trained in results if trained.failure is None and not trained.stopped]
    distinct = one_of_each(space, sound)
    if len(distinct) < _FEWEST:
        return None
    graphs, accuracies, alike = evidence(space, distinct)
    random = np.random.default_rng([seed, 1])
    order = random.permutation(len(graphs))
    folds = np.array_split(order, 3) if len(order) < 150 else [order[::5][:_MOST_HELD_OUT]]
    predicted, pairs = [], []
    for fold in folds:
        rest = np.setdiff1d(order, fold)
        known, held = [graphs[at] for at in rest], [graphs[at] for at in fold]
        predicted.append(AccuracySurrogate(known, accuracies[rest], seed=seed).predict(held))
        diversity = DiversitySurrogate(known, alike[np.ix_(rest, rest)], seed=seed)
        pairs.append((pdist(diversity.embed(held)), alike[np.ix_(fold, fold)]))
    held_out, guesses = np.concatenate(folds), np.concatenate(predicted)
    with warnings.catch_warnings(action="ignore"):  # Equal accuracies give NaN: that is chance.
        tau = kendalltau(guesses, accuracies[held_out], alternative="greater")
        spearman, chance = _mantel(pairs, random)
    points = diversity.embed(graphs)
    points -= points.mean(0)
    plane = points @ np.linalg.svd(points, full_matrices=False)[2][:2].T
    numbers = [trained.number for trained in distinct]
    return {
        "held_out": len(held_out),
        "kendall_tau": float(tau.statistic),
        "accuracy_beats_chance": bool(tau.pvalue < _LEVEL),
        "spearman": spearman,
        "diversity_beats_chance": chance < _LEVEL,
        "predicted": {numbers[at]: p for at, p in zip(held_out, guesses, strict=True)},
        "embedding": dict(zip(numbers, plane, strict=True)),
    }


def _mantel(
    pairs: Sequence[tuple[np.ndarray, np.ndarray]], random: np.random.Generator
) -> tuple[float, float]:
    """Spearman's correlation of distance with similarity within the folds, and how often shuffled
    cells give one as low. Pairs share cells, so the usual p-value would be far too small.
    """
    ranked = [
        (rankdata(distances), squareform(rankdata(squareform(alike, checks=False))))
        for distances, alike in pairs
    ]

    def correlation(shuffle: bool) -> float:
        each = []
        for distances, alike in ranked:
            order = random.permutation(len(alike)) if shuffle else np.arange(len(alike))
            each.append(np.corrcoef(distances, squareform(alike[np.ix_(order, order)]))[0, 1])
        return float(np.mean(each))

    found = correlation(False)
    as_low = sum(not correlation(True) > found for _ in range(_PERMUTATIONS))
    return found, (as_low + 1) / (_PERMUTATIONS + 1)
