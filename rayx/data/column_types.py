"""A column's pandas type as JSON, so that later rows can be given the type that the model took."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from rayx.data.columns import numbers_of

ColumnType = Mapping[str, Any]
"""`dtype`, as pandas names it; `text`, if it holds only that; and for a category its `categories`,
their type as `of`, and whether they are `ordered`.
"""
NUMBERS, DATES = {"dtype": "float64"}, {"dtype": "datetime64[ns]"}
_COMMON = 5


def type_of(cells: pd.Series) -> ColumnType:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        levels = pd.Series(cells.cat.categories)
        about = {"categories": as_json(levels), "of": type_of(levels), "ordered": cells.cat.ordered}
        return {"dtype": "category", **about}
    text = pd.api.types.infer_dtype(cells) in ("string", "empty")
    return {"dtype": str(cells.dtype), **({"text": True} if text else {})}


def common(cells: pd.Series) -> pd.Series:
    """The cells whose value is in at least five rows, and so tells of no one person."""
    words = cells.astype(object).map(str)
    return cells[(words.map(words.value_counts()) >= _COMMON).to_numpy(bool)]


def private_type_of(cells: pd.Series, *, by_position: bool) -> ColumnType:
    """A column's type without its rare categories. For a model that knows its categories only
    `by_position`, a hash keeps the place of each.
    """
    kind = type_of(cells)
    if "categories" not in kind or isinstance(cells.cat.categories, pd.IntervalIndex):
        return kind
    rare = ~cells.cat.categories.isin(common(cells.dropna()).unique())
    if not (by_position and rare.any()):
        return type_of(cells.cat.remove_categories(cells.cat.categories[rare]))
    marks = {level: _hashed(level) for level in cells.cat.categories[rare]}
    return type_of(cells.cat.rename_categories(marks))


def _hashed(level: Any) -> str:
    return f"sha256:{hashlib.sha256(str(level).encode()).hexdigest()[:12]}"


def as_json(cells: pd.Series) -> list[Any]:
    """The cells as JSON values. An interval is its two ends, and a date or the like is text."""

    def plain(cell: Any) -> Any:
        if isinstance(cell, pd.Interval):
            return [plain(cell.left), plain(cell.right)]
        cell = cell.item() if isinstance(cell, np.generic) else cell
        finite = isinstance(cell, int | str) or (isinstance(cell, float) and np.isfinite(cell))
        return cell if finite else str(cell)

    return [plain(cell) for cell in cells.astype(object)]


def from_json(values: Sequence[Any], kind: ColumnType) -> pd.Series:
    if kind["dtype"] == "category":
        levels = from_json(kind["categories"], kind["of"])
        return pd.Series(pd.Categorical(from_json(values, kind["of"]), levels, kind["ordered"]))
    dtype = pd.api.types.pandas_dtype(kind["dtype"])
    if isinstance(dtype, pd.IntervalDtype):
        return pd.Series(pd.IntervalIndex.from_tuples(list(map(tuple, values)), dtype=dtype))
    return pd.Series(values, dtype=object).astype(dtype)


def categories_in_type(kind: ColumnType) -> list[Any]:
    return list(from_json(kind["categories"], kind["of"])) if "categories" in kind else []


def converted(cells: pd.Series, kind: ColumnType, file: object, decimal: str | None) -> pd.Series:
    """The cells as that type, if no value is lost by it. `decimal` is the file's decimal mark."""
    if kind["dtype"] == "category":
        if cells.dtype == "category":
            return cells
        present = {_hashed(level): level for level in cells.dropna().unique()}
        recorded = (present.get(level, level) for level in categories_in_type(kind))
        levels = dict.fromkeys([*recorded, *present.values()])
        return cells.astype(pd.CategoricalDtype(list(levels), kind["ordered"]))
    dtype, numeric = pd.api.types.pandas_dtype(kind["dtype"]), cells.dtype.kind in "fiub"
    if kind.get("text"):
        return cells.map(str, na_action="ignore").astype(dtype) if numeric else cells
    if dtype.kind == "M" and cells.dtype.kind != "M":
        dates = pd.to_datetime(cells, format="ISO8601", utc=hasattr(dtype, "tz"))
        return dates.astype(dtype) if hasattr(dtype, "tz") else dates
    if dtype.kind not in "fiub":
        return cells.astype(dtype) if dtype.kind == "m" or dtype.name[:6] == "period" else cells
    if not numeric:
        cells = pd.Series(numbers_of(cells, file, encoded=True, decimal=decimal), cells.index)
    with suppress(TypeError, ValueError):
        cast = cells.astype(dtype)
        if dtype.kind == "f" or cast.astype(float).equals(cells.astype(float)):
            return cast
    return cells
