"""The cases of a contest: reading them, and which of them are left to solve."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import torch

from rayx.commands.contest.plan import BatchConfig
from rayx.core.errors import InputError, blaming, listing
from rayx.core.feedback import notice
from rayx.data import Split
from rayx.data.columns import input_columns
from rayx.data.libraries import is_split_tables
from rayx.data.own_cells import UNTYPED
from rayx.data.schema import ReadContext, for_new_samples
from rayx.data.sources import new_samples
from rayx.data.split import join_inputs, join_tokens, parts_of
from rayx.data.thumbnails import thumbnails
from rayx.models.own_outputs import own_raw
from rayx.models.predictor import Predictor
from rayx.models.reference import Reference, input_shape
from rayx.runs import Record, RunWriter
from rayx.runs.cases import IN_PYTHON, TEST_SPLIT, CaseList, case_lists

_BLOCK = 1024
"""A witness is tried on a block of this many cases, its own among them. Trying it on all would make
the work grow with the square of their number. A run's files call a block a `sheet`.
"""


def read_cases(source: Any, reference: Reference, limit: int | None) -> Split:
    """The first `limit` cases of `source`, or else of the test split."""
    splits, task = reference.splits, reference.predictor.task
    if source is None:
        return splits.test.take(slice(limit))
    shape = input_shape(splits.train, reference.preprocess)
    schema = for_new_samples(splits.schema, shape, task.names if task.has_classes else ())
    encoder = reference.architecture.encoder
    if table := bool(schema and schema["kind"] == "table"):
        schema = {key: own for key, own in (schema or {}).items() if key != "split_column"}
        source = _as_table(source)
    arity = len(parts_of(splits.train.inputs))
    context = ReadContext(schema=schema, task=task, arity=arity, names_spare=True, encoder=encoder)
    parts = []
    for part in new_samples(source, context, min(limit or 4096, 4096)):
        parts.append(part)
        if limit and sum(map(len, parts)) >= limit:
            break
    join = join_tokens if reference.preprocess.tokens else join_inputs
    joined: Any = {
        key: np.concatenate([part.by_sample[key] for part in parts]) for key in parts[0].by_sample
    }
    joined["names"] = np.array([name for part in parts for name in part.ids], object)
    cases = replace(
        parts[0],
        inputs=join([part.inputs for part in parts]),
        table=pd.concat([part.cells for part in parts]) if table else None,
        **joined,
    ).take(slice(limit))
    with blaming(f"A case has shape {cases.sample_shape}, and the model takes {shape}"):
        if not table and input_shape(cases, reference.preprocess) != shape:
            raise ValueError("the first axis counts the cases, even if there is only one")
    if table and schema and not encoder:
        gaps = np.isnan(cases.inputs).any(0) & ~np.isnan(splits.train.inputs).any(0)
        if names := list(compress(schema["columns"], gaps)):
            notice(f"{listing(names)}: a case's empty cell counts as the mean of the train data.")
    return cases


def with_cells(
    answers: list[dict[str, Any]], cases: Split, reference: Reference
) -> list[dict[str, Any]]:
    """The answers, each with its `case`: the cells of the user's table in the model's columns."""
    if not (answers and cases.table is not None and (schema := reference.splits.schema)):
        return answers
    cells = cases.cells[input_columns(cases.table, schema, "The cases")].astype(object)
    rows = cells.where(cells.notna(), None).to_dict("records")
    shown = [{name: _plain(value) for name, value in row.items()} for row in rows]
    return [answer | {"case": row} for answer, row in zip(answers, shown, strict=True)]


def _plain(value: Any) -> Any:
    return value if isinstance(value, int | float | None) else str(value)


def _as_table(source: Any) -> Any:
    """One case may be a dict or a pandas row, and several a list of those."""
    if is_split_tables(source):
        return source
    texts = isinstance(source, list) and all(isinstance(each, str) for each in source)
    if isinstance(source, Mapping | pd.Series | list) and not texts:
        columns = isinstance(source, Mapping) and all(map(np.ndim, source.values()))
        rows = source if columns or isinstance(source, list) else [source]
        source = pd.DataFrame(rows).infer_objects()
        source.attrs[UNTYPED] = True
    return source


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
        source = origin if isinstance(origin, str) else IN_PYTHON if origin else TEST_SPLIT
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
        raw = _raw_outputs(predictor, offered)
        open_ = np.array([places[key] for key in list(trials)[self._start :]], int)
        self.cases, self.raw = offered.take(open_), raw[open_].numpy()
        """The inputs of the blocks that have work left, and the model's raw outputs on those."""
        ids = offered.ids
        if not samples:  # A case that the run has already keeps its name.
            names = {(row.row, row.key): row.id for row in listed}
            unnamed = replace(offered, names=None).ids
            ids = list(map(names.get, zip(offered.rows, keys, strict=True), unnamed))
        table = pd.DataFrame({"id": ids, "row": offered.rows, "key": keys})
        table["label"] = list(offered.labels.reshape(len(offered), -1).astype(float))
        table["trial"] = [trials[key] for key in keys]
        table = table.assign(sheet=np.take(self._blocks, table["trial"]), source=source)
        table = table if offered.clusters is None else table.assign(cluster=offered.clusters)
        self.offered = list(zip(table["id"], table["key"], strict=True))
        known = {(row.id, row.key) for row in listed}
        new = np.array([pair not in known for pair in self.offered])
        outputs = predictor.task.outputs(raw)[new]
        self.new = CaseList(len(lists) + 1, table[new], outputs) if new.any() else None
        self._shown = offered.take(new) if samples else None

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


def _raw_outputs(predictor: Predictor, cases: Split) -> torch.Tensor:
    if (own := own_raw(cases, predictor.task)) is not None:
        return own
    with blaming("The model fails on the cases", "Check that it knows such values."):
        raw = predictor.run(predictor.scorer, cases.inputs, 128)[:, : predictor.task.width].cpu()
    if not (finite := raw.isfinite().all(1)).all():
        raise InputError(
            f"The model gives NaN for case {cases.ids[int(finite.int().argmin())]}. Check the "
            "scale of its inputs."
        )
    return raw
