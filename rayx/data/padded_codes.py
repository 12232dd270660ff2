"""Whether a fitted model knows the postcode 01002 as that text, or as pandas reads it, 1002.

CatBoost keeps only hashes of its categories, and a step of the user's own may hide an encoder's.
So the model is asked: it treats a spelling that it does not know as it treats a made-up word.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rayx.core.errors import InputError
from rayx.data.own_cells import own_cells
from rayx.data.schema import Encoder

_TRIED_ROWS = 512
_MADE_UP = "not a code"


def with_codes_as_fitted(
    table: pd.DataFrame, written: pd.DataFrame, encoder: Encoder, file: str
) -> pd.DataFrame:
    """`table`, with those columns of `written` that the model knows as text in place of numbers."""
    written = written.where(table[list(written)].notna())
    forms = (table, table.assign(**written))
    taken = (own for own in forms if _seen(_few(own), encoder) is not None)
    if (working := next(taken, None)) is None:
        return table
    texts = [name for name in written if _is_text(name, *forms, working, encoder, file)]
    return table.assign(**written[texts])


def _is_text(
    name: str,
    numbers: pd.DataFrame,
    texts: pd.DataFrame,
    working: pd.DataFrame,
    encoder: Encoder,
    file: str,
) -> bool:
    """Whether the model knows the column `name` as text. While that is tried, the other columns
    are those of `working`, a form of the table that the model takes.
    """
    padded = _few(texts[texts[name].str.match(r"\s*0\d", na=False)])[name]
    if padded.empty:  # --missing has named them all.
        return False
    rows = working.loc[padded.index]
    spellings: Sequence[Any] = (numbers.loc[padded.index, name], padded, _MADE_UP)
    number, text, unknown = (_seen(rows.assign(**{name: own}), encoder) for own in spellings)
    if number is None or text is None or unknown is None or not _differing(number, text):
        return number is None and text is not None
    as_number, as_text = _differing(number, unknown), _differing(text, unknown)
    if 2 * min(as_number, as_text) > max(as_number, as_text):
        raise InputError(
            f"{name} in {file} has codes such as {padded.iloc[0].strip()}, and the model gives "
            "other outputs for them as text than as numbers. Give the table with the types that "
            "the model was fitted on: as a DataFrame, a Parquet file, or file.py:function."
        )
    return as_text > as_number


def _few(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.iloc[:: 1 + len(rows) // _TRIED_ROWS]


def _seen(rows: pd.DataFrame, encoder: Encoder) -> np.ndarray | None:
    """What the model makes of each row, or None if it cannot take them."""
    try:
        found = own_cells(rows, {"columns": encoder.columns}, encoder, "the table")
    except InputError:
        return None
    return np.asarray(found.inputs if found.outputs is None else found.outputs)


def _differing(first: np.ndarray, second: np.ndarray) -> int:
    """In how many rows."""
    return int((~np.isclose(first, second, equal_nan=True)).reshape(len(first), -1).any(1).sum())
