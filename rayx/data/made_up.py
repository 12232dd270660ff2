"""A few made-up rows that a run keeps, to recognise its model by and to try exports on."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rayx.core.errors import InputError, blaming
from rayx.data.column_types import as_json, common, from_json, type_of
from rayx.data.schema import Encoder

_ROWS = 12


def made_up(
    cells: pd.DataFrame, known: Mapping[str, Sequence[Any]], *, private: bool = False
) -> dict[str, list[Any]]:
    """Each column is drawn by itself, so that no row is anybody's. Rare text is never drawn. If
    `private`, no rare value at all is, and amounts are rounded until many share them.
    """
    random, rows = np.random.default_rng(0), {}
    for name, column in cells.items():
        column = column.dropna()
        free = column.dtype != "category" and name not in known
        if private and free:
            column = _coarse(column)
        if private or (free and column.dtype.kind == "O"):
            column = common(column)
        drawn = column.iloc[random.integers(len(column), size=_ROWS)] if len(column) else None
        empty = "" if type_of(column).get("text") else None
        rows[str(name)] = [empty] * _ROWS if drawn is None else as_json(drawn)
    return rows


def _coarse(column: pd.Series) -> pd.Series:
    """Amounts to the first digit of the spread of their middle half, and dates to their year."""
    if column.dtype.kind == "M":
        return column.dt.normalize() - pd.to_timedelta(column.dt.dayofyear - 1, "D")
    if column.dtype.kind not in "fiu" or column.empty:
        return column
    low, high = np.quantile(column.to_numpy(float), [0.25, 0.75])
    return column.round(-int(np.floor(np.log10(high - low)))) if 0 < high - low < np.inf else column


def rows_in(saved: Mapping[str, Any]) -> pd.DataFrame:
    """The made-up rows in a schema's `estimator`."""
    types = saved.get("types")
    with blaming("The run's made-up rows cannot be rebuilt"):
        rows = saved["rows"].items()
        return pd.DataFrame({n: from_json(own, types[n]) if types else own for n, own in rows})


def probe_of(encoder: Encoder, saved: Mapping[str, Any]) -> list[float] | None:
    """A number for each made-up row that stands for its inputs; None if the model fails on them."""
    try:
        inputs = np.asarray(encoder(rows_in(saved)), float)
    except InputError:
        return None
    mixed = np.arcsinh(inputs) if encoder.continuous else np.sin(inputs)
    return (mixed @ np.cos(np.arange(inputs.shape[1]))).tolist()


def is_same(encoder: Encoder, saved: Mapping[str, Any]) -> bool:
    """Whether it prepares the made-up rows as the model did that they were saved with."""
    if saved["probe"] is None or encoder.tokens:  # A text model's tokenizer is in the run.
        return True
    now = probe_of(encoder, saved)
    return now is not None and np.allclose(now, saved["probe"], rtol=0, atol=1e-3)
