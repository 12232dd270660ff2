"""What changes in a model's probabilities, beside its decisions."""

from typing import Any

import numpy as np

from rayx.analysis.bounds.auc import AUC
from rayx.analysis.performance import calibration
from rayx.analysis.proportions import widening
from rayx.core.outcomes import Outcomes
from rayx.core.task import Task

SCORES = {
    "auc": "AUC",
    "loss": "log loss",
    "calibration_error": "calibration error",
    "mean_score": "mean score",
}
"""Keys of `performance`, and their names in a table."""


def score_changes(
    task: Task, first: np.ndarray, second: np.ndarray, outcomes: Outcomes
) -> dict[str, Any]:
    """How the `SCORES` of a second model's (samples, 2) log-probabilities differ from a first's,
    with paired 95% intervals. The calibration error is no mean over samples, and has none.
    """
    terms = {
        "auc": lambda outputs: AUC(task, 0).terms(outputs, outcomes),
        "loss": lambda outputs: -task.log_likelihood(outputs, outcomes.labels),
        "mean_score": lambda outputs: np.exp(outputs[:, 1]),
    }
    found: dict[str, Any] = {}
    for name, of in terms.items():
        each = of(second.astype(float)) - of(first.astype(float))
        change, reach = float(outcomes.mean(each)), 1.96 * outcomes.error(each) * widening(outcomes)
        found[name] = {"change": change, "interval": [change - reach, change + reach]}
    before, after = (calibration(outputs, outcomes)["error"] for outputs in (first, second))
    return found | {"calibration_error": {"change": after - before, "interval": None}}
