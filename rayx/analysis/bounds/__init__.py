"""The bounds that `--within` can name."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rayx.analysis.bounds.accuracy import Accuracy, WeightedAccuracy
from rayx.analysis.bounds.auc import AUC
from rayx.analysis.bounds.loss import AbsoluteLoss, Loss
from rayx.analysis.bounds.rate import SelectionRate
from rayx.core.bound import Bound
from rayx.core.errors import InputError, nearest
from rayx.core.outcomes import Truth
from rayx.core.task import Task

BOUNDS: dict[str, type[Bound]] = {
    "loss": Loss,
    "accuracy": Accuracy,
    "weighted_accuracy": WeightedAccuracy,
    "auc": AUC,
    "rate": SelectionRate,
}


def loss_bound(task: Task, epsilon: float | str, kind: str = "relative") -> Loss:
    """`kind` is 'relative' or 'absolute'."""
    return (AbsoluteLoss if kind == "absolute" else Loss)(task, float(epsilon))


def bounds_of(task: Task, within: Mapping[str, Any] | None, loss: Bound) -> list[Bound]:
    """The bounds that `within` names, and by default the one on the loss."""
    if unknown := [name for name in within or () if name not in BOUNDS]:
        raise InputError(f"--within has no bound {unknown[0]!r}. {nearest(unknown[0], BOUNDS)}")
    named = (within or {loss.name: loss.allowance}).items()
    return [loss if name == loss.name else BOUNDS[name](task, room) for name, room in named]


def shown_with(bounds: Sequence[Bound]) -> list[Bound]:
    """`bounds`, and the other bounds whose measures every run records for its members."""
    task, named = bounds[0].task, {bound.name for bound in bounds}
    others = (kind for name, kind in BOUNDS.items() if name not in named and kind.is_shown(task))
    return [*bounds, *(kind(task, 0) for kind in others)]


def share_used(
    bounds: Sequence[Bound], outputs: np.ndarray, reference: np.ndarray, truth: Truth
) -> float:
    """The largest share of any bound's room that a model uses. A member uses at most 1."""
    return float(np.max([bound.used(outputs, reference, truth).value for bound in bounds]))
