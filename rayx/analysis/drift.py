"""Whether new samples, as a whole, score unlike the validation samples."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from rayx.core.outcomes import kish_size

_POINTS = 99
_FALSE_ALARMS = 0.001
_NEGLIGIBLE = 0.05


class Drift:
    """A Kolmogorov–Smirnov test of each score, at its percentiles, so memory does not grow. A
    cluster of samples counts as one draw.
    """

    def __init__(
        self, on_val: Mapping[str, np.ndarray], clusters: np.ndarray | None = None
    ) -> None:
        self._val, self._new = len(next(iter(on_val.values()))), 0
        self._draws = self._val if clusters is None else kish_size(np.bincount(clusters))
        self._sizes: Counter[object] = Counter()
        shares = np.arange(1, _POINTS + 1) / (_POINTS + 1)
        self._points = {name: _clear_of_ties(own, shares) for name, own in on_val.items()}
        self._expected = {name: self._below(name, own) / self._val for name, own in on_val.items()}
        self._seen = {name: np.zeros(_POINTS) for name in on_val}

    def _below(self, name: str, scores: np.ndarray) -> np.ndarray:
        return np.sort(scores).searchsorted(self._points[name], "right")

    def add(self, scores: Mapping[str, np.ndarray], groups: np.ndarray | None = None) -> None:
        """Samples without `groups` are taken to come in clusters like those of the known ones."""
        self._sizes.update(() if groups is None else groups)
        for name in self._seen:
            self._seen[name] += self._below(name, scores[name])
        self._new += len(scores[name])

    def verdict(self) -> dict[str, object]:
        """Of the score that has moved most. Its `distance` is the largest gap between the two
        distribution functions.
        """
        gaps = {
            name: float(np.abs(seen / self._new - self._expected[name]).max())
            for name, seen in self._seen.items()
        }
        name = max(gaps, key=gaps.__getitem__)
        draws = max(1, self._new * self._draws / self._val)
        if self._sizes.total() == self._new:
            draws = kish_size(np.array(list(self._sizes.values())))
        size = self._draws * draws / (self._draws + draws)
        p = min(1, len(gaps) * 2 * math.exp(-2 * size * gaps[name] ** 2))
        drifted = p < _FALSE_ALARMS and gaps[name] > _NEGLIGIBLE
        return {"drifted": drifted, "score": name, "distance": gaps[name], "p": p}


def _clear_of_ties(scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Equal scores may differ in their last digits when they are computed again."""
    points = np.quantile(scores, shares)
    return points + 1e-4 * np.abs(points) + 1e-7 * np.ptp(points)
