"""One conclusion about two contenders, with a known chance of naming a false winner.

It is a permutation test, which is exact for identical contenders however their values are spread.
A log that is judged again as it grows shares out its error rate among the looks.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, ndtri, stdtr

from rayx.analysis.defense import Matchup, Rule

_PLANNED_SHARE = 0.8
_POWER = 0.8
_MOST_DRAWS, _ENOUGH_EXCEEDING, _CHUNK = 20_000, 100, 250
_NUMBERS_AT_ONCE = 2**21
_LARGE = 1000
"""From this many trials on each side, Student's distribution stands in for the permutations."""
_HOPELESS = 10**6


def level(error_rate: float, planned_looks: int = 1, extensions: int = 0) -> float:
    """The p-value that settles a comparison. Over any number of looks these add up to at most
    `error_rate`: the planned looks share four fifths, and each extension gets half of what is left.
    """
    if extensions:
        return error_rate * (1 - _PLANNED_SHARE) / 2**extensions
    return error_rate * _PLANNED_SHARE / planned_looks


def fewest_to_settle(level: float, *, paired: bool) -> int:
    """How many values of each contender the test needs to reach a p-value of `level` at all."""
    return next(n for n in range(2, 99) if 2 / (2**n if paired else math.comb(2 * n, n)) <= level)


@dataclass(frozen=True)
class Evidence:
    t: float
    """A's lead in standard errors."""
    p: float
    """The chance of so large a lead, either way, between identical contenders."""
    trials: int

    def more_trials(self, next_level: float) -> int | None:
        """The further trials of each contender that give a power of 80% at the observed lead."""
        wanted = -ndtri(next_level / 2) + ndtri(_POWER)
        if abs(self.t) * math.sqrt(_HOPELESS / self.trials) <= wanted:
            return None
        total = self.trials * (wanted / self.t) ** 2 + ndtri(next_level / 2) ** 2 / 2
        return max(math.ceil(total) - self.trials, math.ceil(self.trials / 2))


def weigh(matchup: Matchup, rule: Rule, kappa: int, seed: int = 0) -> Evidence:
    """The mean rule and a user's own are judged by means, the paired rule by wins, and the best
    rule by ranks that are weighted as in the best of κ.
    """
    a, b = matchup.scores
    if rule == "paired":
        wins, losses = int(np.sum(a > b)), int(np.sum(a < b))
        p = min(1.0, 2 * float(bdtr(min(wins, losses), wins + losses, 0.5)))
        return Evidence((wins - losses) / math.sqrt(wins + losses or 1), p, matchup.size)
    values = np.concatenate([a, b])
    if rule == "best":
        values = (midranks(values) / len(values)) ** max(1, kappa - 1)
    # Scaled first, so that the squares of a diverged loss do not overflow.
    values = values / (np.abs(values).max() or 1)
    values, random = values - np.median(values), np.random.default_rng([seed, 3])
    if matchup.paired:
        values = values[: len(a)] - values[len(a) :]

    def statistic(rows: np.ndarray) -> np.ndarray:
        return _t([rows] if matchup.paired else [rows[..., : len(a)], -rows[..., len(a) :]])

    t = float(statistic(values))
    if min(len(a), len(b)) >= _LARGE:
        return Evidence(t, 2 * float(stdtr(matchup.size - 1, -abs(t))), matchup.size)
    draws = exceeding = 0
    while draws < _MOST_DRAWS and exceeding < _ENOUGH_EXCEEDING:  # Besag and Clifford 1991.
        rows = np.tile(values, (min(_CHUNK, 1 + _NUMBERS_AT_ONCE // len(values)), 1))
        if matchup.paired:
            rows = rows * random.choice([-1, 1], rows.shape)
        else:
            rows = random.permuted(rows, axis=1)
        exceeding += int(np.sum(np.abs(statistic(rows)) >= abs(t) * (1 - 1e-9)))
        draws += len(rows)
    return Evidence(t, (exceeding + 1) / (draws + 1), matchup.size)


def _t(samples: list[np.ndarray]) -> np.ndarray:
    """The sum of the means of (..., n) samples, over its standard error."""
    variance = sum(each.var(-1) / max(1, each.shape[-1] - 1) for each in samples)
    return sum(each.mean(-1) for each in samples) / np.sqrt(variance + 1e-24)


def midranks(values: np.ndarray) -> np.ndarray:
    """The ranks of the values, from 0.5 to n − 0.5. Ties share their mean."""
    ordered = np.sort(values)
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / 2


def chance_of_lead(matchup: Matchup, rule: Rule) -> float:
    """How likely A would lead by this much in ranks if the contenders were identical."""
    a, b = matchup.scores
    if rule == "paired":
        wins, losses = int(np.sum(a > b)), int(np.sum(a < b))
        return float(bdtr(losses, wins + losses, 0.5))
    ranks = midranks(np.concatenate([a, b]))
    spread = math.sqrt(ranks.var() * len(a) * len(b) / (len(ranks) - 1))
    lead = ranks[: len(a)].sum() - len(a) * ranks.mean()
    return math.erfc(lead / (spread or 1) / math.sqrt(2)) / 2
