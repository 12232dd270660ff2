"""The bound on the area under the ROC curve."""

import numpy as np

from rayx.analysis.quality import share_below
from rayx.core.bound import Bound
from rayx.core.outcomes import Outcomes
from rayx.core.task import Task


class AUC(Bound):
    """At most `allowance` below the reference's. For more than two classes it is the mean of each
    class against the rest, and for several labels their mean.
    """

    name, higher_is_better = "auc", True

    @classmethod
    def obstacle(cls, task: Task) -> str | None:
        return None if task.array == "log_probs" else f"{task.name} has no AUC"

    @classmethod
    def is_shown(cls, task: Task) -> bool:
        return not cls.obstacle(task) and task.has_cut_off

    def each(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self.terms(outputs, Outcomes(targets))

    def terms(self, outputs: np.ndarray, outcomes: Outcomes) -> np.ndarray:
        targets, shares = outcomes.labels, outcomes.shares
        if outputs.shape[-1] == 2:
            scores, positive = outputs[..., 1] - outputs[..., 0], targets == 1
        else:
            scores, positive = outputs, targets[:, None] == np.arange(outputs.shape[1])
        columns = (each.reshape(len(targets), -1).T for each in (scores, positive))
        terms = [
            _terms(own, true, outcomes)
            for own, true in zip(*columns, strict=True)
            if shares[true].any() and shares[~true].any()
        ]
        return np.mean(terms, 0) if terms else np.full(len(targets), 0.5)


def _terms(scores: np.ndarray, positive: np.ndarray, outcomes: Outcomes) -> np.ndarray:
    """Values whose mean is the AUC, and whose spread gives its error as DeLong et al. (1988) do."""
    beaten = np.empty(len(scores))
    for own, sign in ((positive, 1), (~positive, -1)):
        others = outcomes.take(~own).weights
        beaten[own] = share_below(sign * scores[own], sign * scores[~own], others)
    area, share = outcomes.take(positive).mean(beaten[positive]), outcomes.mean(positive)
    return area + (beaten - area) / np.where(positive, share, 1 - share)
