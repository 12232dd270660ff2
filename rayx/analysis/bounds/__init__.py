"""The bounds that `--within` can name."""

from collections.abc import Mapping

from rayx.analysis.bounds.accuracy import Accuracy
from rayx.analysis.bounds.loss import AbsoluteLoss, Loss
from rayx.core.bound import Bound
from rayx.core.errors import InputError, nearest
from rayx.core.task import Task

BOUNDS: dict[str, type[Bound]] = {
    "loss": Loss,
    "accuracy": Accuracy,
}


def loss_bound(task: Task, epsilon: float, kind: str) -> Bound:
    """`kind` is 'relative' or 'absolute'."""
    return (AbsoluteLoss if kind == "absolute" else Loss)(task, epsilon)


def bounds_of(task: Task, within: Mapping[str, float] | None, loss: Bound) -> list[Bound]:
    """Those that `within` names, and by default the one on the loss."""
    if unknown := [name for name in within or () if name not in BOUNDS]:
        raise InputError(f"--within has no bound {unknown[0]!r}. {nearest(unknown[0], BOUNDS)}")
    named = (within or {loss.name: loss.allowance}).items()
    return [loss if name == loss.name else BOUNDS[name](task, room) for name, room in named]
