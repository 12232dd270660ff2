"""Files that users take away: tables as CSV or Parquet, reports and models."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rayx.core.errors import InputError
from rayx.core.location import Location

TABLE_SUFFIXES = (".csv", ".parquet")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


@contextmanager
def _writing(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be written ({error.strerror or error}).") from None


def save(path: str | Path, content: bytes) -> None:
    with _writing(path):
        Location.of(path).write(content)


def export_table(table: pd.DataFrame, path: str | Path) -> None:
    if str(path).lower().endswith(".csv"):
        save(path, csv_bytes(table, header=True))
        return
    mixed = [name for name in table if len({type(value) for value in table[name].dropna()}) > 1]
    buffer = io.BytesIO()
    texts = {name: table[name].map(str, na_action="ignore") for name in mixed}
    table.assign(**texts).to_parquet(buffer, index=False)
    save(path, buffer.getvalue())


class TableWriter:
    """Writes a local table in parts. The file appears, or is replaced, only once it is whole."""

    def __init__(self, path: str | Path) -> None:
        if "://" in str(path):
            raise InputError(f"{path} is a URI. Write to a local file, and copy it afterwards.")
        self._path = Path(path).expanduser()
        self._partial = self._path.with_name(f".{self._path.name}.{os.getpid()}.partial")
        self._parquet: Any = None
        with _writing(path):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._partial.open("wb")

    def add(self, rows: pd.DataFrame) -> None:
        with _writing(self._path):
            if self._path.suffix.lower() == ".csv":
                self._file.write(csv_bytes(rows, header=not self._file.tell()))
                return
            table = pa.Table.from_pandas(rows, preserve_index=False)
            self._parquet = self._parquet or pq.ParquetWriter(self._file, table.schema)
            self._parquet.write_table(table)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            with _writing(self._path), self._file:
                if self._parquet:
                    self._parquet.close()
                self._file.flush()
                if failure is None:
                    self._partial.replace(self._path)
        finally:
            self._partial.unlink(missing_ok=True)


def csv_bytes(table: pd.DataFrame, *, header: bool) -> bytes:
    safe = table.apply(lambda c: c if pd.api.types.is_numeric_dtype(c) else c.map(_as_text))
    text = safe.rename(columns=_as_text).to_csv(index=False, header=header)
    mark = "\ufeff" if header and not text.isascii() else ""  # It makes Excel read UTF-8.
    return (mark + text).encode(errors="replace")


def _as_text(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running =1+1. rayx's reader removes it."""
    risky = isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{value}" if risky else value


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Its rows, with None for an empty cell."""
    return table.astype(object).where(table.notna(), None).to_dict("records")
