"""Which of a table's first records names its columns, and where its rows begin."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rayx.core.errors import InputError, listing, plural
from rayx.tables.cells import MISSING, WORDS, is_number
from rayx.tables.names import plain_name
from rayx.tables.records import Record

_NO_UNIT = {"-", "–", "—"}


@dataclass(frozen=True)
class Hints:
    """What the reader is told of a table."""

    samples: bool = False
    """Then a nearly empty row is still a row, 'none' may be a category, and no row may be cut."""
    columns: Sequence[str] = ()
    """The names of its columns, should it have no header."""
    wanted: Sequence[str] = ()
    """Columns that will be asked for. They tell which of two header rows is meant."""
    text: Sequence[str] | None = ()
    """The columns of ids and codes, which stay as they are written. None stands for all."""
    own_type: Callable[[str, Sequence[str], str | None], Any] | None = None
    """For a model that prepares its own cells. From a column's name, its cells as they are written
    and the decimal mark, it gives the column, or None to leave it to the reader. With it, the
    columns of a Parquet file keep their types too.
    """


class Header(NamedTuple):
    names: list[str]
    first_row: int
    """The position of the first record below it."""
    skipped: Counter[str]


def header_of(records: Sequence[Record], hints: Hints, name: object) -> Header:
    """A table's header, found from its first few hundred records."""
    start = _start(records, len(hints.columns))
    if start is None:
        raise InputError(f"{name} has no header row with rows below it.")
    skipped, (first, *below) = Counter({"title lines": start}), records[start:]
    named = _plain(first.cells) & _plain([*hints.columns, *hints.wanted])
    words, numbers = _words_above_numbers(first, below), sum(map(is_number, first.cells))
    names_none = not _plain(first.cells) & _plain(hints.columns)
    if hints.columns and names_none and (numbers or not words):
        if not first.filled <= len(hints.columns) <= len(first.cells):
            raise InputError(
                f"{name} has no header, and line {first.line} has "
                f"{plural(len(first.cells), 'cell')} for the {len(hints.columns)} columns "
                f"{listing(hints.columns, 4)}. Name its own, in order, with --columns."
            )
        return Header(list(hints.columns), start, skipped)
    if (not words or numbers >= first.filled / 2) and _is_a_row(first, below):
        raise InputError(
            f"{name} seems to have no header row: line {first.line} "
            f"({listing(filter(None, first.cells), 4)}) looks like the rows below it. Name its "
            "columns in order with --columns A,B,C, or add a header of words."
        )
    if not below:
        raise InputError(f"{name} has no header row with rows below it.")
    if below[1:] and set(below[0].cells) - {""} <= _NO_UNIT:
        return Header(first.cells, start + 2, skipped + Counter({"second header rows": 1}))
    if not (words := _second_header(below[0], below[1:])) or below[0].cells == first.cells:
        return Header(first.cells, start + 1, skipped)
    if len(_plain(below[0].cells) & _plain(hints.wanted)) > len(named):
        return Header(below[0].cells, start + 2, skipped + Counter({"title lines": 1}))
    if named and len(words) > 1:
        return Header(first.cells, start + 2, skipped + Counter({"second header rows": 1}))
    raise InputError(
        f"Line {below[0].line} of {name} has {listing(map(repr, words), 3)} above numbers, and "
        f"looks like a second header or a row of units. Keep line {first.line} or that one."
    )


def _plain(names: Sequence[str]) -> set[str]:
    return set(filter(None, map(plain_name, names)))


def _start(records: Sequence[Record], named: int) -> int | None:
    """The first record that is as wide as the table."""
    if not records:
        return None
    widths = Counter(record.filled for record in records)
    width = max(widths, key=lambda filled: (filled > 1, widths[filled]))
    for at, record in enumerate(records):
        unnamed_index = not record.cells[0] and width > 2  # As pandas writes it.
        as_named = len(record.cells) == named and record.filled > 1
        if (record.filled + unnamed_index >= width or as_named) and record.cells[0][:2] != "# ":
            return at
    return None


def _columns(record: Record, below: Sequence[Record]) -> list[tuple[str, list[str]]]:
    """Each of its cells, with the values below it."""
    rows = [each.cells for each in below if each.cells != record.cells]
    return [
        (cell, [row[at] for row in rows if at < len(row) and row[at].lower() not in MISSING])
        for at, cell in enumerate(record.cells)
    ]


def _numeric_columns(record: Record, below: Sequence[Record]) -> list[tuple[str, list[str]]]:
    columns = _columns(record, below)
    return [(cell, own) for cell, own in columns if sum(map(is_number, own)) > 0.8 * len(own)]


def _words_above_numbers(record: Record, below: Sequence[Record]) -> list[str]:
    words = [cell for cell, values in _numeric_columns(record, below) if cell not in values]
    return [cell for cell in words if cell.lower() not in MISSING and not is_number(cell)]


def _is_a_row(record: Record, below: Sequence[Record]) -> bool:
    """Whether its cells are more like the values below them than like names for those."""
    cells = list(filter(None, record.cells))
    numbers = list(filter(is_number, cells))
    # pandas names columns 0, 1, 2, … if nobody else does.
    if len(numbers) > 2 and numbers == list(map(str, range(len(numbers)))):
        return False
    like, unlike = len(numbers), 0
    for cell, values in _columns(record, below):
        if cell and not is_number(cell):
            like += cell in values
            unlike += cell not in values and len(set(values)) < len(values) / 2
    return like > 0 and like >= unlike


def _second_header(record: Record, below: Sequence[Record]) -> list[str]:
    """Its words, if it has words and no number where the other rows have numbers."""
    cells = (cell for cell, _ in _numeric_columns(record, below))
    is_row = any(is_number(cell) or cell.lower() in WORDS for cell in cells)
    return [] if is_row else _words_above_numbers(record, below)
