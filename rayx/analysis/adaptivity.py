"""Signs in a log that its searcher chose configs by the results of earlier trials.

Each sign is a z-score, which is about standard normal, or smaller, for a random search. `configs`
has (trials,) numbers for each hyperparameter, with NaN where it has no value, and higher `scores`
are better.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri

from rayx.analysis.conclusion import midranks

_SHUFFLES = 200
_WAVES = np.arange(1, 7)


def trend(scores: np.ndarray) -> float:
    """Whether later trials are better than earlier ones; negative if they are worse."""
    return _correlation(np.arange(len(scores)), scores)


def drift(configs: Sequence[np.ndarray], random: np.random.Generator) -> float:
    """Whether trials that ran close in time have similar configs. This is Mantel's test, with a χ²
    fitted to its shuffles. It holds whatever distribution a random search draws from.
    """
    if not configs:
        return 0
    space, time = sum(map(_nearness, configs)), _nearness(np.arange(len(configs[0])))
    orders = (random.permutation(len(time)) for _ in range(_SHUFFLES))
    null = np.array([np.sum(space * time[order][:, order]) for order in orders])
    mean, spread = null.mean(), null.std() + 1e-12
    freedom = 8 / max(np.mean(((null - mean) / spread) ** 3), 0.1) ** 2
    return _normal(freedom + (np.sum(space * time) - mean) / spread * np.sqrt(2 * freedom), freedom)


def crowding(
    configs: Sequence[np.ndarray], scores: np.ndarray, random: np.random.Generator, *, bells: bool
) -> float:
    """Whether the configs crowd where the scores are good, whatever the order of the trials.

    This is Neyman's smooth test that each hyperparameter is uniform on the usual scale that suits
    it best. With `bells`, it may be normal on that scale too.
    """
    chi_square, density = 0.0, np.zeros(len(scores))
    for own in configs:
        known = np.isfinite(own)
        fits = (np.cos(np.pi * np.outer(u, _WAVES)) for u in _quantiles(own[known], random, bells))
        waves = min(fits, key=lambda waves: np.sum(waves.sum(0) ** 2))
        chi_square += 2 * waves.sum(0) @ waves.mean(0)
        density[known] += waves @ waves.mean(0)
    if _correlation(density, scores) < 1:
        return 0
    return _normal(chi_square, len(configs) * len(_WAVES))


def _quantiles(
    values: np.ndarray, random: np.random.Generator, bells: bool
) -> Iterator[np.ndarray]:
    """Where each value lies in each distribution that it may have been drawn from. It is spread
    over the stretch that rounds to it, so that integers and choices come out uniform too.
    """
    levels, at = np.unique(values, return_inverse=True)
    scales = [levels]
    scales += [np.log(levels)] if levels[0] > 0 else []
    scales += [-np.log1p(-levels)] if levels[-1] < 1 else []  # As a momentum is drawn.
    scales += [np.arange(len(levels))] if len(levels) <= len(values) / 2 else []
    within = random.random(len(values))
    for own in scales:
        padded = np.pad(own.astype(float), 1, "reflect", reflect_type="odd")
        edges = (padded[1:] + padded[:-1]) / 2
        spread = edges[at] + within * np.diff(edges)[at] - edges[0]
        spread /= edges[-1] - edges[0] or 1
        yield spread
        if bells:
            yield ndtr((spread - spread.mean()) / (spread.std() or 1))


def _nearness(values: np.ndarray) -> np.ndarray:
    """(trials, trials), doubly centred. It goes by ranks, so the scale does not matter."""
    ranks = midranks(np.nan_to_num(values, nan=np.inf)) / len(values)
    near = np.exp(-4 * np.abs(ranks[:, None] - ranks))
    return near - near.mean(0) - near.mean(1)[:, None] + near.mean()


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    """Spearman's, in standard errors."""
    a, b = (midranks(own) - len(own) / 2 for own in (a, b))
    return float(a @ b * np.sqrt((len(a) - 1) / ((a @ a) * (b @ b) or 1)))


def _normal(chi_square: float, freedom: float) -> float:
    """The z-score with the same tail."""
    return float(-ndtri(np.clip(chdtrc(freedom, max(chi_square, 0)), 1e-15, 0.999)))
