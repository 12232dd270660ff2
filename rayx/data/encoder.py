"""A table for a model that brings its own preprocessing, such as a fitted Pipeline."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rayx.core.errors import InputError, listing
from rayx.data.arrays import SPLIT_WORDS
from rayx.data.columns import input_columns, number_of, numbers_of, words_of
from rayx.data.schema import Encoder, Reading, codes
from rayx.tables.cells import MISSING

_PROBE_ROWS, _COMMON = 12, 5
LABEL, SPLIT = "(label)", "(split)"


def choose_columns_for(
    encoder: Encoder, inputs: pd.DataFrame, withheld: Sequence[str]
) -> dict[str, Any]:
    """The schema's part. `inputs` is the table without its labels and the like."""
    columns = encoder.columns
    if columns is None:
        columns = list(inputs)
        if encoder.width not in (None, len(columns)):
            columns = [name for name in columns if name not in withheld]
        if encoder.width not in (None, len(columns)):
            raise InputError(
                f"The model takes {encoder.width} columns and knows no names for them, but the "
                f"table has {inputs.shape[1]}: {listing(inputs, 30)}. Leave the others out with "
                "--drop, or fit the model on a DataFrame."
            )
    schema: dict[str, Any] = {"columns": list(columns), "categories": {}, "offsets": {}}
    own = dict(zip(columns, input_columns(inputs, schema, "The table"), strict=True))
    known = encoder.categories(columns)
    text = [
        name
        for name in columns
        if encoder.tokens or name in known or _holds_text(inputs[own[name]])
    ]
    schema["estimator"] = {"text": text}
    rows = _made_up(as_fitted(inputs, schema, encoder, "the table")[0], known)
    schema["estimator"] = {"text": text, "rows": rows, "probe": _probe(encoder, rows)}
    schema["estimator"]["suffix"] = encoder.suffix
    return schema | ({"id_column": columns[0]} if encoder.tokens else {})


def _holds_text(cells: pd.Series) -> bool:
    """Not a column of numbers with a slip among them, which `numbers_of` then names."""
    if pd.api.types.is_numeric_dtype(cells):
        return False
    counts = words_of(cells).value_counts()
    counts = counts[[word.lower() not in MISSING for word in counts.index]]
    numbers = counts[[number_of(word) is not None and word[4:5] != "-" for word in counts.index]]
    return bool(numbers.sum() < 0.8 * counts.sum())


def as_fitted(
    table: pd.DataFrame, schema: Mapping[str, Any], encoder: Encoder, file: object
) -> tuple[pd.DataFrame, set[str]]:
    """The model's columns, named and spelt as when it was fitted. Also the columns that hold a
    category which it never saw.
    """
    known, cells, unseen = encoder.categories(schema["columns"]), {}, set()
    for name, own in zip(schema["columns"], input_columns(table, schema, file), strict=True):
        if name not in schema["estimator"]["text"]:
            cells[name] = numbers_of(table[own], file, encoded=True)
            continue
        places, words = pd.factorize(words_of(table[own]))
        spelt: list[Any] = [word or np.nan for word in words]
        if name in known:
            fitted = [each for each in known[name] if not pd.isna(each)]
            numeric = not any(isinstance(each, str) for each in fitted)
            for at, code in enumerate(codes(list(words), [str(each).strip() for each in fitted])):
                if code >= 0:
                    spelt[at] = fitted[code]
                elif words[at].lower() in MISSING:
                    spelt[at] = next((each for each in known[name] if pd.isna(each)), np.nan)
                else:
                    unseen.add(name)
                    spelt[at] = number_of(words[at]) if numeric else words[at]
        cells[name] = np.array(spelt, object)[places]
    return _framed(cells), unseen


def _framed(cells: Mapping[str, Any]) -> pd.DataFrame:
    return pd.DataFrame({name: _typed(column) for name, column in cells.items()})


