"""How much ambiguity needs no other model at all, but only another cut-off."""

from collections.abc import Sequence

import numpy as np

from rayx.analysis.bounds import share_used
from rayx.core.bound import Bound
from rayx.core.outcomes import Truth

_FURTHEST, _HALVINGS, _MOST_COLUMNS = 32.0, 14, 32


def cut_off_ambiguity(
    bounds: Sequence[Bound],
    val: np.ndarray,
    truth: Truth,
    outputs: np.ndarray,
    weights: np.ndarray | None = None,
) -> float | None:
    """The share of `outputs` whose decision changes when one score is raised or lowered for all
    samples alike, as far as the bounds allow on `val`. None if the task has no cut-off. `weights`
    are those of the samples of `outputs`.
    """
    task = bounds[0].task
    columns = task.selected(val).shape[1] if task.has_cut_off and len(outputs) else 0
    if not 0 < columns <= _MOST_COLUMNS:
        return None
    changed = np.zeros(len(outputs), bool)
    for direction in (*np.eye(columns), *-np.eye(columns)):
        allowed = 0.0
        for step in _FURTHEST / 2 ** np.arange(1, _HALVINGS + 1):
            if share_used(bounds, task.shifted(val, (allowed + step) * direction), val, truth) <= 1:
                allowed += step
        shifted = task.shifted(outputs, allowed * direction)
        changed |= task.changed(task.decide(shifted), task.decide(outputs))
    return float(np.average(changed, weights=weights))
