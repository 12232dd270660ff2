"""Tables as CSV or Parquet files."""

import io
from pathlib import Path
from typing import Any

import pandas as pd

from rayx.errors import InputError
from rayx.runs.location import Location

TABLE_SUFFIXES = (".csv", ".parquet")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def save(path: str | Path, content: bytes) -> None:
    try:
        Location.of(path).write(content)
    except OSError as error:
        raise InputError(f"{path} cannot be written ({error.strerror or error}).") from None


def export_table(table: pd.DataFrame, path: str | Path) -> None:
    if str(path).lower().endswith(".csv"):
        safe = table.apply(lambda c: c if pd.api.types.is_numeric_dtype(c) else c.map(_as_text))
        # The byte order mark makes Excel read UTF-8.
        mark = (
            ""
            if (text := safe.rename(columns=_as_text).to_csv(index=False)).isascii()
            else "\ufeff"
        )
        save(path, (mark + text).encode(errors="replace"))
        return
    mixed = [name for name in table if len({type(value) for value in table[name].dropna()}) > 1]
    buffer = io.BytesIO()
    table.assign(**{name: table[name].map(str, na_action="ignore") for name in mixed}).to_parquet(
        buffer, index=False
    )
    save(path, buffer.getvalue())


def _as_text(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running =1+1. rayx's reader removes it."""
    risky = isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{value}" if risky else value
