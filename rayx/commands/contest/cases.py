"""The cases of a contest: which of them are left to solve."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rayx.commands.contest.plan import BatchConfig
from rayx.core.errors import InputError
from rayx.data import Split
from rayx.data.split import parts_of
from rayx.data.thumbnails import thumbnails
from rayx.jobs.cases import case_table, raw_outputs
from rayx.models.predictor import Predictor
from rayx.runs import Record, RunWriter
from rayx.runs.cases import CaseList, case_lists

_BLOCK = 1024
"""A witness is tried on a block of this many cases, its own among them. Trying it on all would make
the work grow with the square of their number. A run's files call a block a `sheet`.
"""


class CaseQueue:
    """The cases that were offered, beside those that a run has already.

    Each distinct input is one trial, however many cases share it. Trials are solved in order, in
    blocks, so those that are left are always the last.
    """

    def __init__(
        self,
        offered: Split,
        origin: Any,
        predictor: Predictor,
        earlier: Record | None,
        *,
        samples: bool,
    ) -> None:
        """`origin` is what `where_from` gives for the cases, and None for the test split. Without
        `samples`, a case is known only by its place among those offered.
        """
        keys = [
            hashlib.sha256(b"".join(part.tobytes() for part in row)).hexdigest()[:32]
            for row in zip(*parts_of(offered.inputs), strict=True)
        ]
        lists = case_lists(earlier) if earlier else []
        listed = [row for each in lists for row in each.table.itertuples()]
        trials = {row.key: row.trial for row in listed}
        self._blocks = [block for _, block in sorted({(r.trial, r.sheet) for r in listed})]
        first, self.done = len(trials), len(earlier.trials) if earlier else 0
        for key in keys:
            trials.setdefault(key, len(trials))
        self._blocks += [first + n // _BLOCK * _BLOCK for n in range(len(trials) - first)]
        self.left = len(trials) - self.done
        self._start = self._blocks[self.done] if self.left else self.done
        places = {key: at for at, key in enumerate(keys)}
        if not all(key in places for key in list(trials)[self._start :]):
            raise InputError(
                f"The run was stopped among other cases ({listed[-1].source}). Finish those first: "
                "`rayx resume` without --limit, and with --cases only if they have moved."
            )
        raw = raw_outputs(predictor, offered)
        open_ = np.array([places[key] for key in list(trials)[self._start :]], int)
        self.cases, self.raw = offered.take(open_), raw[open_].numpy()
        """The inputs of the blocks that have work left, and the model's raw outputs on those."""
        ids = offered.ids
        if not samples:  # A case that the run has already keeps its name.
            names = {(row.row, row.key): row.id for row in listed}
            unnamed = replace(offered, names=None).ids
            ids = list(map(names.get, zip(offered.rows, keys, strict=True), unnamed))
        table = case_table(offered, ids, origin).assign(key=keys, trial=list(map(trials.get, keys)))
        table["sheet"] = np.take(self._blocks, table["trial"])
        self.offered = list(zip(table["id"], table["key"], strict=True))
        known = {(row.id, row.key) for row in listed}
        new = np.array([pair not in known for pair in self.offered])
        outputs = predictor.task.outputs(raw)[new]
        self.new = CaseList(len(lists) + 1, table[new].copy(), outputs) if new.any() else None
        self.new_cases = offered.take(new)
        self._shown = self.new_cases if samples else None

    def write(self, writer: RunWriter, schema: Mapping[str, Any] | None) -> None:
        if self.new:
            shown = (thumbnails(self._shown), self._shown.cells, schema) if self._shown else (None,)
            self.new.write(writer, *shown)

    def batches(self, size: int, keep: int) -> Iterator[BatchConfig]:
        """The work that is left. The first `keep` trials of a run keep their whole outputs."""
        starts = sorted(set(self._blocks[self.done :]))
        for start, stop in zip(starts, [*starts[1:], len(self._blocks)], strict=False):
            for first in range(max(start, self.done), stop, size):
                yield {
                    "first": first,
                    "rows": [first - self._start, min(first + size, stop) - self._start],
                    "block": [start - self._start, stop - self._start],
                    "whole": first < keep,
                }
