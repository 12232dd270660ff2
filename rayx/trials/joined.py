"""The outputs of the trials of one log or several, side by side."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rayx.analysis.tasks import Regression
from rayx.core.errors import InputError
from rayx.core.feedback import notice
from rayx.runs.arrays import HeldArray, Stack
from rayx.trials.log import Predictions, TrialLog


def _prefix(log: TrialLog, logs: Sequence[TrialLog]) -> str | None:
    return f"{log.name}/" if len(logs) > 1 else None


def member_name(log: TrialLog, logs: Sequence[TrialLog], trial: Any) -> Any:
    """What a joined stack calls a trial."""
    return f"{prefix}{trial}" if (prefix := _prefix(log, logs)) else trial


def _sound(log: TrialLog) -> list[object]:
    return list(log.table["trial"][log.table["status"] != "failed"])


def joined_predictions(logs: Sequence[TrialLog]) -> dict[str, Predictions]:
    """By split, the outputs of the listed trials that did not fail and logged every split."""
    each = [(log, logged) for log in logs if (logged := log.predictions() or _separate_arrays(log))]
    splits = [split for split in ("val", "test") if any(split in logged for _, logged in each)]
    joined: dict[str, Predictions] = {}
    for log, logged in each:
        if not all(split in logged and logged[split].fits(joined.get(split)) for split in splits):
            notice(
                f"{log.name} has predictions for other samples, and is left out of the ensemble."
            )
            continue
        complete = set.intersection(*(set(logged[split].stack.ids) for split in splits))
        trials = [trial for trial in _sound(log) if trial in complete]
        for split in splits:
            first = joined.get(split) or replace(logged[split], stack=Stack([], []))
            stack = first.stack + logged[split].stack.of(trials, _prefix(log, logs))
            joined[split] = replace(first, stack=stack)
    return joined if joined and len(joined[splits[0]].stack) else {}


def joined_arrays(logs: Sequence[TrialLog], name: str) -> Stack:
    """The array `name` of every sound trial that has one in the shape of the first."""
    joined = Stack([], [])
    for log in logs:
        stack = log.arrays(name).of(_sound(log), _prefix(log, logs))
        if not len(joined) or stack.shape[1:] == joined.shape[1:]:
            joined += stack
    return joined


def _separate_arrays(log: TrialLog) -> dict[str, Predictions]:
    """Only for older logs, whose regression trials have `prediction`, `sigma` and `targets`."""
    found = {}
    for split in ("val", "test"):
        if not len(targets := log.arrays(f"{split}_targets").of(_sound(log))):
            continue
        if (targets[:] != targets[0]).any():
            raise InputError(f"The trials logged other {split} targets. Choose some with --where.")
        mean = log.arrays(f"{split}_prediction").of(targets.ids)[:]
        sigma = log.arrays(f"{split}_sigma").of(targets.ids)[:]
        held = HeldArray(np.stack([mean, np.maximum(sigma, 1e-12)], -1))
        stack = Stack(targets.ids, [(held, row) for row in range(len(targets))])
        task = Regression(Regression.numbered(mean.shape[2]))
        found[split] = Predictions(stack, targets[0].astype(float), task)
    return found
