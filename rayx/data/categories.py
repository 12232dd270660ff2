"""The categories of a column. A code is text: 1.1 and 1.10 are two, and 31101E1 is no number."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rayx.tables.cells import commonest_spellings, tidied

_WHOLE = re.compile(r"[-+]?\d+(?:[.,]0+)?")
_DECIMAL = re.compile(r"[-+]?\d+(?:[.,]\d+)?")
_TRUTH = {"true": "1", "false": "0"}


def _spelling(cell: Any) -> str:
    if pd.isna(cell):
        return ""
    if isinstance(cell, float | np.floating):
        return f"{cell:.15g}"
    return tidied(cell)


def _key(spelling: str) -> str:
    """A spelling without its letter case, a last full stop and the kind of decimal mark."""
    key = spelling.casefold().rstrip(".")
    return key.replace(",", ".") if _DECIMAL.fullmatch(key) else _TRUTH.get(key, key)


def categories_in(cells: pd.Series) -> list[str]:
    """A column's categories: the commonest first, each in its commonest spelling."""
    counts: Counter[str] = Counter()
    for cell, count in cells.value_counts(dropna=False).items():
        counts[_spelling(cell)] += count
    return commonest_spellings(counts, _key)


def positions(cells: pd.Series, names: Sequence[str]) -> np.ndarray:
    """The position of each cell among `names`, or −1.

    A spreadsheet turns 007 into 7, and pandas 7 into 7.0. So a whole number that is not found as it
    is written is looked up by its value, as is a cell that holds a number and no text.
    """
    place = {_key(name): at for at, name in enumerate(names)}
    values = {at: float(key) for key, at in place.items() if _DECIMAL.fullmatch(key)}

    def position(cell: Any) -> int:
        key = _key(_spelling(cell))
        if key in place or not (_WHOLE if isinstance(cell, str) else _DECIMAL).fullmatch(key):
            return place.get(key, -1)
        equal = [at for at, value in values.items() if value == float(key) < 2**53]
        return equal[0] if len(equal) == 1 else -1

    which, distinct = pd.factorize(cells, use_na_sentinel=False)
    return np.array([position(cell) for cell in distinct], np.int64)[which]


def known_as(values: Sequence[Any], known: Sequence[Any]) -> dict[Any, Any]:
    """For each value that spells just one of the `known` categories, that category."""
    counts = Counter(_key(_spelling(each)) for each in known)
    clear = [each for each in known if counts[_key(_spelling(each))] == 1]
    found = positions(pd.Series(values, dtype=object), list(map(_spelling, clear)))
    return {value: clear[at] for value, at in zip(values, found, strict=True) if at >= 0}
