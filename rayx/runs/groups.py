"""The protected groups of a run's samples."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rayx.analysis.fairness import Counts, Judged, counted, judged_in
from rayx.core.outcomes import Outcomes
from rayx.core.rule import DecisionRule
from rayx.runs import layout
from rayx.runs.arrays import read_array
from rayx.runs.record import Record
from rayx.runs.writer import RunWriter
from rayx.tables.groups import MISSING


@dataclass(frozen=True, eq=False)
class Groups:
    names: list[str]
    rule: DecisionRule
    """Whom a model selects."""
    of: dict[str, np.ndarray]
    """By split, each sample's place among the names."""
    outcomes: dict[str, Outcomes]

    def truth(self, split: str) -> np.ndarray:
        return self.outcomes[split].labels == self.rule.positive

    def counts(self, split: str, *log_probs: np.ndarray) -> Counts:
        """(groups, truth, …), with an axis more for each model."""
        flags = self.truth(split), *map(self.rule.selected, log_probs)
        own = self.outcomes[split]
        return counted(
            self.of[split], len(self.names), *flags, weights=own.weights, clusters=own.clusters
        )

    @cached_property
    def judged(self) -> Judged:
        """The same on val and test. People whose group is not known are no group."""
        known = np.array([MISSING not in name for name in self.names])
        enough = judged_in(*(self.counts(split) for split in self.of if split != "train"))
        return {rate: own & known for rate, own in enough.items()}

    def write(self, writer: RunWriter) -> dict[str, Any]:
        """Returns its entries for the manifest's `search`."""
        for split, own in self.of.items():
            writer.add_array(layout.groups_file(split), own.astype(np.int16))
        return {"groups": self.names}

    @classmethod
    def read(cls, record: Record, outcomes: dict[str, Outcomes]) -> "Groups":
        """For the splits of `outcomes`."""
        of = {s: read_array(record.root / layout.groups_file(s)).astype(int) for s in outcomes}
        return cls(record.about.search["groups"], record.task.rule, of, outcomes)
