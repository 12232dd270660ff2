"""How the guarantees fared on new samples that have labels."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.guarantees import coverage_by_class, share_of
from rayx.core.outcomes import cluster_shares
from rayx.core.task import Task
from rayx.trials.scores import Scored


class Observed:
    """Each group of --split-by counts once, as in the promises, if every sample has one."""

    def __init__(self, task: Task) -> None:
        self._task, self._samples = task, 0
        self._parts: dict[str, list[np.ndarray]] = defaultdict(list)

    def add(
        self,
        scored: Scored,
        said: dict[str, np.ndarray],
        known: np.ndarray,
        targets: np.ndarray,
        groups: np.ndarray | None,
    ) -> None:
        """`known` marks the samples of a batch that have labels, and `targets` are theirs."""
        said = {name: values[known] for name, values in said.items()}
        found = {} if groups is None else {"groups": groups[known]}
        if "review" in said:
            found["wrong"] = self._task.changed(scored.predicted[known], targets)
            found["answered"] = ~said["review"]
        if "set" in said:
            applies = ~np.isnan(self._task.nonconformity(scored.mean[known], targets))
            rows, found["classes"] = np.nonzero(applies)
            found |= {"rows": rows + self._samples, "held": said["set"][applies]}
            found["covered"] = (said["set"] | ~applies).all(1)
        elif "lower" in said:
            found["covered"] = ((said["lower"] <= targets) & (targets <= said["upper"])).all(1)
        for name, values in found.items():
            self._parts[name].append(values)
        self._samples += len(targets)

    def _all(self, name: str) -> np.ndarray:
        return np.concatenate(self._parts[name] or [np.empty(0, bool)])

    @property
    def _clusters(self) -> np.ndarray | None:
        groups = self._all("groups")
        return pd.factorize(groups)[0] if 0 < len(groups) == self._samples else None

    @property
    def coverage(self) -> float | None:
        return share_of(self._all("covered"), self._clusters)

    def by_class(self, count: int) -> list[dict[str, Any]]:
        clusters = None if (own := self._clusters) is None else own[self._all("rows")]
        each = coverage_by_class(self._all("classes"), self._all("held"), count, clusters)
        return [{"samples": own.samples, "observed": own.share} for own in each]

    @property
    def error(self) -> float | None:
        """Among the samples that are not for review."""
        if not (answered := self._all("answered")).any():
            return None
        weights = None if (own := self._clusters) is None else cluster_shares(own)[answered]
        return float(np.average(self._all("wrong")[answered], weights=weights))
