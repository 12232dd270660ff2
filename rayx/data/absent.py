"""Classes that the validation data lacks. No bound on it says anything about those."""

import numpy as np

from rayx.core.errors import InputError, listing
from rayx.core.feedback import notice
from rayx.core.task import Task
from rayx.data.splitting import Splits

_LARGE_SHARE, _SMALL_SHARE, _UNLIKELY = 0.2, 0.05, 0.001


def check_classes(splits: Splits, task: Task) -> None:
    """Refuse validation data without a class that matters: one of two, one that makes a fifth of
    the loss, or any whose absence is no accident. Among many classes, a rare one may be missing.
    """
    val, train = splits.targets["val"], splits.targets["train"]
    if (sides := _classes(task, val.labels)) is None:
        return
    names, in_val = sides
    in_train = (_classes(task, train.labels) or sides)[1]
    shares, present = (
        np.bincount(own.ravel(), outcomes.shares.repeat(own.shape[1]), len(names))
        for own, outcomes in ((in_train, train), (in_val, val))
    )
    absent = (present == 0) & ((shares > 0) | (task.has_classes and len(names) == 2))
    if not absent.any():
        return
    in_loss = shares * np.ravel(task.class_weights or 1)
    in_loss *= in_train.shape[1] / in_loss.sum()
    missed = (1 - shares.clip(max=1)) ** val.independent_size
    matters = absent & ((in_loss >= _LARGE_SHARE) | (missed < _UNLIKELY / len(names)))
    if len(names) == 2 or (task.has_classes and _too_much(shares, absent, missed)):
        matters = absent
    lacking = listing([names[at] for at in np.flatnonzero(matters if matters.any() else absent)])
    if matters.any():
        raise InputError(
            f"The validation data has no sample of {lacking}, so a model that is always wrong "
            "there would pass as good. Give --val with samples of each. If a table is sorted by "
            "its label, shuffle it before you cut it."
        )
    notice(
        f"The validation data has no sample of {lacking}, which is rare. To hold models to their "
        "results there too, give a larger --val."
    )


def _too_much(shares: np.ndarray, absent: np.ndarray, missed: np.ndarray) -> bool:
    """Whether the absent classes together hold clearly more of train than those that a random
    sample would miss.
    """
    spread = np.sqrt(shares**2 @ (missed * (1 - missed)))
    return bool(shares[absent].sum() > shares @ missed + max(_SMALL_SHARE, 5 * spread))


def _classes(task: Task, labels: np.ndarray) -> tuple[list[str], np.ndarray] | None:
    """The classes' names, and each sample's places among those, (samples, k). Each of several
    labels has two, as has a regression with a threshold.
    """
    if task.has_classes:
        return [f"the class {name}" for name in task.names], labels[:, None]
    if task.takes_logits:
        names = [f"{name} = {side}" for name in task.names for side in (0, 1)]
        return names, labels + 2 * np.arange(labels.shape[1])
    if task.threshold is None:
        return None
    names = [f"a target {side} {task.threshold:g}" for side in ("of at most", "above")]
    return names, (labels > task.threshold).astype(int)
