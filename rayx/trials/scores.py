"""Every score of an ensemble's predictions, from its members' arrays, stored or new."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from rayx.analysis import uncertainty as formulas
from rayx.analysis.blocks import map_blocks
from rayx.analysis.uncertainty import MARGIN
from rayx.core.outcomes import Outcomes
from rayx.core.task import Task
from rayx.runs import Record

HCM, COLUMNS = "hcm", "columns"
_CLEARLY_BETTER = 0.02
_LEAST_GAIN, _BY_CHANCE, _FEWEST_ERRORS = 0.005, 0.005, 5
"""To replace the margin, a score must gain this much AUROC, by more than any of the scores
would so often by chance, on validation data with at least so many errors.
"""


@dataclass(frozen=True)
class Scored:
    """Some samples. The scores are the whole ensemble's, (samples,) each."""

    scores: dict[str, np.ndarray]
    mean: np.ndarray
    predicted: np.ndarray
    variance: np.ndarray | None
    """HCM's σ̂²."""

    def with_columns(self, scores: np.ndarray | None) -> "Scored":
        """With the scores of a table's own cells, if these samples have any."""
        if scores is None or len(scores) != len(self.mean):
            return self
        return replace(self, scores=self.scores | {COLUMNS: scores})

    @classmethod
    def joined(cls, parts: list["Scored"]) -> "Scored":
        names = set.intersection(*(set(part.scores) for part in parts))
        variances = [part.variance for part in parts if part.variance is not None]
        return cls(
            {name: np.concatenate([part.scores[name] for part in parts]) for name in names},
            np.concatenate([part.mean for part in parts]),
            np.concatenate([part.predicted for part in parts]),
            np.concatenate(variances) if variances else None,
        )


def mean_over_members(stack: Any, of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    sums = [of(stack[at : at + 64]).sum(0, dtype=float) for at in range(0, len(stack), 64)]
    return np.sum(sums, 0) / len(stack)


def u_of(hcm: np.ndarray) -> np.ndarray:
    """(..., 2) of R̂ and ‖d̂‖ -> (...)."""
    return formulas.hcm_u(hcm[..., 0], hcm[..., 1])


def score(
    task: Task, arrays: Callable[[str], Any], r: float, weights: np.ndarray, temperature: float = 1
) -> Scored:
    """`arrays(name)` is (members, samples, ...), or empty if the members have no such array.

    u, energy and the scores from features are the members' means. Max-softmax and entropy are those
    of the combined prediction, and disagreement is the mutual information of member and class.
    """
    stack = arrays(task.array)

    def of_block(_: slice, block: np.ndarray) -> tuple[Any, ...]:
        mean = task.tempered(task.combine(block, r, weights), temperature)
        return pd.DataFrame(task.uncertainties(block, mean, weights)), mean

    found, means = zip(*map_blocks(of_block, stack), strict=True)
    own = {name: values.to_numpy() for name, values in pd.concat(found).items()}
    disagreement, hcm, variance = own.pop("disagreement"), arrays(HCM), None
    scores = ({HCM: mean_over_members(hcm, u_of)} if len(hcm) else {}) | own
    scores |= {"disagreement": disagreement} if len(stack) > 1 else {}
    for name in ("energy", *formulas.FROM_FEATURES):
        if len(values := arrays(name)):
            scores[name] = mean_over_members(values, np.asarray)
    if len(hcm):
        width = math.prod(stack.shape[2:])
        variance = mean_over_members(
            hcm, lambda b: formulas.hcm_variance(b[..., 0], b[..., 1], width)
        )
    mean = np.concatenate(means)
    return Scored(scores, mean, task.decide(mean), variance)


def best_for_errors(task: Task, val: Scored, truth: Outcomes, names: list[str]) -> str | None:
    """The margin, unless another score's AUROC on validation data is clearly higher.

    A regression without a threshold has no margin. There it is the score that best follows the
    size of the error, or None if no score varies.
    """
    scores = {name: val.scores[name] for name in names if name != COLUMNS}
    if MARGIN not in scores:
        each = {n: task.tracking(own, lambda: val.mean, truth.labels) for n, own in scores.items()}
        ranks = {name: round(own[task.ranked_by], 5) for name, own in each.items()}
        return max((n for n in ranks if np.isfinite(ranks[n])), key=ranks.__getitem__, default=None)
    wrong = Outcomes(task.changed(val.predicted, truth.labels), None, truth.clusters)
    if (count := min(wrong.labels.sum(), (~wrong.labels).sum())) < _FEWEST_ERRORS:
        return MARGIN
    gains = {name: formulas.auroc_gain(own, scores[MARGIN], wrong) for name, own in scores.items()}
    sigmas = -stdtrit(count - 1, _BY_CHANCE / max(1, len(scores) - 1))
    clear = [n for n, (gain, error) in gains.items() if gain > max(_LEAST_GAIN, sigmas * error)]
    return max(clear, key=gains.__getitem__, default=MARGIN)


def best_for_unfamiliar(
    task: Task, val: Scored, ood: Scored | None, names: list[str], record: Record | None
) -> str | None:
    """By a fixed order, unless the user's own unfamiliar samples clearly favour another score.

    A table is judged by its columns, or not at all: trees give an absurd row ordinary outputs. fDBD
    and KNN lead on OpenOOD's images, but they ignore how large the features are. That is what gives
    away rows of numbers far outside their range.
    """
    if record and record.about.model.takes_table:
        usual = COLUMNS if record.judges_columns else None
    else:
        rows = record and record.about.model.takes_rows
        order = [*["fdbd", "knn"] * (not rows), "mahalanobis", "energy", "disagreement"]
        usual = next((name for name in order if name in names), task.plain_score)
    if ood is None or usual is None or usual not in ood.scores or usual not in names:
        return usual
    areas = {
        name: formulas.ood_auroc(val.scores[name], ood.scores[name])
        for name in names
        if name in ood.scores
    }
    best = max(areas, key=areas.__getitem__)
    return best if areas[best] > areas[usual] + _CLEARLY_BETTER else usual
