"""The chance that retraining a model changes each of its decisions.

It is the classification instability index of Riley and Collins (2023). Counting the refits that
decide otherwise would waste their margins, so each case's margins are taken as Gaussian, with a
mean and a variance that are shrunk towards those of other cases.

`own` are a model's outputs, (samples, ...), and `refits` those of two or more models that were
trained like it, (refits, samples, ...).
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, stdtrit

from rayx.analysis.proportions import widening, wilson_interval
from rayx.core.outcomes import Outcomes
from rayx.core.task import Task

UNSTABLE = 0.05
"""The chance from which a decision counts as unstable."""

_PRIOR_REFITS = 8
"""The typical variance counts as much as a case's own would from this many more refits."""
_NEAR, _LEAST_NEAR = 0.25, 100
"""The share of samples that are near a change of decision, and how many are at least."""
_MOST_LOG_ODDS = 4
_JACKKNIFE_GROUPS = 20

Limits = tuple[np.ndarray, np.ndarray]


def chance_outside(mean: np.ndarray, sigma: np.ndarray, limits: Limits) -> np.ndarray:
    """That any of a case's independent Gaussian margins lies outside its limits.
    (cases, margins) each -> (cases,)

    >>> chance_outside(np.array([[1.0]]), np.array([[0.5]]), (0, np.inf)).round(4)
    array([0.0228])
    """
    with np.errstate(divide="ignore", invalid="ignore"):  # 0 / 0: a margin that stays on its limit.
        each = sum(np.nan_to_num(ndtr(gap / sigma)) for gap in (limits[0] - mean, mean - limits[1]))
    return 1 - np.prod(1 - each, -1)


@dataclass(frozen=True)
class Prior:
    """What is expected of a case's margins over refits, before its own are seen. Each field has a
    number for each of the task's margins. `Prior(**asdict(prior))` also works through JSON.
    """

    variance: list[float]
    """Over refits, of a typical case that is near a change of decision."""
    intercept: list[float]
    slope: list[float]
    """The refits' mean margin is about intercept + slope × the model's own."""
    scatter: list[float]
    """τ²: the variance of the true mean margins about that line."""

    @classmethod
    def fit(cls, task: Task, own: np.ndarray, refits: np.ndarray) -> Self:
        """From samples that none of the models was trained on. Their labels play no part."""
        margin, mean, variance = _moments(task, own, refits)
        near = _near(task, own)
        typical, centre, level = ((near * each).sum(0) for each in (variance, margin, mean))
        x, y = margin - centre, mean - level
        # The line leans towards the slope 1, for samples whose own margins are few or all alike.
        lean = typical / np.count_nonzero(near, axis=0) + np.finfo(float).tiny
        slope = ((near * x * y).sum(0) + lean) / ((near * x * x).sum(0) + lean)
        scatter = np.maximum((near * (y - slope * x) ** 2).sum(0) - typical / len(refits), 0)
        return cls(*(each.tolist() for each in (typical, level - slope * centre, slope, scatter)))

    def chances(self, task: Task, own: np.ndarray, refits: np.ndarray) -> np.ndarray:
        """(cases,): that one more refit decides otherwise. No case depends on the others."""
        margin, mean, variance = _moments(task, own, refits)
        count, scatter = len(refits), np.array(self.scatter)
        variance += (self.variance - variance) * _PRIOR_REFITS / (count - 1 + _PRIOR_REFITS)
        total = scatter + variance / count
        weight = np.divide(scatter, total, out=np.ones_like(total), where=total > 0)
        mean = weight * mean + (1 - weight) * (self.intercept + margin * self.slope)
        sigma = np.sqrt(variance * (1 + weight / count))
        return chance_outside(mean, sigma, task.margin_limits(own))