def _typed(column: Any) -> pd.Series:
    """Text stays of type object, also where a batch has nothing but gaps."""
    cells = pd.Series(column, dtype=getattr(column, "dtype", object))
    has_text = cells.dtype == object and pd.api.types.infer_dtype(cells) in ("string", "empty")
    return cells if has_text or cells.isna().all() else cells.infer_objects()


def encoded(
    table: pd.DataFrame, schema: Mapping[str, Any], encoder: Encoder, file: object
) -> tuple[np.ndarray, set[str]]:
    """As `columns.matrix`, but by the model's own preprocessing."""
    cells, unseen = as_fitted(table, schema, encoder, file)
    return encoder(cells), unseen


def _made_up(cells: pd.DataFrame, known: Mapping[str, Sequence[Any]]) -> dict[str, list[Any]]:
    """Rows to keep with a run. Each column is drawn by itself, so that no row is anybody's."""
    random, rows = np.random.default_rng(0), {}
    for name, column in cells.items():
        column = column.dropna()
        if column.dtype == object and name not in known:
            column = column[column.map(column.value_counts()) >= _COMMON]
        pool = column.to_numpy(object) if len(column) else np.array([""], object)
        rows[str(name)] = np.array(list(random.choice(pool, _PROBE_ROWS))).tolist()
    return rows


def _probe(encoder: Encoder, rows: Mapping[str, list[Any]]) -> list[float] | None:
    try:
        inputs = encoder(_framed(rows)).astype(float)
    except InputError:
        return None
    mixed = np.arcsinh(inputs) if encoder.continuous else np.sin(inputs)
    return (mixed @ np.cos(np.arange(inputs.shape[1]))).tolist()


def is_same(encoder: Encoder, schema: Mapping[str, Any]) -> bool:
    """Whether it prepares the schema's made-up rows as the model did that the schema is of."""
    saved = schema["estimator"]
    if saved["probe"] is None:
        return True
    now = _probe(encoder, saved["rows"])
    return now is not None and np.allclose(now, saved["probe"], rtol=0, atol=1e-3)


def as_table(source: Any, reading: Reading) -> tuple[pd.DataFrame, dict[str, str]]:
    """X, (X, y) or a dict of those by split as one table, and the options that read it."""
    if isinstance(source, Mapping):
        if odd := [name for name in source if str(name).lower() not in SPLIT_WORDS]:
            raise InputError(f"The data has {listing(odd)}, where train, val and test should be.")
        parts = {name: as_table(part, reading) for name, part in source.items()}
        frames = [table.assign(**{SPLIT: name}) for name, (table, _) in parts.items()]
        options = next(iter(parts.values()))[1] | {"split_column": SPLIT}
        return pd.concat(frames, ignore_index=True), options
    assert reading.encoder
    paired = isinstance(source, tuple | list) and len(source) == 2 and np.ndim(source[0]) > 1
    table, labels = source if paired else (source, None)
    if not isinstance(table, pd.DataFrame):
        values = np.asarray(table.toarray() if hasattr(table, "toarray") else table)
        if values.ndim < 2:
            raise InputError("This model takes a table, or arrays as (X, y) with a row per sample.")
        values = values.reshape(len(values), -1)
        names = reading.encoder.names or (reading.schema or {}).get("columns")
        names = names or [f"x{at}" for at in range(values.shape[1])]
        if len(names) != values.shape[1]:
            raise InputError(f"The model takes {len(names)} columns, and X has {values.shape[1]}.")
        table = pd.DataFrame(values, columns=names).infer_objects()
    if labels is None:
        return table, {}
    if len(labels := np.asarray(labels)) != len(table):
        raise InputError(f"X has {len(table):,} rows, but y has {len(labels):,}.")
    columns, schema = labels.reshape(len(table), -1).T, reading.schema or {}
    names = [LABEL] if len(columns) == 1 else [f"y{at}" for at in range(len(columns))]
    names = schema.get("labels") or ([schema["label"]] if schema else names)
    return table.assign(**dict(zip(names, columns, strict=True))), {"label": ",".join(names)}
