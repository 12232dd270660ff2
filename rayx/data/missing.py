"""`--missing`: words and numbers that stand for no value."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rayx.data.columns import holds_dates, number_of, words_of
from rayx.tables.cells import parse_number
from rayx.tables.names import plain_name


def without_words(
    table: pd.DataFrame, words: Sequence[str], labels: Sequence[str], codes: Sequence[str]
) -> pd.DataFrame:
    """With gaps in their place. A column that is left with only numbers becomes one of numbers,
    unless it holds `codes`. In `labels` and the like, a number such as −1 stays what it is.
    """
    numbers = [number for word in words if (number := parse_number(word)) is not None]
    lower = {word.casefold() for word in words if parse_number(word) is None}
    kept, coded, table = set(map(plain_name, labels)), set(map(plain_name, codes)), table.copy()
    for name, cells in table.items():
        own = [] if plain_name(name) in kept else numbers
        if cells.dtype.kind in "fiu":
            table[name] = cells.mask(cells.isin(own))
        elif cells.dtype.kind == "O":
            which, distinct = pd.factorize(words_of(cells))
            values = [number_of(word, table.attrs.get("decimal")) for word in distinct]
            pairs = zip(distinct, values, strict=True)
            gaps = np.array([word.casefold() in lower or value in own for word, value in pairs])
            amounts = all(gap or value is not None for gap, value in zip(gaps, values, strict=True))
            amounts = amounts and plain_name(name) not in coded | kept
            if gaps.any() and amounts and not holds_dates(cells):
                table[name] = np.where(gaps, np.nan, np.array(values, float))[which]
            elif gaps.any():
                table[name] = cells.mask(gaps[which])
    return table
