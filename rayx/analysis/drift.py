"""Whether new samples, as a whole, differ from the validation samples."""

import math
from collections import Counter
from collections.abc import Mapping
from operator import itemgetter
from typing import Any

import numpy as np

from rayx.core.outcomes import kish_size

_POINTS = 99
_FALSE_ALARMS = 0.001
_NEGLIGIBLE = 0.05
_DISTANCE = itemgetter("distance")


class Drift:
    """A Kolmogorov–Smirnov test of each score, and of each of a table's `columns`, with
    Bonferroni's correction. It compares histograms, so memory does not grow: columns come as
    counts, and scores are binned at their percentiles. A cluster of samples counts as one draw.
    """

    def __init__(
        self,
        on_val: Mapping[str, np.ndarray],
        clusters: np.ndarray | None = None,
        columns: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self._draws = 1 if clusters is None else kish_size(np.bincount(clusters)) / len(clusters)
        """For each sample."""
        self._sizes: Counter[object] = Counter()
        shares = np.arange(1, _POINTS + 1) / (_POINTS + 1)
        self._points = {name: _clear_of_ties(own, shares) for name, own in on_val.items()}
        self._columns = list(columns or ())
        self._known = [*self._binned(on_val), *map(np.asarray, (columns or {}).values())]
        self._seen = [np.zeros(len(own)) for own in self._known]

    def _binned(self, scores: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        return [
            np.bincount(points.searchsorted(scores[name]), minlength=_POINTS + 1)
            for name, points in self._points.items()
        ]

    def add(
        self, scores: Mapping[str, np.ndarray], groups: np.ndarray | None = None, columns: Any = ()
    ) -> None:
        """Samples without `groups` are taken to come in clusters like those of the known ones."""
        self._sizes.update(() if groups is None else groups)
        for seen, counts in zip(self._seen, [*self._binned(scores), *columns], strict=True):
            seen += counts

    def merge(self, other: "Drift") -> None:
        """Add the samples that one with the same known samples was given."""
        self._sizes.update(other._sizes)
        for seen, counts in zip(self._seen, other._seen, strict=True):
            seen += counts

    def verdict(self) -> dict[str, Any]:
        """The `score` that has moved most, and the `columns` that have drifted, the furthest first.
        A `distance` is the largest gap between the two distribution functions.
        """
        new = self._seen[0].sum()
        draws = max(1, new * self._draws)
        if self._sizes.total() == new:
            draws = kish_size(np.array(list(self._sizes.values())))
        tests = []
        for known, seen in zip(self._known, self._seen, strict=True):
            gap = float(np.abs((seen / new - known / known.sum()).cumsum()).max())
            size = 1 / (1 / draws + 1 / (self._draws * known.sum()))
            p = min(1, len(self._known) * 2 * math.exp(-2 * size * gap**2))
            tests.append({"distance": gap, "p": p})
        scores = [{"score": name, **own} for name, own in zip(self._points, tests, strict=False)]
        named = zip(self._columns, tests[len(scores) :], strict=True)
        columns = [{"column": name, **own} for name, own in named if _has_drifted(own)]
        return {
            "drifted": any(map(_has_drifted, tests)),
            **max(scores, key=_DISTANCE, default=dict.fromkeys(("score", "distance", "p"))),
            "columns": sorted(columns, key=_DISTANCE, reverse=True),
        }


def _has_drifted(test: Mapping[str, float]) -> bool:
    return test["p"] < _FALSE_ALARMS and test["distance"] > _NEGLIGIBLE


def _clear_of_ties(scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Equal scores may differ in their last digits when they are computed again."""
    points = np.quantile(scores, shares)
    return points + 1e-4 * np.abs(points) + 1e-7 * np.ptp(points)
