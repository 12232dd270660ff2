"""A price on selecting someone of each group, which rises while that group's rate is too high.

This is dual ascent on "the highest rate less the lowest is at most the target". A price is in
units of the threshold on the probability, which it moves for its group.
"""

import numpy as np

from rayx.analysis.fairness import GAPS, RATES
from rayx.runs.groups import Groups

_GAIN = 0.25


class Prices:
    """Arrays are (rates, groups). A sample's `cells` say which rates of its group it counts in."""

    def __init__(self, groups: Groups, gap: str, train: np.ndarray | slice) -> None:
        self.rates, self._groups = GAPS[gap], groups.of["train"][train]
        truth = groups.truth("train")[train]
        self._count = len(groups.names)
        self.judged = np.array([groups.judged[rate] for rate in self.rates])
        self._counts_in = np.array([np.isin(truth, RATES[rate]) for rate in self.rates])
        self._counts_in &= self.judged[:, self._groups]
        self.sizes = self.tally(np.arange(len(truth)), groups.outcomes["train"].take(train).shares)
        self.judged &= self.sizes > 0
        self.values = np.zeros(self.judged.shape)

    def tally(self, rows: np.ndarray, amounts: np.ndarray | float) -> np.ndarray:
        """The sum of `amounts` over those rows of train, for each rate and group."""
        weighted = self._counts_in[:, rows] * amounts
        return np.array([np.bincount(self._groups[rows], own, self._count) for own in weighted])

    def of(self, rows: np.ndarray) -> np.ndarray:
        return (self.values[:, self._groups[rows]] * self._counts_in[:, rows]).sum(0)

    def spans(self, rates: np.ndarray) -> np.ndarray:
        return np.array([np.ptp(own[kept]) for own, kept in zip(rates, self.judged, strict=True)])

    def close(self, rates: np.ndarray, target: float) -> None:
        """One step towards a gap of `target`. Weighted by group size, the prices add up to 0."""
        for values, own, sizes, kept in zip(
            self.values, rates, self.sizes, self.judged, strict=True
        ):
            moved, slack = (values + _GAIN * own)[kept], _GAIN * target / 2
            knots = np.sort(np.concatenate([moved - slack, moved + slack]))
            totals = _shrunk(moved - knots[:, None], slack) @ sizes[kept]
            values[kept] = _shrunk(moved - np.interp(0, -totals, knots), slack).clip(-2, 2)

    def widen(self, rates: np.ndarray, strength: float) -> None:
        """Favour the group that is furthest ahead, and charge the one that is furthest behind."""
        at = int(self.spans(rates).argmax())
        own = np.where(self.judged[at], rates[at], np.nan)
        ends = [np.nanargmax(own), np.nanargmin(own)]
        self.values[at, ends] = strength * np.array([-1, 1]) * self.sizes[at, ends].min()
        self.values[at, ends] /= self.sizes[at, ends]


def _shrunk(values: np.ndarray, by: float) -> np.ndarray:
    return np.sign(values) * np.maximum(abs(values) - by, 0)
