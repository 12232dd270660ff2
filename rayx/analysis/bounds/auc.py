"""The bound on the area under the ROC curve."""

import numpy as np

from rayx.core.bound import Bound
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
        if outputs.shape[-1] == 2:
            scores, positive = outputs[..., 1] - outputs[..., 0], targets == 1
        else:
            scores, positive = outputs, targets[:, None] == np.arange(outputs.shape[1])
        columns = (each.reshape(len(targets), -1).T for each in (scores, positive))
        terms = [_terms(*pair) for pair in zip(*columns, strict=True) if 0 < pair[1].mean() < 1]
        return np.mean(terms, 0) if terms else np.full(len(targets), 0.5)


def _terms(scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """Values whose mean is the AUC, and whose spread gives its error as DeLong et al. (1988) do."""
    beaten = np.empty(len(scores))
    for own, sign in ((positive, 1), (~positive, -1)):
        others, mine = np.sort(sign * scores[~own]), sign * scores[own]
        below = others.searchsorted(mine, "left") + others.searchsorted(mine, "right")
        beaten[own] = below / 2 / len(others)
    area = beaten[positive].mean()
    return area + (beaten - area) / np.where(positive, positive.mean(), 1 - positive.mean())
