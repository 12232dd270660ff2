"""How well one model does on labelled samples: its discrimination and its calibration."""

from typing import Any

import numpy as np

from rayx.analysis.bounds.auc import AUC
from rayx.analysis.proportions import share_and_size, widening, wilson_interval
from rayx.core.outcomes import Outcomes
from rayx.core.task import Task

BINS = 10


def forecasts(outputs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A classifier's probabilities of some events, and whether they happened, (samples, events).
    The event is class 1 of two, each label of several, or else that the likeliest class is right.
    """
    probabilities = np.exp(outputs.astype(float))
    if outputs.shape[-1] == 2:
        said, happened = probabilities[..., 1], labels == 1
    else:
        said, happened = probabilities.max(-1), outputs.argmax(-1) == labels
    return said.reshape(len(labels), -1), happened.reshape(len(labels), -1)


def calibration(outputs: np.ndarray, outcomes: Outcomes) -> dict[str, Any]:
    """In each of ten equal bins of `forecasts` that has samples: their `share`, the mean
    `predicted` probability, and the `observed` frequency. The `error` is their mean gap.
    """
    said, happened = forecasts(outputs, outcomes.labels)
    # Bins are closed on the right. Stored outputs have seven digits, and a score of 0.3 has one.
    bins = np.linspace(0, 1, BINS + 1)[1:-1].round(6).searchsorted(said.round(6).ravel())
    shares = (outcomes.shares / said.shape[1]).repeat(said.shape[1])
    share, predicted, observed = (
        np.bincount(bins, shares * own, BINS) for own in (1, said.ravel(), happened.ravel())
    )
    filled = share > 0
    return {
        "error": float(abs(predicted - observed).sum()),
        "share": share[filled].tolist(),
        "predicted": (predicted[filled] / share[filled]).tolist(),
        "observed": (observed[filled] / share[filled]).tolist(),
    }


def _mean_and_interval(name: str, values: np.ndarray, outcomes: Outcomes) -> dict[str, Any]:
    mean, reach = float(outcomes.mean(values)), 1.96 * outcomes.error(values) * widening(outcomes)
    return {name: mean, f"{name}_interval": [max(0.0, mean - reach), mean + reach]}


def performance(task: Task, outputs: np.ndarray, outcomes: Outcomes) -> dict[str, Any]:
    """The task's metrics and its `loss`, without class weights. A classifier also has its `auc`,
    `calibration_error`, `brier` score and, of two classes, the `mean_score` of class 1. Intervals
    are 95% ones.
    """
    found: dict[str, Any] = task.metrics(outputs, outcomes)
    if not task.takes_logits:
        return found | {
            "loss": task.loss(outputs, outcomes),
            "auc": None,
            "calibration_error": None,
        }
    labels, (said, happened) = outcomes.labels, forecasts(outputs, outcomes.labels)
    losses = -task.log_likelihood(outputs, labels).reshape(len(labels), -1).mean(1)
    found |= _mean_and_interval("loss", losses, outcomes)
    if len(np.unique(labels)) > 1:
        found |= _mean_and_interval("auc", AUC(task, 0).terms(outputs, outcomes), outcomes)
        found["auc_interval"][1] = min(1.0, found["auc_interval"][1])
    if task.has_classes:
        share, size = share_and_size(task.decide(outputs) == labels, outcomes)
        found["accuracy_interval"] = wilson_interval(share * size, size)
    if outputs.shape[-1] == 2:
        found["brier"] = float(outcomes.mean((said - happened) ** 2).mean())
        found["mean_score"] = float(outcomes.mean(said).mean())
    return {"auc": None} | found | {"calibration_error": calibration(outputs, outcomes)["error"]}
