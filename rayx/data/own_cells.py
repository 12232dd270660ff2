"""The cells that a model with its own preprocessing gets.

A DataFrame's are handed over as they are, and a file's as `pandas.read_csv` types them. They are
changed only to spell a category as the model knows it, or where the model cannot take them.
"""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas._libs.parsers import STR_NA_VALUES

from rayx.core.errors import InputError, blaming
from rayx.data.categories import known_as
from rayx.data.column_types import (
    DATES,
    NUMBERS,
    ColumnType,
    categories_in_type,
    converted,
    type_of,
)
from rayx.data.columns import holds_dates, input_columns, number_of, words_of
from rayx.data.schema import Encoder
from rayx.tables.cells import MISSING, WORDS, is_number
from rayx.tables.names import plain_name

UNTYPED = "untyped"
"""Set in the `attrs` of a table whose types are not the user's: those of a file, or of a dict."""
Types = Mapping[str, ColumnType]
_PADDED = re.compile(r'" *0\d+ *"')


class OwnCells(NamedTuple):
    cells: pd.DataFrame
    """The model's columns, under its own names for them."""
    inputs: Any
    """What its network takes."""
    outputs: np.ndarray | None
    """What it gives itself, unless it is that network."""
    unseen: set[str]
    """The columns that hold a category which it never saw."""


class OwnTypes:
    """For `Hints.own_type`. `others` are the columns that have another part, such as the label."""

    def __init__(self, encoder: Encoder, schema: Mapping[str, Any], others: Sequence[str]) -> None:
        self._columns, self._tokens = schema.get("columns") or encoder.columns, encoder.tokens
        known = _known(encoder, self._columns or [], types := _types_in(schema))
        self._words = {
            plain_name(name): {each for each in known.get(name, ()) if isinstance(each, str)}
            for name in self._columns or ()
        }
        self._text = {plain_name(name) for name, kind in types.items() if kind.get("text")}
        self._left_alone = set(map(plain_name, others))
        self._unsettled = set() if schema else set(self._words) - set(map(plain_name, known))
        self.padded: dict[str, Sequence[str]] = {}
        """The columns of whole numbers that have lost a leading zero, as they are written, where
        nothing says how the model knows them.
        """

    def __call__(self, name: str, cells: Sequence[str], decimal: str | None) -> Any:
        key = plain_name(name)
        if key not in self._words and (self._columns or key in self._left_alone):
            return None
        words = self._words.get(key, set())
        csv.writer(lines := io.StringIO(), quoting=csv.QUOTE_ALL).writerows([c] for c in cells)
        column = pd.read_csv(
            io.StringIO(lines.getvalue()),
            names=[name],
            dtype=str if self._tokens or key in self._text or words else None,
            na_values={""} if self._tokens else STR_NA_VALUES - words | {""},
            keep_default_na=False,
            decimal=decimal or ".",
            skip_blank_lines=False,
            low_memory=False,
        )[name]
        is_read_as_numbers = key in self._unsettled and column.dtype.kind in "iuf"
        if is_read_as_numbers and _PADDED.search(lines.getvalue()):
            self.padded[name] = cells
        return column.array


def _types_in(schema: Mapping[str, Any]) -> Types:
    return schema.get("estimator", {}).get("types", {})


def _known(encoder: Encoder, columns: Sequence[str], types: Types) -> dict[str, Sequence[Any]]:
    typed = {name: own for name, kind in types.items() if (own := categories_in_type(kind))}
    return typed | dict(encoder.categories(columns))


