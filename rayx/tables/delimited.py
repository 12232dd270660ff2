"""CSV and its kin, as people and spreadsheets really save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

import numpy as np
import pandas as pd

from rayx.core.errors import InputError, listing

MISSING = {
    *("", "-", "–", "—", "?", "na", "n/a", "n.a.", "nan", "none", "null", "\\n", "<na>", "#n/a"),
    *("#num!", "#div/0!", "#value!", "failed", "diverged", "error", "crashed"),
    *("#ref!", "#name?", "#null!", "#nv", "#n/v", "#n/d", "#n/b", "#zahl!", "#wert!", "#bezug!"),
    *("#nombre!", "#valeur!", "#¡num!", "#¡valor!", "#¡div/0!"),
}
"""Cells of a numeric column that mean "no value"."""
WORDS = {"none", "failed", "diverged", "error", "crashed"}
"""Those of them that can also be categories."""

_SEPARATORS = ",;\t|"
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_PLAIN = re.compile(rf"[-+]?(?:(?:\d+\.?\d*|\.\d+){_EXPONENT}|inf|infinity)", re.I | re.A)
_POINT = re.compile(rf"[-+]?(?:\d{{1,3}}(?:,\d{{3}})+(?:\.\d*)?|\d*\.\d+{_EXPONENT})", re.A)
_COMMA = re.compile(rf"[-+]?(?:\d{{1,3}}(?:\.\d{{3}})+(?:,\d*)?|\d*,\d+{_EXPONENT})", re.A)
_GROUPING = re.compile(r"(?<=\d)[ \u00a0\u202f'’](?=\d{3}(?!\d))")
_UNIT = re.compile(r"%$|[$€£¥]")
_SUMS = {
    *("total", "totals", "grand total", "sum", "mean", "average"),
    *("summe", "gesamt", "mittelwert", "somme", "moyenne", "promedio"),
}


def read_delimited(
    text: str, name: object, *, samples: bool = False
) -> tuple[pd.DataFrame, Counter[str]]:
    """The table, indexed by line number, and counts of the lines that are not part of it.

    In a table of `samples`, a nearly empty row is still a sample, and 'none' may be a category.
    Its `attrs["twins"]` has, by column, two spellings that became one number.
    """
    declared = re.match(r'"?sep=(.)"?\n', text)
    separator = declared[1] if declared else _separator(text)
    rows = _rows(text, separator, name)[bool(declared) :]
    start = _header_position(rows)
    if start is None:
        raise InputError(
            f"{name} has no header row with rows below it. A header must be mostly words, "
            "not numbers."
        )
    header, body = rows[start][1], rows[start + 1 :]
    skipped = Counter({"title lines": start})
    short = [line for line, cells in body if len(cells) < len(header)]
    is_cut = short == [body[-1][0]] and not text.endswith("\n")
    last_full = max((line for line, cells in body if _filled(cells) > 1), default=0)
    kept: dict[int, list[str]] = {}
    for line, cells in body:
        if cells == header:
            skipped["repeated headers"] += 1
        elif re.match(r"#(?!\d+$)", cells[0]) and _filled(cells) < _filled(header) / 2 + 1:
            skipped["comment lines"] += 1
        elif line == body[-1][0] and _ends_in_totals(body):
            skipped["rows of totals"] += 1
        elif any(cells[len(header) :]):
            raise InputError(
                f"Line {line} of {name} has {len(cells)} cells, but the header has {len(header)}. "
                f"Put quotes around values that contain {separator!r}."
            )
        elif (
            len(header) > 2
            and _filled(cells) == 1
            and " " in cells[0]
            and not (samples and line < last_full and len(cells) == len(header))
        ):
            skipped["note lines"] += 1
        elif line == body[-1][0] and is_cut:
            skipped["cut lines"] += 1
        else:
            kept[line] = (cells + [""] * len(header))[: len(header)]
    columns = _named(header, list(zip(*kept.values(), strict=True)), name)
    decimal = _decimal_mark([cell for cells in columns.values() for cell in cells], separator)
    if separator == ";" and decimal is None:
        _refuse_unclear_points(columns, name)
    # Where the file has both marks, each column may still be clear by itself.
    typed = {
        key: np.array([cell or None for cell in cells], dtype=object)
        if samples and _has_worded_categories(cells)
        else typed_column(key, cells, decimal or _decimal_mark(cells, ","))
        for key, cells in columns.items()
    }
    table = pd.DataFrame(typed, index=pd.Index(list(kept), name="line"))
    if samples:
        table.attrs["twins"] = {
            key: pair for key, cells in columns.items() if (pair := _twins(cells))
        }
    return table, +skipped


def _twins(cells: tuple[str, ...]) -> tuple[str, str] | None:
    """Such as 1.1 and 1.10: one number, but two codes."""
    values = set(cells)
    longer = (cell for cell in values if cell.endswith("0") and re.search(r"[.,]\d*[1-9]0+$", cell))
    return min(((c.rstrip("0"), c) for c in longer if c.rstrip("0") in values), default=None)


def _ends_in_totals(body: list[tuple[int, list[str]]]) -> bool:
    """Not if the word is one of its column's values, as 'mean' is of a pooling."""
    *others, last = (cells[0].lower().rstrip(":") for _, cells in body)
    is_value = last in others or bool(_SUMS & set(others[:-1]))
    return last in _SUMS and len(others) > 1 and not is_value


