"""CSV and its kin, as people and spreadsheets really save them."""

import io
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

import numpy as np
import pandas as pd

from rayx.core.errors import InputError, plural
from rayx.tables.cells import (
    decimal_mark,
    has_worded_categories,
    refuse_unclear_points,
    text_column,
    twins,
    typed_column,
    unescaped,
)
from rayx.tables.header import Hints, header_of
from rayx.tables.names import find_column
from rayx.tables.records import Record, records_in, separator_of

_TELLING, _FOOTER = 200, 50
_NAN = {"nan", "NaN"}
_SUMS = {
    *("total", "totals", "grand total", "sum", "mean", "average"),
    *("summe", "gesamt", "mittelwert", "somme", "moyenne", "promedio"),
}


def read_delimited(text: str, name: object, hints: Hints) -> tuple[pd.DataFrame, Counter[str]]:
    """The table, and counts of the lines that are not part of it."""
    reader = Delimited(io.StringIO(text), name, hints)
    return next(reader.tables(None)), +reader.skipped


class Delimited:
    """A file's layout is settled once, from its first lines, and holds for all its parts."""

    def __init__(self, lines: Iterator[str], name: object, hints: Hints) -> None:
        head = list(islice(lines, _TELLING))
        if declared := re.match(r'"?sep=(.)"?\n', head[0] if head else ""):
            head[0] = "\n"
        self._separator = declared[1] if declared else separator_of(head, len(hints.columns))
        records = records_in(chain(head, lines), self._separator, name, spaces=bool(hints.own_type))
        first = list(islice(records, _TELLING))
        self._header, start, self.skipped = header_of(first, hints, name)
        """`skipped` counts the lines that are not part of the table."""
        self._body = chain(first[start:], records)
        self._width = max(at for at, key in enumerate(self._header, 1) if key)
        self._name, self._hints = name, hints
        self._decimal: str | None = None
        self._first: Record | None = None

    def tables(self, cells_at_once: int | None) -> Iterator[pd.DataFrame]:
        """Indexed by line number. `attrs["twins"]` has, by column, two spellings of one number,
        and `attrs["repeats"]` the name in the header of each column that got another.
        """
        rows, size = self._rows(), cells_at_once and max(1, cells_at_once // self._width)
        yield self._table(list(islice(rows, size)))
        while part := list(islice(rows, size)):
            yield self._table(part)

    def _rows(self) -> Iterator[Record]:
        """The last records are held back, since notes and totals are told by their place."""
        held: deque[Record] = deque()
        count, has_sums = 0, False
        for count, record in enumerate(self._body, 1):
            held.append(record)
            if count > _FOOTER:
                has_sums |= _first_word(held[0]) in _SUMS
                yield from self._kept(held.popleft(), in_footer=False)
        words = list(map(_first_word, held))
        # Not if the word is one of its column's values, as 'mean' is of a pooling.
        is_value = has_sums or bool(_SUMS & set(words[:-2])) or words[-1:] == words[-2:-1]
        if count > 2 and words[-1] in _SUMS and not is_value:
            self.skipped["rows of totals"] += 1
            held.pop()
        last_full = max((record.line for record in held if record.filled > 1), default=0)
        for record in held:
            yield from self._kept(record, in_footer=record.line > last_full)

    def _kept(self, record: Record, *, in_footer: bool) -> Iterator[Record]:
        """The record, if it is a row."""
        cells, header, samples = record.cells, self._header, self._hints.samples
        short, lone = len(cells) < self._width, record.filled == 1 and self._width > 1
        if cells == header:
            self.skipped["repeated headers"] += 1
        elif (
            re.match(r"#(?!\d+$)", cells[0])
            and record.filled < self._width / 2 + 1
            and (short or in_footer or not samples)
        ):
            self.skipped["comment lines"] += 1
        elif lone and " " in cells[0] and (short or self._width > 2) and (in_footer or not samples):
            self.skipped["note lines"] += 1
        elif short and not record.ended and not samples:
            self.skipped["cut lines"] += 1
        elif short or any(cells[len(header) :]) or not self._ends_alike(record):
            cure = (
                f"Write an empty cell for each value that is missing, with its {self._separator!r}."
                if short
                else f"Put quotes around values that contain {self._separator!r}."
            )
            odd = record if short or len(cells) > len(header) else self._first or record
            raise InputError(
                f"Line {odd.line} of {self._name} has {plural(len(odd.cells), 'cell')}, but the "
                f"header has {self._width}. {cure}"
            )
        else:
            yield record

    def _ends_alike(self, record: Record) -> bool:
        """Rows may end in more separators than the header if all do. One that alone does so has
        probably been shifted.
        """
        self._first = self._first or record
        return len({max(len(each.cells), len(self._header)) for each in (self._first, record)}) == 1

    def _columns(
        self, rows: Iterable[list[str]]
    ) -> tuple[dict[str, tuple[str, ...]], dict[str, str]]:
        width = len(self._header)
        padded = (row if len(row) == width else (row + [""] * width)[:width] for row in rows)
        return _named(self._header, zip(*padded, strict=True))

    def _table(self, rows: list[Record]) -> pd.DataFrame:
        columns, repeats = self._columns(row.cells for row in rows)
        own_type = self._hints.own_type
        written = self._columns(row.written or row.cells for row in rows)[0] if own_type else {}
        text = set(columns if self._hints.text is None else ())
        for wanted in self._hints.text or ():
            with suppress(InputError):
                text.add(find_column(wanted, list(columns)))
        values = {key: set(cells) for key, cells in columns.items()}
        pairs = {key: pair for key, own in values.items() if (pair := twins(own))}
        text &= set(columns if self._hints.samples else pairs)
        others = set().union(*(own for key, own in values.items() if key not in text))
        self._decimal = decimal_mark(others, self._separator, self._decimal)
        if self._separator == ";" and self._decimal is None:
            refuse_unclear_points(others, self._name)

        def typed(key: str, cells: tuple[str, ...]) -> np.ndarray:
            # Where the file has both marks, each column may still be clear by itself.
            mark = self._decimal or decimal_mark(values[key], ",")
            if own_type and (own := own_type(key, written[key], mark)) is not None:
                return own
            if key in text or (self._hints.samples and has_worded_categories(values[key])):
                return text_column(cells)
            return typed_column(key, cells, mark)

        lines = pd.Index([row.line for row in rows], name="line")
        table = pd.DataFrame({key: typed(key, cells) for key, cells in columns.items()}, lines)
        table.attrs.update(twins=pairs, repeats=repeats, decimal=self._decimal)
        if not self._hints.samples:
            table.attrs["nans"] = {
                (at, key)
                for key, cells in columns.items()
                if values[key] & _NAN
                for at, cell in enumerate(cells)
                if cell in _NAN
            }
        return table


def _first_word(record: Record) -> str:
    return record.cells[0].lower().rstrip(":")


def _named(
    header: list[str], columns: Iterable[tuple[str, ...]]
) -> tuple[dict[str, tuple[str, ...]], dict[str, str]]:
    """A second column of one name gets .1 behind it, as in pandas."""
    named: dict[str, tuple[str, ...]] = {}
    repeats, counts, taken = dict[str, str](), Counter[str](), set(header)
    for number, (key, cells) in enumerate(zip(header, columns, strict=False), 1):
        own = key = unescaped(key)
        while own in named or (own != key and own in taken):
            counts[key] += 1
            own = f"{key}.{counts[key]}"
        repeats |= {own: key} if own != key else {}
        if key or any(cells):
            named[own or f"column {number}"] = cells
    return named, repeats
