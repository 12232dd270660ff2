"""What the text of a cell means: a number as people write it, no value, or just text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from rayx.core.errors import InputError

MISSING = {
    *("", "-", "–", "—", "?", "na", "n/a", "n.a.", "nan", "none", "null", "\\n", "<na>", "#n/a"),
    *("#num!", "#div/0!", "#value!", "failed", "diverged", "error", "crashed"),
    *("#ref!", "#name?", "#null!", "#nv", "#n/v", "#n/d", "#n/b", "#zahl!", "#wert!", "#bezug!"),
    *("#nombre!", "#valeur!", "#¡num!", "#¡valor!", "#¡div/0!"),
}
"""Cells of a numeric column that mean "no value"."""
WORDS = {"none", "failed", "diverged", "error", "crashed"}
"""The words for "no value" that can also be categories."""

_EXPONENT = r"(?:[eE][-+]?\d+)?"
_PLAIN = re.compile(rf"[-+]?(?:(?:\d+\.?\d*|\.\d+){_EXPONENT}|inf|infinity)", re.I | re.A)
_POINT = re.compile(rf"[-+]?(?:\d{{1,3}}(?:,\d{{3}})+(?:\.\d*)?|\d*\.\d+{_EXPONENT})", re.A)
_COMMA = re.compile(rf"[-+]?(?:\d{{1,3}}(?:\.\d{{3}})+(?:,\d*)?|\d*,\d+{_EXPONENT})", re.A)
_GROUPING = re.compile(r"(?<=\d)[ \u00a0\u202f'’](?=\d{3}(?!\d))")
_UNIT = re.compile(r"%$|[$€£¥]")
_ID_NAME = re.compile(r"(?i:trial|run|(trial.|run.)?name|(.*[_ ])?id)|.*[a-z]I[dD]")
_TENSOR = re.compile(
    r"(?:tensor|array|np\.float\d+)\(\[?\s*([^\s,\[\]()]+)\s*\]?(?:, \w+=[^()]*)?\)"
)


def unit_of(cell: str) -> str:
    """'%', a sign of money, or nothing."""
    return "".join(_UNIT.findall(cell))


def _bare(cell: str) -> str:
    return _GROUPING.sub("", _UNIT.sub("", cell.replace("−", "-")).strip().lstrip("'"))


def decimal_mark(cells: Iterable[str], separator: str, so_far: str | None = None) -> str | None:
    """'.' or ','; None if the file has both, or only numbers such as 1,234 that could be either.

    `so_far` is the mark of the file's earlier parts.
    """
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
    if not points and so_far:
        return so_far
    if not points and separator == ";" and either and all("," in cell for cell in either):
        return ","
    return None


def refuse_unclear_points(cells: Iterable[str], name: object) -> None:
    """Semicolons mostly go with decimal commas, so there a point may mark thousands."""
    marked = {_bare(cell) for cell in cells if "." in cell}
    numbers = sorted(filter(_POINT.fullmatch, marked))
    if numbers and all(_COMMA.fullmatch(n) and n.lstrip("+-")[0] != "0" for n in numbers):
        raise InputError(
            f"In {name}, {numbers[0]} could be {numbers[0].replace('.', '')} or a decimal "
            "fraction. Leave out the marks for thousands, or save it with commas between the cells."
        )


def has_worded_categories(cells: Iterable[str]) -> bool:
    """Whether a column has few values, of which one is like 'none' or all are like NA or ?."""
    values = {cell.lower() for cell in cells}
    return len(values) <= 12 and bool(values & WORDS or (values <= MISSING and any(values)))


def twins(cells: Iterable[str]) -> tuple[str, str] | None:
    """Two cells that are one number but two codes, such as 1.1 and 1.10, if there are any."""
    values = set(cells)
    longer = (cell for cell in values if cell.endswith("0") and re.search(r"[.,]\d*[1-9]0+$", cell))
    return min(((c.rstrip("0"), c) for c in longer if c.rstrip("0") in values), default=None)


def text_column(cells: Iterable[str]) -> np.ndarray:
    return np.array([unescaped(cell) or None for cell in cells], dtype=object)


def typed_column(name: str, cells: tuple[str, ...], decimal: str | None) -> np.ndarray:
    """Numbers if every cell is one or is missing, else text."""
    present = {cell for cell in set(cells) if cell.lower() not in MISSING}
    numbers = {cell: parse_number(cell, decimal) for cell in present}
    mixed_units = len(set(map(unit_of, present))) > 1
    words_only = not present and any(cell.lower() in ("none", "failed", "error") for cell in cells)
    # An id such as 12e45678 is no number.
    is_id = _ID_NAME.fullmatch(name) and not all(map(str.isdecimal, cells))
    if is_id or None in numbers.values() or mixed_units or words_only:
        return text_column(cells)
    if all(cell.lstrip("+-").isdecimal() for cell in cells):
        # Ids that look like numbers keep their leading zeros and all their digits.
        padded = any(len(cell) > 18 or (len(cell) > 1 and cell[0] == "0") for cell in cells)
        return np.array(cells, dtype=object) if padded else np.array([int(cell) for cell in cells])
    return np.array([numbers.get(cell, np.nan) for cell in cells], dtype=float)


def parse_number(cell: str, decimal: str | None = None) -> float | None:
    if _PLAIN.fullmatch(cell) and decimal != ",":
        return float(cell)
    if (scalar := printed_scalar(cell)) is not None:
        return scalar
    cell = _bare(cell)
    if decimal == "," and _COMMA.fullmatch(cell):
        cell = cell.replace(".", "").replace(",", ".")
    elif decimal == "." and _POINT.fullmatch(cell):
        cell = cell.replace(",", "")
    return float(cell) if _PLAIN.fullmatch(cell) else None


def printed_scalar(cell: str) -> float | None:
    """The number in tensor(0.55, device='cuda:0'), as a logger writes what it cannot convert."""
    inside = match[1] if cell.endswith(")") and (match := _TENSOR.fullmatch(cell)) else ""
    return float(inside) if inside == "nan" or _PLAIN.fullmatch(inside) else None


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark."""
    return any(parse_number(cell, mark) is not None for mark in ".,")


def culprit(cells: Sequence[str]) -> int:
    """The position of the first cell that is no number even with a decimal comma, or 0."""
    return next((at for at, cell in enumerate(cells) if parse_number(cell, ",") is None), 0)


def unescaped(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from taking text for a formula."""
    return cell[1:] if re.match(r"'[-+=@]", cell) else cell


def tidied(text: object) -> str:
    """As text, in Unicode's compatibility form and with single spaces."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).split())


def commonest_spellings(counts: Counter[str], key: Callable[[str], str]) -> list[str]:
    """One spelling for each `key`, the commonest first. Ties go by the alphabet."""
    first: dict[str, str] = {}
    for spelling in sorted(+counts, key=lambda own: (-counts[own], own)):
        first.setdefault(key(spelling), spelling)
    return list(first.values())