def _refuse_unclear_points(columns: dict[str, tuple[str, ...]], name: object) -> None:
    """Semicolons mostly go with decimal commas, so there a point may mark thousands."""
    marked = {_bare(cell) for cells in columns.values() for cell in cells if "." in cell}
    numbers = sorted(filter(_POINT.fullmatch, marked))
    if numbers and all(_COMMA.fullmatch(n) and n.lstrip("+-")[0] != "0" for n in numbers):
        raise InputError(
            f"In {name}, {numbers[0]} could be {numbers[0].replace('.', '')} or a decimal "
            "fraction. Leave out the marks for thousands, or save it with commas between the cells."
        )


def _has_worded_categories(cells: tuple[str, ...]) -> bool:
    """Also a column of nothing but NA or ?, which a model may know as categories."""
    values = {cell.lower() for cell in cells}
    return len(values) <= 12 and bool(values & WORDS or (values <= MISSING and any(values)))


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _separator(text: str) -> str:
    """The one that gives most lines of one width. A comma, also a decimal mark, loses ties."""

    def support(separator: str) -> tuple[int, bool]:
        try:
            rows = islice(csv.reader(io.StringIO(text[:200_000]), delimiter=separator), 200)
            widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        except csv.Error:
            return 0, False
        most = max(widths.values(), default=0)
        return most, most > 0 and separator != ","

    best = max(_SEPARATORS, key=support)
    return best if support(best)[0] else ";"


def _rows(text: str, separator: str, name: object) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        rows = [
            (reader.line_num, [cell.strip().strip("\u200b\ufeff") for cell in cells])
            for cells in reader
        ]
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num} of {name} cannot be read: {error}.") from None
    if text.count('"') % 2 and rows and any("\n" in cell for cell in rows[-1][1]):
        raise InputError(f"{name} has a quotation mark that is never closed.")
    return [(line, cells) for line, cells in rows if any(cells)]


def _header_position(rows: list[tuple[int, list[str]]]) -> int | None:
    """The first row that is as wide as the table, unless it is a row of numbers."""
    if len(rows) < 2:
        return None
    width = Counter(_filled(cells) for _, cells in rows[:200]).most_common(1)[0][0]
    wide = [
        i
        for i, (_, cells) in enumerate(rows[:200])
        # pandas leaves its index without a name.
        if _filled(cells) + (not cells[0] and width > 2) >= width and not cells[0].startswith("# ")
    ]
    if not wide or wide[0] == len(rows) - 1:
        return None
    cells = [cell for cell in rows[wide[0]][1] if cell]
    numbers = sum(bool(_PLAIN.fullmatch(cell) or _COMMA.fullmatch(cell)) for cell in cells)
    # pandas names columns 0, 1, 2, … if nobody else does.
    counted = [cell for cell in cells if cell.isdecimal()] == list(map(str, range(numbers)))
    return None if numbers >= len(cells) / 2 and not (counted and numbers > 2) else wide[0]


