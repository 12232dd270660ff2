"""The trials of a Tune folder as they stood at their best checkpoints."""

from dataclasses import replace
from typing import Any

import pandas as pd

from rayx.core.errors import InputError, plural
from rayx.core.feedback import notice
from rayx.trials.log import TrialLog

CHECKPOINT = "checkpoint_dir_name"


def at_best_checkpoints(log: TrialLog, metric: str, mode: str) -> TrialLog:
    """Each trial's row is that of the best report whose checkpoint is still there, which the column
    `CHECKPOINT` names. Trials without one are left out.
    """
    metric, rows, lost = log.column(metric, "metric"), [], 0
    for row in log.table.to_dict("records"):
        trial = log.tune_trials[row["trial"]]
        there = set(trial.folder.entries()[0])
        saved = [own if own.get(CHECKPOINT) in there else {} for own in trial.reports]
        if count := replace(trial, reports=saved).best_report(metric, mode):
            values = (trial.row(at)[metric] for at in (count, trial.best_report(metric, mode)))
            lost += len(set(values)) > 1
            rows.append(row | _results(trial.row(count)))
    if not rows:
        raise InputError(
            f"--scope best needs Tune checkpoints, and no trial of {log.name} has one that was "
            f"reported with {metric}. rayx.log_weights keeps only the last weights."
        )
    if lost:
        notice(
            f"{plural(lost, 'trial has', 'trials have')} no checkpoint of the best report, so the "
            "best of those that were kept counts."
        )
    return replace(log, table=pd.DataFrame(rows))


def _results(row: dict[str, Any]) -> dict[str, Any]:
    """Without what says how far the whole trial went."""
    return {
        k: v for k, v in row.items() if k not in ("trial", "status", "done", "training_iteration")
    }
