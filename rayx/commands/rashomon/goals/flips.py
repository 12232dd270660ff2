"""The goal of the coverage search."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rayx.commands.rashomon.goals.goal import Ascent, Goal
from rayx.core.outcomes import Outcomes
from rayx.core.task import CandidateMetrics

_NEAR_THE_BOUNDARY, _MOST_NEAR = 0.08, 1000


class Flips(Goal):
    """Change decisions, starting with the least confident.

    A config with an `aim` and a `rival` raises that rival's score on one train sample, which flips
    the sample and its like, and leaves the rest alone. One with a `mix` combines such directions
    for the commonest pairs of a decision and its nearest rival.
    """

    metric = "train_disagreement"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        scores, ranked = self.task.options(self.reference, self.reference).sort(
            dim=1, descending=True, stable=True
        )
        self._ranked = ranked.cpu()
        order = (scores[:, 0] - scores[:, 1]).cpu().argsort(stable=True).numpy()
        weightless = Outcomes.of(self.samples).amounts[order] == 0
        self.order = order[weightless.argsort(kind="stable")]
        self._basis: Tensor | None = None

    def score(self, raw: Tensor, measures: CandidateMetrics, config: Mapping[str, Any]) -> float:
        return measures.disagreement

    def reached(self, raw: Tensor) -> np.ndarray:
        taken = self.task.options(raw, self.reference).argmax(1).cpu()
        return (taken != self._ranked[:, 0]).numpy()[self.order]

    def direction(self, config: Mapping[str, Any], ascent: Ascent) -> Tensor:
        if "aim" in config:
            rows = self.order[[config["aim"]]]
            return self._raising(
                rows, self._ranked[rows][:, [1 + config["rival"] % self.task.rivals, 0]], ascent
            )
        if self._basis is None:
            self._basis = torch.stack(
                [self._raising(*group, ascent) for group in self._groups(len(config["mix"]))]
            )
        return torch.tensor(config["mix"]) @ self._basis

    def _raising(self, rows: np.ndarray, pairs: Tensor, ascent: Ascent) -> Tensor:
        """The direction that raises each row's first option of its pair against its second."""

        def lead(raw: Tensor, places: np.ndarray) -> Tensor:
            scores = self.task.options(raw, self.reference[rows[places]])
            return -scores.gather(1, pairs[places].to(raw.device)).diff()

        return ascent.towards(rows, lead)

    def _groups(self, count: int) -> list[tuple[np.ndarray, Tensor]]:
        rows = self.order[: int(np.clip(_NEAR_THE_BOUNDARY * len(self.order), count, _MOST_NEAR))]
        pairs = self._ranked[rows, :2].sort(1).values
        _, kind, counts = np.unique(pairs.numpy(), axis=0, return_inverse=True, return_counts=True)
        groups = [
            np.flatnonzero(kind.ravel() == at) for at in np.argsort(-counts, kind="stable")[:count]
        ]
        while len(groups) < count:  # With few pairs, the largest groups are split.
            groups.sort(key=len)
            largest = groups.pop()
            groups += [largest[::2], largest[1::2] if len(largest) > 1 else largest]
        return [(rows[group], pairs[group]) for group in groups]