def _named(
    header: list[str], columns: list[tuple[str, ...]], name: object
) -> dict[str, tuple[str, ...]]:
    repeated = [key for key, count in Counter(filter(None, header)).items() if count > 1]
    if repeated:
        raise InputError(
            f"{name} has more than one column called {listing(repeated)}. Rename them."
        )
    pairs = enumerate(zip(header, columns, strict=False), 1)
    return {
        _unescaped(key) or f"column {n}": cells for n, (key, cells) in pairs if key or any(cells)
    }


def unit_of(cell: str) -> str:
    """'%', a sign of money, or nothing."""
    return "".join(_UNIT.findall(cell))


def _bare(cell: str) -> str:
    return _GROUPING.sub("", _UNIT.sub("", cell.replace("−", "-")).strip().lstrip("'"))


def _decimal_mark(cells: Sequence[str], separator: str) -> str | None:
    """'.' or ','; None if the file has both, or only numbers such as 1,234 that could be either."""
    marked = {_bare(cell) for cell in set(cells) if "." in cell or "," in cell}
    points = {cell for cell in marked if _POINT.fullmatch(cell)}
    commas = {cell for cell in marked if _COMMA.fullmatch(cell)}
    either = {cell for cell in points & commas if not cell.lstrip("+-").startswith("0")}
    points = {
        cell for cell in points - either if "." in cell and (cell not in commas or "," not in cell)
    }
    commas = {cell for cell in commas - either if "," in cell or cell.count(".") > 1}
    if bool(points) != bool(commas):
        return "." if points else ","
    if not points and separator == ";" and all("," in cell for cell in either):
        return ","
    return None


def typed_column(name: str, cells: tuple[str, ...], decimal: str | None) -> np.ndarray:
    """Numbers if every cell is one or is missing, else text."""
    present = {cell for cell in cells if cell.lower() not in MISSING}
    numbers = {cell: parse_number(cell, decimal) for cell in present}
    mixed_units = len(set(map(unit_of, present))) > 1
    words_only = not present and any(cell.lower() in ("none", "failed", "error") for cell in cells)
    # An id such as 12e45678 is no number.
    is_id = re.fullmatch(r"trial|(.*[_ ])?id", name.lower()) and not all(map(str.isdecimal, cells))
    if is_id or None in numbers.values() or mixed_units or words_only:
        return np.array([_unescaped(cell) or None for cell in cells], dtype=object)
    if all(cell.lstrip("+-").isdecimal() for cell in cells):
        # Ids that look like numbers keep their leading zeros and all their digits.
        padded = any(len(cell) > 18 or (len(cell) > 1 and cell[0] == "0") for cell in cells)
        return np.array(cells, dtype=object) if padded else np.array([int(cell) for cell in cells])
    return np.array([numbers.get(cell, np.nan) for cell in cells], dtype=float)


def parse_number(cell: str, decimal: str | None = None) -> float | None:
    cell = _bare(cell)
    if decimal == "," and _COMMA.fullmatch(cell):
        cell = cell.replace(".", "").replace(",", ".")
    elif decimal == "." and _POINT.fullmatch(cell):
        cell = cell.replace(",", "")
    return float(cell) if _PLAIN.fullmatch(cell) else None


def culprit(cells: Sequence[str]) -> int:
    """Of cells that are no plain numbers, the first that no decimal comma would explain."""
    return next((at for at, cell in enumerate(cells) if parse_number(cell, ",") is None), 0)


def _unescaped(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from taking text for a formula."""
    return cell[1:] if re.match(r"'[-+=@]", cell) else cell
