"""Limits that hold on new samples, from calibration samples that chose nothing else.

Where samples come in clusters, such as the visits of one patient, the clusters are what is drawn at
random. Each counts once, and a promise is for a random sample of a new cluster.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, logsumexp

from rayx.core.outcomes import Outcomes, cluster_shares

_STEPS = 20
_ROUNDING = 1e-9
_STAKES = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.95])


def samples_for_coverage(coverage: float) -> int:
    """The fewest calibration samples with which a set need not be everything."""
    return math.ceil(coverage / (1 - coverage) * (1 - _ROUNDING))


def score_reaching(scores: np.ndarray, clusters: np.ndarray, weight: float) -> float:
    """The least score up to which the samples have that weight, where a cluster has 1; or ∞."""
    order = np.argsort(scores)
    at = cluster_shares(clusters)[order].cumsum().searchsorted(weight * (1 - _ROUNDING))
    return float(scores[order[at]]) if at < len(scores) else math.inf


def conformal_limit(
    scores: np.ndarray, coverage: float, clusters: np.ndarray | None = None
) -> float:
    """The ⌈(n + 1)·coverage⌉-th smallest of (n,) scores, or ∞ if there is none. A new score is at
    most this with a chance of at least `coverage` (split conformal prediction).

    With clusters, n counts those, and the samples of each share its weight of 1.
    """
    clusters = np.arange(len(scores)) if clusters is None else clusters
    return score_reaching(scores, clusters, (len(np.unique(clusters)) + 1) * coverage)


def conformal_limits(
    scores: np.ndarray, coverage: float, *, by_column: bool, clusters: np.ndarray | None = None
) -> np.ndarray:
    """(k,) from (n, k) scores, with NaN where a column does not apply to a sample. The limits hold
    for each column among the samples that it applies to, or else for all of a sample's at once.
    """
    clusters, applies = np.arange(len(scores)) if clusters is None else clusters, ~np.isnan(scores)
    if by_column:
        columns = zip(scores.T, applies.T, strict=True)
        return np.array([conformal_limit(own[at], coverage, clusters[at]) for own, at in columns])
    worst = np.where(applies, scores, -np.inf).max(1, initial=-np.inf)
    return np.full(scores.shape[1], conformal_limit(worst, coverage, clusters))


def share_of(flags: np.ndarray, clusters: np.ndarray | None) -> float | None:
    """The share of (n,) flags that are set, in which each cluster counts once. None if n is 0."""
    weights = None if clusters is None else cluster_shares(clusters)
    return float(np.average(flags, weights=weights)) if len(flags) else None


class ClassCoverage(NamedTuple):
    samples: int
    share: float | None


def coverage_by_class(
    classes: np.ndarray, held: np.ndarray, count: int, clusters: np.ndarray | None
) -> list[ClassCoverage]:
    """How often the sets hold each of `count` classes. The arrays have an entry for each true class
    or label of each sample: which one it is, whether the sample's set holds it, and the sample's
    cluster.
    """
    found = []
    for own in (classes == at for at in range(count)):
        share = share_of(held[own], None if clusters is None else clusters[own])
        found.append(ClassCoverage(int(own.sum()), share))
    return found


def coverage_of_scores(
    scores: np.ndarray, limits: np.ndarray, clusters: np.ndarray | None
) -> list[ClassCoverage]:
    """`coverage_by_class` under those `limits`, from (n, k) scores as `conformal_limits` takes."""
    rows, classes = np.nonzero(~np.isnan(scores))
    held, own = (scores <= limits)[rows, classes], None if clusters is None else clusters[rows]
    return coverage_by_class(classes, held, scores.shape[1], own)


def samples_for_error(max_error: float, confidence: float) -> int:
    """The fewest answers that show such an error rate, if none of them is wrong."""
    return math.ceil(math.log(1 - confidence) / math.log1p(-max_error))


def answering_limit(
    on_val: np.ndarray,
    scores: np.ndarray,
    wrong: np.ndarray,
    max_error: float,
    confidence: float,
    clusters: np.ndarray | None = None,
) -> float:
    """A limit on the score below which the error rate is at most `max_error`, or −∞.

    This is Learn then Test (Angelopoulos et al. 2021). The limits to try are quantiles `on_val`.
    Each gets a test on the (n,) calibration samples at an equal share of 1 − confidence,
    and one that passes hands its share on to the next (Wiens 2003).
    """
    samples = Outcomes(wrong, None if clusters is None else cluster_shares(clusters), clusters)
    shares = np.arange(1, _STEPS + 1) / _STEPS
    hopeful = shares[shares * samples.draws >= 1.5 * samples_for_error(max_error, confidence)]
    limits = [*np.quantile(on_val, hopeful[:-1]).tolist(), math.inf]
    best, level = -math.inf, 0.0
    for limit in limits:
        answered = scores <= limit
        level += (1 - confidence) / len(limits)
        if answered.any() and _p_value(samples, answered, max_error) <= level:
            best = limit
        else:
            level = 0
    return best


def _p_value(samples: Outcomes, answered: np.ndarray, max_error: float) -> float:
    """The p-value of the hypothesis that more than `max_error` of the answers are wrong, as the
    labels of `samples` say. Independent samples get the binomial test.

    Otherwise each cluster has an excess x, its mean of answered·(wrong − max_error). Under the
    hypothesis x has a mean of at least 0, so Π(1 − λx) has one of at most 1 for each stake λ,
    however a cluster's samples depend on each other. Markov's inequality does the rest.
    """
    wrong = samples.labels
    if samples.draws == len(samples):
        return float(bdtr(wrong[answered].sum(), answered.sum(), max_error))
    excess = samples.by_cluster(samples.amounts * answered * (wrong - max_error))
    gains = np.log1p(-np.outer(_STAKES / (1 - max_error), excess)).sum(1)
    return math.exp(min(0, math.log(len(_STAKES)) - logsumexp(gains)))
