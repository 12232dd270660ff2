"""The cases that a command is asked about: reading them, and listing them in a run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import torch

from rayx.core.errors import InputError, blaming, listing
from rayx.core.feedback import notice
from rayx.data import Split
from rayx.data.columns import input_columns
from rayx.data.libraries import is_split_tables
from rayx.data.own_cells import UNTYPED
from rayx.data.schema import ReadContext, for_new_samples
from rayx.data.sources import new_samples
from rayx.data.split import join_inputs, join_tokens, parts_of
from rayx.models.own_outputs import own_raw
from rayx.models.predictor import Predictor
from rayx.models.reference import Reference, input_shape
from rayx.runs.cases import IN_PYTHON, TEST_SPLIT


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


def raw_outputs(predictor: Predictor, cases: Split) -> torch.Tensor:
    """The model's own, (cases, width)."""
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


def case_table(cases: Split, ids: Sequence[str], origin: Any) -> pd.DataFrame:
    """For a `CaseList`. `origin` is what `where_from` gives, or None for the test split."""
    source = origin if isinstance(origin, str) else IN_PYTHON if origin else TEST_SPLIT
    table = pd.DataFrame({"id": ids, "row": cases.rows, "source": source})
    table["label"] = list(cases.labels.reshape(len(cases), -1).astype(float))
    return table if cases.clusters is None else table.assign(cluster=cases.clusters)