def _margins(task: Task, outputs: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Log-odds level off smoothly, since a forest's are infinite where all its trees agree."""
    margins = task.margins(outputs, own).astype(float)
    return _MOST_LOG_ODDS * np.tanh(margins / _MOST_LOG_ODDS) if task.takes_logits else margins


def _moments(task: Task, own: np.ndarray, refits: np.ndarray) -> tuple[np.ndarray, ...]:
    """The model's margins, and the mean and variance of the refits'. (samples, margins) each."""
    margins = np.stack([_margins(task, each, own) for each in refits])
    return _margins(task, own, own), margins.mean(0), margins.var(0, ddof=1)


def _near(task: Task, own: np.ndarray) -> np.ndarray:
    """(samples, margins): the weights of a mean over the samples that are nearest to a limit."""
    margin, (low, high) = _margins(task, own, own), task.margin_limits(own)
    distance = np.minimum(margin - low, high - margin)
    furthest = np.quantile(distance, np.clip(_LEAST_NEAR / len(own), _NEAR, 1), axis=0)
    near = distance <= furthest * (1 + 1e-6)  # Under a tolerance, all are equally near.
    return near / near.sum(0)


def distances(task: Task, own: np.ndarray) -> np.ndarray:
    """(cases,): how far the model's own margins are from a change of decision."""
    margin, (low, high) = task.margins(own, own), task.margin_limits(own)
    return np.minimum(margin - low, high - margin).min(1)


def spread(task: Task, own: np.ndarray, refits: np.ndarray) -> np.ndarray:
    """(cases, margins): the standard deviation over refits. Of a regression, that of each target's
    prediction, in its unit.
    """
    return np.sqrt(_moments(task, own, refits)[2])


def seed_share(task: Task, own: np.ndarray, refits: np.ndarray, reseeded: np.ndarray) -> float:
    """The share of the margins' variance over `refits`, whose data and seeds vary, that is also
    there over two or more `reseeded` ones, whose data does not. It is taken on the samples that are
    near a change of decision, and is NaN if the refits all agree.
    """
    near = _near(task, own)
    seed, both = ((near * _moments(task, own, each)[2]).sum(0) for each in (reseeded, refits))
    varies = both > 1e-20 * np.square(_margins(task, own, own)).mean(0)
    return float(np.minimum(seed[varies] / both[varies], 1).mean()) if varies.any() else math.nan


def jackknife(
    task: Task, held_out: tuple[np.ndarray, np.ndarray], cases: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    """(groups, cases): the chances with each of up to 20 groups of refits left out, also of the
    prior. Both pairs are `own` and `refits`. Two refits give no groups, since one has no variance.
    """
    count = len(cases[1])
    group = np.arange(count) % _JACKKNIFE_GROUPS
    found = []
    for kept in (group != out for out in np.unique(group) if count > 2):
        prior = Prior.fit(task, held_out[0], held_out[1][kept])
        found.append(prior.chances(task, cases[0], cases[1][kept]))
    return np.reshape(found, (len(found), len(cases[0])))


def mean_interval(
    values: np.ndarray, outcomes: Outcomes, replicates: np.ndarray | None = None
) -> tuple[float, float]:
    """The 95% interval of the mean of (cases,) values from 0 to 1: of chances for the churn, or of
    flags for the unstable share. It allows for the sampling of cases; and given the same values
    from the `jackknife`, (groups, cases), for the finite number of refits.
    """
    if not outcomes.rows:
        return 0.0, 1.0
    mean, size = float(outcomes.mean(values)), outcomes.independent_size
    variance = (outcomes.error(values) * widening(outcomes)) ** 2
    if replicates is not None and (groups := len(replicates)) > 1:
        student = stdtrit(groups - 1, 0.975) / stdtrit(math.inf, 0.975)
        variance += (groups - 1) * outcomes.mean(replicates.T).var() * student**2
    # So many flags would give as sure a mean. The 1s make that `size` where few decisions change.
    size *= (size * mean * (1 - mean) + 1) / (size**2 * variance + 1)
    return wilson_interval(mean * size, size) if size > 0 else (0.0, 1.0)
