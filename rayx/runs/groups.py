"""The protected groups of a run's samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rayx.analysis.fairness import Judged, counted, judged_in
from rayx.core.errors import InputError, listing
from rayx.runs import layout
from rayx.runs.arrays import read_array
from rayx.runs.record import Record
from rayx.runs.writer import RunWriter

MISSING = "(missing)"


@dataclass(frozen=True, eq=False)
class Groups:
    names: list[str]
    positive: int
    """The class that counts as selected."""
    of: dict[str, np.ndarray]
    """By split, each sample's place among the names."""
    labels: dict[str, np.ndarray]

    def truth(self, split: str) -> np.ndarray:
        return self.labels[split] == self.positive

    def counts(self, split: str, *log_probs: np.ndarray) -> np.ndarray:
        """(groups, truth, …), with an axis more for each model."""
        selected = (each.argmax(1) == self.positive for each in log_probs)
        return counted(self.of[split], len(self.names), self.truth(split), *selected)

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
        return {"groups": self.names, "positive": self.positive}

    @classmethod
    def read(cls, record: Record, labels: dict[str, np.ndarray]) -> "Groups":
        """For the splits of `labels`."""
        of = {s: read_array(record.root / layout.groups_file(s)).astype(int) for s in labels}
        return cls(record.about.search["groups"], record.about.search["positive"], of, labels)


def positive_in(classes: Sequence[str], given: str | None) -> int:
    """Which of two classes counts as selected: the one given, or else the second."""
    names = [name.casefold() for name in classes]
    if given is not None and given.strip().casefold() not in names:
        raise InputError(f"--positive is {given!r}, but the classes are {listing(classes)}.")
    return 1 if given is None else names.index(given.strip().casefold())
