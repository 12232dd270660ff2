"""A score that a trial logged, beside the same score of the model that was rebuilt from it.

The two may come from different samples, so they are far apart only beyond three standard errors,
and beyond a further allowance for validation sets that are alike but not the same.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import entropy

from rayx.core.task import Task
from rayx.trials.logged_scores import kind_of

_ERRORS = 3
_POINTS = 0.05
"""The allowance for an accuracy."""
_ASSUMED_SAMPLES = 200
"""A logged metric does not say how many samples it is of. It is taken to be of at most these."""


class Comparison(NamedTuple):
    metric: str
    logged: float
    recomputed: float
    """In the unit of `logged`."""
    far: bool


def with_predictions(
    task: Task, outputs: np.ndarray, targets: np.ndarray, logged: np.ndarray, answers: np.ndarray
) -> list[Comparison]:
    """`outputs` are for `targets`, and the trial `logged` its own for `answers`."""
    own, theirs = _losses(task, outputs, targets), _losses(task, logged, answers)
    noise = np.hypot(_standard_error(own), _standard_error(theirs))
    name = "mean squared error" if task.has_sigma else "cross-entropy"
    far = _loss_is_far(theirs.mean(), own.mean(), noise, _guessing(task, targets))
    found = [Comparison(name, float(theirs.mean()), float(own.mean()), far)]
    if task.has_classes:
        right, before = outputs.argmax(1) == targets, logged.argmax(1) == answers
        far = _accuracy_is_far(before.mean(), len(before), right)
        found.insert(0, Comparison("accuracy", float(before.mean()), float(right.mean()), far))
    return found


def with_metrics(
    task: Task, outputs: np.ndarray, labels: np.ndarray, logged: Mapping[str, float]
) -> list[Comparison]:
    """Each logged score beside the one that a classifier's `outputs` give. A loss of unknown kind
    counts only where there is no other.
    """
    right, losses = outputs.argmax(1) == labels, _losses(task, outputs, labels)
    loss, guessing, count = float(losses.mean()), _guessing(task, labels), len(labels)
    found, vague = [], []
    for name, value in logged.items():
        if (kind := kind_of(name)) == "cross-entropy":
            noise = losses.std() * np.sqrt(1 / count + 1 / min(count, _ASSUMED_SAMPLES))
            found.append(Comparison(name, value, loss, _loss_is_far(value, loss, noise, guessing)))
        elif kind == "loss":
            far = _no_loss_explains(value, losses, right, labels, guessing)
            vague.append(Comparison(name, value, loss, far))
        elif value <= 100:
            found.append(_with_rate(name, value, right, wrong=kind == "error"))
    return found or vague


def _with_rate(name: str, value: float, right: np.ndarray, *, wrong: bool) -> Comparison:
    """A figure above 1 is in percent. So may a small error be."""
    own = float(np.mean(right != wrong))
    units = [100] if value > 1 else [1, 100] if wrong else [1]
    unit = min(units, key=lambda unit: abs(value / unit - own))
    accuracy = 1 - value / unit if wrong else value / unit
    far = _accuracy_is_far(accuracy, min(len(right), _ASSUMED_SAMPLES), right)
    return Comparison(name, value, own * unit, far)


def _accuracy_is_far(logged: float, samples: int, right: np.ndarray) -> bool:
    """Either way: a far better score is one on samples that the trial was trained on."""
    pooled = (logged * samples + right.sum() + 1) / (samples + len(right) + 2)
    noise = np.sqrt(pooled * (1 - pooled) * (1 / samples + 1 / len(right)))
    return bool(abs(logged - right.mean()) > _POINTS + _ERRORS * noise)


def _loss_is_far(logged: float, own: float, noise: Any, guessing: float) -> bool:
    return not own <= 2 * logged + 0.2 * guessing + _ERRORS * noise


def _no_loss_explains(
    logged: float, losses: np.ndarray, right: np.ndarray, labels: np.ndarray, guessing: float
) -> bool:
    """A focal loss or a Brier score may be a fifth of the cross-entropy, and a sum any multiple. So
    the model must also be no better than guessing, and not merely accurate and overconfident.
    """
    least = losses.mean() - 2 * _standard_error(losses)
    accurate = right.mean() > (1 + np.bincount(labels).max() / len(labels)) / 2
    return not least <= max(5 * logged, (3 if accurate else 0.95) * guessing)


def _losses(task: Task, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """(samples,). A regression's σ plays no part."""
    if task.has_sigma:
        return np.square(outputs[..., 0] - targets, dtype=float).mean(1)
    return np.minimum(task.losses(outputs, targets), 1e4)


def _guessing(task: Task, targets: np.ndarray) -> float:
    """The mean loss of the best prediction that ignores the inputs."""
    if task.has_sigma:
        return float(targets.var(0).mean())
    if task.has_classes:
        return float(entropy(np.bincount(targets)))
    return float(entropy([targets.mean(0), 1 - targets.mean(0)]).mean())


def _standard_error(values: np.ndarray) -> float:
    return float(values.std() / np.sqrt(len(values)))
