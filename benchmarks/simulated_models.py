"""Pairs of fitted models on made-up test sets. All but the last are exactly equally good."""

from functools import partial

import numpy as np
from scipy.special import log_expit

from rayx.analysis.paired import Predicted
from rayx.analysis.tasks import task_named
from rayx.core.outcomes import Outcomes

CLASSES, NUMBERS = task_named("classification")(("0", "1")), task_named("regression")(("y",))


def _classifiers(logits, outcomes):
    return [Predicted(CLASSES, log_expit(np.stack([-own, own], 1)), outcomes) for own in logits]


def _regressions(predictions, outcomes):
    outputs = np.stack([predictions, np.ones_like(predictions)], -1)[:, :, None]
    return [Predicted(NUMBERS, own, outcomes) for own in outputs]


def classifiers(random, n, metric, noise=(0.7, 0.7), shift=0.0, cluster=1, weighted=False):
    """Each sees the true logit through noise of its own, most of which a cluster's rows share."""

    def normal():
        shared = random.normal(size=n // cluster).repeat(cluster)
        return 0.9 * shared + np.sqrt(0.19) * random.normal(size=n)

    truth = 1.5 * normal() + shift
    labels = (truth + random.logistic(size=n // cluster).repeat(cluster) > 0).astype(int)
    clusters = np.arange(n) // cluster if cluster > 1 else None
    outcomes = Outcomes(labels, random.lognormal(size=n) if weighted else None, clusters)
    return _classifiers([truth + own * normal() for own in noise], outcomes)


def high_and_low(random, n, metric):
    """They say 1% and 4%, and the outcome has the rate between those at which they tie."""
    low, high = 0.01, 0.04
    rate = np.log((1 - low) / (1 - high)) / np.log(high * (1 - low) / low / (1 - high))
    labels = random.random(n) < (rate if metric == "loss" else (low + high) / 2)
    logits = [np.full(n, np.log(p / (1 - p))) for p in (low, high)]
    return _classifiers(logits, Outcomes(labels.astype(int)))


def regressions(random, n, metric):
    truth = random.normal(size=n)
    targets = truth + random.standard_t(5, n)
    return _regressions(truth + random.normal(0, 0.3, (2, n)), Outcomes(targets[:, None]))


def over_and_under(random, n, metric):
    """Of a lognormal target, one predicts as far above the mean as the other below it."""
    predictions = np.exp(0.5) + np.array([[0.3], [-0.3]]) * np.ones(n)
    return _regressions(predictions, Outcomes(random.lognormal(size=(n, 1))))


_USUAL = ("auc", "accuracy", "loss")
PAIRS = {
    "different": (classifiers, (*_USUAL, "brier")),
    "nearly identical": (partial(classifiers, noise=(0.02, 0.02)), _USUAL),
    "a 4% outcome": (partial(classifiers, shift=-4.2), _USUAL),
    "clusters of 10": (partial(classifiers, cluster=10), _USUAL),
    "lognormal weights": (partial(classifiers, weighted=True), _USUAL),
    "too high and too low": (high_and_low, ("loss", "brier")),
    "heavy tails": (regressions, ("rmse", "mae")),
    "over and under": (over_and_under, ("rmse",)),
    "A is better": (partial(classifiers, noise=(0.5, 1.0)), _USUAL),
}
