"""Lines of text to records of cells. A stray quotation mark never swallows a row."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from rayx.core.errors import InputError
from rayx.tables.cells import MISSING, is_number

_SEPARATORS = ",;\t|"
_TELLING = 200
_CURE = 'Remove it, or put the cell in quotes and write the mark twice ("").'


class Record(NamedTuple):
    line: int
    cells: list[str]
    ended: bool = True
    """Whether a line break follows it."""
    written: list[str] | None = None
    """The cells with the spaces around them, if those were asked for."""

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


def separator_of(lines: Sequence[str], expected: int) -> str:
    """The separator that gives most lines of one width. Ties go to the `expected` width, and then
    against the comma, which is also a decimal mark.
    """

    def support(separator: str) -> tuple[int, bool, bool]:
        rows = (_split(line, separator) for line in lines[:_TELLING])
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        most = max(widths.values(), default=0)
        return most, widths[expected] == most > 0, most > 0 and separator != ","

    best = max(_SEPARATORS, key=support)
    spaced = [_split(line.strip(), " ") for line in lines[:_TELLING] if line.strip()]
    width, count = (Counter(map(len, spaced)).most_common(1) or [(0, 0)])[0]
    # One column of names such as 'New York' holds spaces too, but no numbers.
    numeric = sum(any(map(is_number, cells)) for cells in spaced) > len(spaced) / 3
    if width > 1 and numeric and count > 0.8 * len(spaced) > 4 * support(best)[0]:
        return " "
    return best if support(best)[0] else ";"


def _split(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def records_in(
    lines: Iterable[str], separator: str, name: object, *, spaces: bool = False
) -> Iterator[Record]:
    """The records in the lines, without the empty ones."""
    own: list[str] = []

    def recorded() -> Iterator[str]:
        for line in lines:
            own.append(line)
            yield line.rstrip(" \n") + "\n" if separator == " " else line

    reader = csv.reader(recorded(), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            line = reader.line_num - len(own) + 1
            if len(own) > 1 and _swallows_rows(own, cells, separator):
                raise InputError(
                    f"A quotation mark on line {line} of {name} would make one cell of all that "
                    f"follows, up to line {reader.line_num}. {_CURE}"
                )
            cells = [cell.strip().strip("\u200b\ufeff") for cell in cells]
            if any(cells):
                written = _written(own, cells, separator) if spaces else None
                yield Record(line, cells, own[-1].endswith("\n"), written)
            own.clear()
    except csv.Error:
        raise InputError(
            f"Line {reader.line_num - len(own) + 1} of {name} has a cell of more than "
            f"{csv.field_size_limit():,} characters, or a quotation mark that is never closed. "
            f"{_CURE}"
        ) from None


def _written(lines: list[str], cells: list[str], separator: str) -> list[str]:
    """The `cells` of a record's `lines`, each with the spaces that it has there."""
    own = next(csv.reader(lines, delimiter=separator))
    if own == cells or len(own) != len(cells) or separator == " ":
        return cells
    return [
        spaced if spaced.strip() == cell else cell for spaced, cell in zip(own, cells, strict=True)
    ]


def _swallows_rows(lines: list[str], cells: list[str], separator: str) -> bool:
    """Whether a record of several lines is badly quoted, or most of its lines are rows themselves:
    as wide as the record, and with numbers where it has them.
    """
    try:
        next(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    numeric = [at for at, cell in enumerate(cells) if is_number(cell.strip())]

    def is_a_row(line: str) -> bool:
        if len(row := line.split(separator)) != len(cells):
            return False
        own = (row[at].strip().strip('"') for at in numeric)
        alike = sum(is_number(cell) or cell.lower() in MISSING for cell in own)
        return alike > len(numeric) / 2 or not numeric

    rows = list(map(is_a_row, islice(filter(str.strip, lines), _TELLING)))
    return sum(rows) > len(rows) / 2 and (bool(numeric) or len(cells) > 2 or len(rows) > 3)
