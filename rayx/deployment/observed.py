"""How the guarantees fared on new samples that have labels."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.guarantees import coverage_by_class, share_of
from rayx.core.outcomes import cluster_shares
from rayx.core.task import Task
from rayx.trials.scores import Scored


class Observed:
    """Each group of --split-by counts once, as in the promises, if every sample has one. Only then
    is anything kept of each sample.
    """

    def __init__(self) -> None:
        self._samples, self._counts = 0, Counter[Any]()
        self._parts: list[dict[str, np.ndarray]] = []

    def add(
        self,
        task: Task,
        scored: Scored,
        said: dict[str, np.ndarray],
        known: np.ndarray,
        targets: np.ndarray,
        groups: np.ndarray | None,
    ) -> None:
        """`known` marks the samples of a batch that have labels, and `targets` are theirs."""
        said, found = {name: values[known] for name, values in said.items()}, dict[str, Any]()
        if "review" in said:
            found["answered"] = ~said["review"]
            found["wrong"] = task.changed(scored.predicted[known], targets) & found["answered"]
        if "set" in said:
            applies = ~np.isnan(task.nonconformity(scored.mean[known], targets))
            rows, classes = np.nonzero(applies)
            found |= {"covered": (said["set"] | ~applies).all(1), "held": said["set"][applies]}
            for name, own in (("samples", classes), ("held", classes[found["held"]])):
                self._counts.update({(name, at): int(n) for at, n in enumerate(np.bincount(own))})
            found |= {"classes": classes, "of_class": rows}
        elif "lower" in said:
            found["covered"] = ((said["lower"] <= targets) & (targets <= said["upper"])).all(1)
        self._counts.update({name: int(own.sum()) for name, own in found.items()})
        self._samples += len(targets)
        if groups is not None:
            own = groups[known]
            self._parts.append(found | {"groups": own, "of_class": own[found.get("of_class", [])]})

    def merge(self, other: "Observed") -> None:
        self._samples += other._samples
        self._counts.update(other._counts)
        self._parts += other._parts

    def _all(self, name: str) -> np.ndarray:
        return np.concatenate([own[name] for own in self._parts])

    @property
    def _are_grouped(self) -> bool:
        return 0 < self._samples == sum(len(own["groups"]) for own in self._parts)

    def _clusters(self, name: str = "groups") -> np.ndarray:
        return pd.factorize(self._all(name))[0]

    @property
    def coverage(self) -> float | None:
        if self._are_grouped:
            return share_of(self._all("covered"), self._clusters())
        return _share(self._counts["covered"], self._samples)

    def by_class(self, count: int) -> list[dict[str, Any]]:
        samples = [self._counts["samples", at] for at in range(count)]
        shares = [_share(self._counts["held", at], own) for at, own in enumerate(samples)]
        if self._are_grouped:
            given = self._all("classes"), self._all("held"), count, self._clusters("of_class")
            shares = [own.share for own in coverage_by_class(*given)]
        return [{"samples": n, "observed": own} for n, own in zip(samples, shares, strict=True)]

    @property
    def error(self) -> float | None:
        """Among the samples that are not for review."""
        if not (self._are_grouped and self._counts["answered"]):
            return _share(self._counts["wrong"], self._counts["answered"])
        answered = self._all("answered")
        weights = cluster_shares(self._clusters())[answered]
        return float(np.average(self._all("wrong")[answered], weights=weights))


def _share(count: int, of: int) -> float | None:
    return count / of if of else None
