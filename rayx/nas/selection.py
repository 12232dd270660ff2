"""Choosing cells: by what the surrogates predict, or by what their networks did."""

import numpy as np

from rayx.analysis.selection import select_mixture


def greedy(accuracy: np.ndarray, embedding: np.ndarray, size: int, gamma: float) -> list[int]:
    """Start with the most accurate, and keep adding the candidate with the largest
    (1 − γ)·accuracy + γ·(mean distance to those chosen), both scaled to [0, 1].

    (candidates,), (candidates, dimensions) -> positions
    """
    chosen = [int(accuracy.argmax())]
    distance = np.zeros(len(accuracy))
    while len(chosen) < min(size, len(accuracy)):
        distance += np.linalg.norm(embedding - embedding[chosen[-1]], axis=1)
        score = (1 - gamma) * _unit(accuracy) + gamma * _unit(distance)
        score[chosen] = -np.inf
        chosen.append(int(score.argmax()))
    return chosen


def _unit(values: np.ndarray) -> np.ndarray:
    return (values - values.min()) / (np.ptp(values) or 1)


def by_predictions(true_probs: np.ndarray, size: int, *, replace: bool = False) -> list[int]:
    """Forward selection on the mixture's NLL, from each model's probability of the true class.

    (models, samples) -> positions
    """
    with np.errstate(divide="ignore"):
        return select_mixture([np.log(true_probs)], size, replace=replace, exact=True)
