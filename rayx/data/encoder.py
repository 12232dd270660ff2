"""A table for a model that brings its own preprocessing, such as a fitted Pipeline."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix, issparse

from rayx.core.errors import InputError, listing, plural
from rayx.core.feedback import notice
from rayx.data import column_order, sparse
from rayx.data.arrays import SPLIT_WORDS
from rayx.data.column_types import private_type_of, type_of
from rayx.data.made_up import made_up, probe_of
from rayx.data.own_cells import own_cells
from rayx.data.schema import Encoder, ReadContext
from rayx.tables.groups import OF_ARRAYS
from rayx.tables.names import find_column

LABEL, SPLIT = "(label)", "(split)"
"""Set in the `attrs` of a table that was made from arrays, whose order is the user's own."""
_CHECKED_ROWS, _TRIED_ROWS, _MOST_TRIED = 2048, 512, 200


def choose_columns_for(
    context: ReadContext,
    table: pd.DataFrame,
    offered: Sequence[str],
    truth: pd.DataFrame,
    file: str,
) -> dict[str, Any]:
    """The schema's part. The `offered` columns have no other part, such as that of the label.
    `truth` has the training rows' labels as numbers, with their positions for an index.
    """
    encoder = context.encoder
    assert encoder
    columns = encoder.columns or _unnamed_columns(context, table[list(offered)], file)
    if list(offered) == [sparse.COLUMN]:
        columns = [sparse.COLUMN]
    schema: dict[str, Any] = {"columns": list(columns), "categories": {}, "offsets": {}}
    cells = own_cells(table, schema, encoder, file).cells
    if encoder.width and not (encoder.names or table.attrs.get(OF_ARRAYS)) and len(columns) > 1:
        cells = cells[list(_order_of(cells, truth, encoder))]
    known, private = encoder.categories(list(cells)), context.private
    types = {
        str(name): private_type_of(own, by_position=name not in known) if private else type_of(own)
        for name, own in cells.items()
    }
    saved: dict[str, Any] = {"types": types, **encoder.saved_form()}
    saved["rows"] = made_up(cells, known, private=private)
    if context.settings.model_dump().get("threshold") is None:
        encoder.check_rule(cells.iloc[:: 1 + len(cells) // _CHECKED_ROWS])
    probe = None if encoder.tokens else probe_of(encoder, saved)
    about = {"probe": probe, "suffix": (*encoder.suffixes, ".pt2")[0]}
    schema |= {"columns": list(cells), "estimator": saved | about}
    return schema | ({"id_column": columns[0]} if encoder.tokens else {})


def _unnamed_columns(context: ReadContext, inputs: pd.DataFrame, file: str) -> list[str]:
    """For a model that was fitted on an array, or on a list of texts."""
    encoder = context.encoder
    assert encoder
    columns = list(inputs)
    if encoder.takes_text:
        texts = [name for name in columns if type_of(inputs[name]).get("text")]
        texts = [
            find_column(n, columns, "--text column", file) for n in context.settings.text or texts
        ]
        if len(texts) != 1:
            raise InputError(
                f"The model takes one column of text. Name it with --text: {file} has "
                f"{listing(texts or columns, 30)}."
            )
        return texts
    if encoder.width is None:
        return _needed_columns(inputs, encoder, file)
    if encoder.width != len(columns):
        columns = [name for name in columns if name not in context.withheld]
    if encoder.width != len(columns) and columns != [sparse.COLUMN]:
        raise InputError(
            f"The model takes {plural(encoder.width, 'column')} and knows no names for them, but "
            f"the table has {inputs.shape[1]}: {listing(inputs, 30)}. Leave the others out with "
            "--drop, or fit the model on a DataFrame."
        )
    return columns


def _needed_columns(inputs: pd.DataFrame, encoder: Encoder, file: str) -> list[str]:
    """For a model whose first step says nothing of its columns: those that it cannot do without."""
    rows = inputs.iloc[:: 1 + len(inputs) // _TRIED_ROWS]

    def made_of(columns: list[str]) -> Any:
        try:
            return np.asarray(own_cells(rows, {"columns": columns}, encoder, file).inputs)
        except InputError:
            return None

    columns, later = list(inputs), [name for name in encoder.later_names if name in inputs]
    if (whole := made_of(columns)) is None:
        return later if later and made_of(later) is not None else columns
    for name in list(columns) if len(columns) <= _MOST_TRIED else ():
        fewer = [other for other in columns if other != name]
        columns = fewer if fewer and np.array_equal(made_of(fewer), whole) else columns
    return columns


def _order_of(cells: pd.DataFrame, truth: pd.DataFrame, encoder: Encoder) -> Sequence[str]:
    order = columns = tuple(cells)
    if len(columns) <= column_order.MOST_COLUMNS and len(truth) and encoder.task:
        truth = truth.sample(min(len(truth), column_order.ROWS), random_state=0)
        rows, values = cells.iloc[truth.index], truth.to_numpy()
        if encoder.task == "classification":
            values = values == np.arange(len(encoder.classes or ()))
        order = column_order.best_order(
            columns, lambda own: encoder.outputs(rows[list(own)]), values
        )
    why = "the table's order" if order == columns else "the only order that fits the labels"
    notice(f"The model knows no names for its columns. It gets {listing(order, 32)}: {why}.")
    return order


def as_table(source: Any, context: ReadContext) -> tuple[pd.DataFrame, dict[str, str]]:
    """X, (X, y) or a dict of those by split as one table, and the options that read it."""
    if isinstance(source, Mapping):
        if odd := [name for name in source if str(name).lower() not in SPLIT_WORDS]:
            raise InputError(f"The data has {listing(odd)}, where train, val and test should be.")
        parts = {name: as_table(part, context) for name, part in source.items()}
        frames = [table.assign(**{SPLIT: name}) for name, (table, _) in parts.items()]
        options = next(iter(parts.values()))[1] | {"split_column": SPLIT}
        whole = pd.concat(frames)
        return whole if whole.index.is_unique else whole.reset_index(drop=True), options
    encoder = context.encoder
    assert encoder
    paired = isinstance(source, tuple | list) and len(source) == 2
    paired = paired and np.ndim(source[0]) > (0 if encoder.takes_text else 1)
    table, labels = source if paired else (source, None)
    if not isinstance(table, pd.DataFrame):
        table = _of_array(table, encoder, (context.schema or {}).get("columns"))
        table.attrs[OF_ARRAYS] = True
    if labels is None:
        return table, {}
    if len(labels := np.asarray(labels)) != len(table):
        raise InputError(f"X has {plural(len(table), 'row')}, but y has {len(labels):,}.")
    columns, schema = labels.reshape(len(table), -1).T, context.schema or {}
    names = [LABEL] if len(columns) == 1 else [f"y{at}" for at in range(len(columns))]
    names = schema.get("labels") or ([schema["label"]] if schema else names)
    return table.assign(**dict(zip(names, columns, strict=True))), {"label": ",".join(names)}


def _of_array(x: Any, encoder: Encoder, known: Sequence[str] | None) -> pd.DataFrame:
    """`known` are the columns that a run has for them."""
    if encoder.takes_text:
        return pd.DataFrame({(known or ["text"])[0]: list(x)})
    x = x if issparse(x) else np.asarray(x)
    if x.ndim < 2:
        raise InputError("This model takes a table, or arrays as (X, y) with a row per sample.")
    names = encoder.names or known or [f"x{at}" for at in range(np.prod(x.shape[1:]))]
    stays_sparse = list(known) == [sparse.COLUMN] if known else issparse(x)
    wanted = encoder.width if stays_sparse else len(names)
    if wanted != (width := np.prod(x.shape[1:])):
        raise InputError(f"The model takes {plural(wanted or 0, 'column')}, and X has {width}.")
    if stays_sparse:
        return pd.DataFrame({sparse.COLUMN: sparse.as_cells(csr_matrix(x))})
    values = x.toarray() if issparse(x) else x.reshape(len(x), -1)
    return pd.DataFrame(values, columns=names).infer_objects()