def own_cells(
    table: pd.DataFrame, schema: Mapping[str, Any], encoder: Encoder, file: object
) -> OwnCells:
    """The table's cells in types that the model accepts, and what it makes of them.

    A DataFrame is tried as it is first. A file's cells first get the types that the schema records,
    so that a part of a file is read as the whole would be. Without those, likely types are tried.
    """
    names, untyped = schema["columns"], table.attrs.get(UNTYPED, False)
    given = table[input_columns(table, schema, file)].set_axis(names, axis=1)
    given.attrs, unseen = {}, set()
    for name in [name for name in names if untyped and given[name].dtype == object]:
        # An imputer fills in NaN, but would take None for a value.
        given[name] = given[name].where(given[name].notna(), np.nan)
    recorded, decimal = _types_in(schema), table.attrs.get("decimal")
    known = _known(encoder, names, recorded if untyped else {})
    for name in known.keys() & set(names):
        given[name], new = _spelt_as(given[name], known[name], untyped=untyped)
        unseen |= {name} if new else set()
    tried = [recorded, {}] if untyped else [{}, recorded]
    errors: list[InputError] = []
    for types in tried if recorded else _likely_types(given, known):
        try:
            cells = with_types(given, types, file, decimal)
        except InputError as slip:
            errors.insert(0, slip)
            continue
        try:
            inputs = encoder(cells)
            return OwnCells(cells, inputs, encoder.checked_outputs(cells, inputs), unseen)
        except InputError as error:
            errors.append(error)
    raise errors[0]


def with_types(cells: pd.DataFrame, types: Types, file: object, mark: str | None) -> pd.DataFrame:
    cells = cells.copy(deep=False)
    for name, kind in types.items():
        with blaming(f"In {file}, {name} cannot be read as {kind['dtype']}"):
            cells[name] = converted(cells[name], kind, file, mark)
    return cells


def _likely_types(cells: pd.DataFrame, known: Mapping[str, Any]) -> Iterator[Types]:
    """First none. Then what the model's owner may have made of the text: numbers of those with
    units or marks for gaps, dates, and pandas' categories.
    """
    yield {}
    text = {str(n): own for n, own in cells.items() if own.dtype.kind == "O" and n not in known}
    text = {name: own for name, own in text.items() if own.dtype != "category"}
    dates = {name: DATES for name, own in text.items() if holds_dates(own)}
    numbers = {n: NUMBERS for n, own in text.items() if n not in dates and _holds_amounts(own)}
    words = (name for name in text if name not in numbers | dates)
    categories = {name: type_of(text[name].astype("category")) for name in words}
    ways: list[Any] = [[{}, own] if own else [{}] for own in (categories, dates, numbers)]
    for first, second, third in product(*ways):
        if types := first | second | third:
            yield types


def _holds_amounts(cells: pd.Series) -> bool:
    """Mostly numbers, but not written so that pandas reads them. Text of digits alone is a code."""
    counts = words_of(cells.dropna()).value_counts()
    present = counts[[word.lower() not in MISSING for word in counts.index]]
    numbers = present[[is_number(word) or number_of(word) is not None for word in present.index]]
    return numbers.sum() >= 0.8 * present.sum() and not all(map(str.isdecimal, counts.index))


def _spelt_as(cells: pd.Series, known: Sequence[Any], *, untyped: bool) -> tuple[pd.Series, bool]:
    """With each value that the model does not know replaced by the known one that it spells, if
    there is one. Also whether any stays unknown.
    """
    fitted = {each for each in known if not pd.isna(each)}
    strange = [value for value in cells.dropna().unique() if value not in fitted]
    mended: dict[Any, Any] = known_as(strange, list(fitted))
    gap = np.nan
    if untyped:
        marks = (v for v in strange if str(v).strip().lower() in MISSING - WORDS)
        if not any(isinstance(each, float) and np.isnan(each) for each in known):
            gap = next((each for each in known if each is None or each == ""), gap)
        mended = dict.fromkeys(marks, gap) | mended
    if mended or (gap is not np.nan and cells.isna().any()):
        values = [gap if pd.isna(cell) else mended.get(cell, cell) for cell in cells]
        spelt = pd.Series(values, cells.index, object, cells.name)
        spelt = spelt if gap is None else spelt.infer_objects()
        cells = spelt.astype("category") if cells.dtype == "category" else spelt
    return cells, len(mended) < len(strange)
