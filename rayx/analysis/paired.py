"""Which of two fitted models is better, from the differences between them on the same samples."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from rayx.analysis.bounds.auc import AUC
from rayx.core.outcomes import Outcomes
from rayx.core.task import Task

HIGHER_IS_BETTER = ("auc", "accuracy", "f1", "r2")
_UNSEEN = 3
"""Samples of a kind that the test data may lack by chance, as in the rule of three."""


class Predicted(NamedTuple):
    """One model's outputs on some samples, with the task that holds its threshold."""

    task: Task
    outputs: np.ndarray
    outcomes: Outcomes


class Difference(NamedTuple):
    means: list[float]
    """The metric of each model."""
    interval: list[float]
    """Of the first less the second. It leaves out 0 exactly if `p` is below the level."""
    p: float


def metrics_of(task: Task) -> list[str]:
    """The metrics by which two models of a task can be compared. The first is the default."""
    if not task.takes_logits:
        return ["rmse", "mae", "r2", "loss", "nll"]
    first = ["auc", "accuracy"] if task.has_cut_off else ["accuracy", "auc"]
    return [*first, "loss", "nll", "brier", *["f1"] * (not task.has_classes)]


def terms(metric: str, model: Predicted) -> np.ndarray:
    """(samples,): values whose mean is the metric, or for rmse its square, and whose spread gives
    its standard error. Class weights play no part.
    """
    task, outputs, outcomes = model
    labels, decided, outputs = outcomes.labels, task.decide(outputs), outputs.astype(float)
    if metric == "auc":
        return AUC(task, 0).terms(outputs, outcomes)
    if metric == "f1":
        hits, size = 2 * (decided * labels).sum(1), (decided + labels).sum(1)
        whole = outcomes.mean(size) or 1
        return (f1 := outcomes.mean(hits) / whole) + (hits - f1 * size) / whole
    if metric == "accuracy":
        each = decided == labels
    elif metric == "brier":
        squares = (np.exp(outputs) - (labels[..., None] == np.arange(outputs.shape[-1]))) ** 2
        each = squares[..., 1] if task.has_cut_off else squares.sum(-1)
    elif metric == "loss" and not task.takes_logits:
        each = task.losses(outputs, labels)
    elif metric in ("loss", "nll"):
        each = -task.log_likelihood(outputs, labels)
    else:
        each = np.abs(outputs[..., 0] - labels) ** (1 if metric == "mae" else 2)
    if metric == "r2":
        each = 1 - each / outcomes.mean((labels - outcomes.mean(labels)) ** 2)
    return each.reshape(len(labels), -1).mean(1)


def difference(metric: str, a: Predicted, b: Predicted, level: float) -> Difference:
    """A paired t-test over samples or clusters, which for the AUC is that of DeLong et al. (1988).
    It is made more cautious where few samples carry the difference, or an outcome is rare.
    """
    outcomes, first, second = a.outcomes, terms(metric, a), terms(metric, b)
    means = [float(outcomes.mean(own)) for own in (first, second)]
    lead, gaps = means[0] - means[1], first - second
    error, size = outcomes.error(gaps), outcomes.independent_size
    if metric == "auc":  # Its error shows only within the rarer outcome.
        commonest = np.bincount(outcomes.labels.ravel().astype(int)).argmax()
        rarer = (outcomes.labels != commonest).reshape(len(outcomes), -1).any(1)
        size = outcomes.take(rarer).independent_size
    elif a.task.takes_logits and metric != "f1":
        surprises = terms(metric, _mislabelled(a)) - terms(metric, _mislabelled(b))
        unseen = _UNSEEN * outcomes.mean(surprises**2) / size**2
        error = math.sqrt(error**2 + (unseen if np.isfinite(unseen) else 0))
    parts = outcomes.by_cluster(outcomes.shares * (np.where(outcomes.shares > 0, gaps, 0) - lead))
    interval, p = _student(lead, error, parts, size, level)
    if metric == "rmse":
        means = [math.sqrt(own) for own in means]
        interval = [end / (sum(means) or 1) for end in interval]
    return Difference(means, interval, p)


def _mislabelled(model: Predicted) -> Predicted:
    """As if each sample had been of the next class."""
    labels = (model.outcomes.labels + 1) % model.outputs.shape[-1]
    return model._replace(outcomes=Outcomes(labels))


def _student(
    lead: float, error: float, parts: np.ndarray, size: float, level: float
) -> tuple[list[float], float]:
    """The interval and the p-value of a mean, given each draw's part in its deviation, (draws,).

    The degrees of freedom are Satterthwaite's, from the kurtosis. On the side of the longer tail, a
    quantile q becomes q + skew·(2q² + 1)/6, as in Johnson (1978).
    """
    if size < 1.5 or not math.isfinite(error):
        return [-math.inf, math.inf], 1.0
    if not error:
        return [lead, lead], 2.0 ** (1 - size) if lead else 1.0
    parts, error = parts / (np.linalg.norm(parts) or 1), error * math.sqrt(size / (size - 1))
    skew, excess = float(np.sum(parts**3)), float(np.sum(parts**4)) - 1 / len(parts)
    freedom = min(size - 1, 2 / max(excess, 1e-12))
    q = -float(stdtrit(freedom, level / 2))
    interval = [lead + s * error * (q + max(0, s * skew) * (2 * q**2 + 1) / 6) for s in (-1, 1)]
    against = max(0, -math.copysign(1, lead) * skew)
    t = max(0, abs(lead) / error - against / 6)
    return interval, 2 * float(stdtr(freedom, -2 * t / (1 + math.sqrt(1 + 4 * against * t / 3))))
