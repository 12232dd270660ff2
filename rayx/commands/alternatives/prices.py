"""A price on selecting someone of each group, which rises while that group's rate is too high.

This is dual ascent on "the gap between the groups' rates is at most the target". A price is in
units of the threshold on the probability, which it moves for its group.
"""

import numpy as np

from rayx.analysis.fairness import RATES
from rayx.commands.alternatives.aims import Aim
from rayx.runs.groups import Groups

_GAIN = 0.25


class Prices:
    """Arrays are (rates, groups). A sample's `cells` say which rates of its group it counts in."""

    def __init__(self, groups: Groups, aim: Aim, train: np.ndarray | slice) -> None:
        self._aim, self.rates, self._groups = aim, aim.rates, groups.of["train"][train]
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
        """The gap in each rate."""
        judged = (own[kept] for own, kept in zip(rates, self.judged, strict=True))
        return np.array([self._aim.gap_between(own.max(), own.min()) for own in judged])

    def close(self, rates: np.ndarray, target: float) -> None:
        """One step towards a gap of `target`. Groups above a band of rates pay, and those below it
        are paid. The band lies where moving it would gain nothing.
        """
        slope, width = self._aim.floor(target)
        for values, own, sizes, kept in zip(
            self.values, rates, self.sizes, self.judged, strict=True
        ):
            moved = (values + _GAIN * own)[kept]
            ends = np.array([moved, (moved + _GAIN * width) / slope])
            tops = np.sort(ends.ravel())
            excess = (ends[0] - tops[:, None]).clip(0)
            shortfall = slope * (tops[:, None] - ends[1]).clip(0)
            top = np.interp(0, (slope * shortfall - excess) @ sizes[kept], tops)
            values[kept] = (moved - moved.clip(slope * top - _GAIN * width, top)).clip(-2, 2)

    def widen(self, rates: np.ndarray, strength: float) -> None:
        """Favour the group that is furthest ahead, and charge the one that is furthest behind."""
        at = int(self.spans(rates).argmax())
        own = np.where(self.judged[at], rates[at], np.nan)
        ends = [np.nanargmax(own), np.nanargmin(own)]
        self.values[at, ends] = strength * np.array([-1, 1]) * self.sizes[at, ends].min()
        self.values[at, ends] /= self.sizes[at, ends]


class CommonPrice:
    """A price on selecting anyone, which holds the overall selection rate at the reference's."""

    def __init__(self, slack: float) -> None:
        """The rate is free to move by `slack` either way."""
        self._slack, self.value = slack, 0.0

    def hold(self, change: float) -> None:
        """One step, given how far the selection rate lies above the reference's."""
        moved = self.value + 2 * _GAIN * change
        free = 2 * _GAIN * self._slack
        self.value = float(np.clip(moved - np.clip(moved, -free, free), -2, 2))
