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
    """Writes a table in parts. A local file appears, or is replaced, only once it is whole. One at
    a URI must be new, and is removed again after a failure.
    """

    def __init__(self, path: str | Path) -> None:
        self._target = self._partial = Location.of(path)
        self._parquet: Any = None
        self._is_empty = True
        with _writing(path):
            if remote := self._target.filesystem:
                if self._target.is_file():
                    raise InputError(f"{path} exists already. Remove it, or choose another --out.")
                self._file = remote.open_output_stream(self._target.path, compression=None)
            else:
                self._partial = self._target.parent / f".{self._target.name}.{os.getpid()}.partial"
                Path(self._target.parent.path).mkdir(parents=True, exist_ok=True)
                self._file = Path(self._partial.path).open("wb")  # noqa: SIM115

    def add(self, rows: pd.DataFrame) -> None:
        with _writing(str(self._target)):
            if self._target.name.lower().endswith(".csv"):
                self._file.write(csv_bytes(rows, header=self._is_empty))
            else:
                table = pa.Table.from_pandas(rows, preserve_index=False)
                self._parquet = self._parquet or pq.ParquetWriter(self._file, table.schema)
                self._parquet.write_table(table)
        self._is_empty = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        whole = False
        try:
            with _writing(str(self._target)):
                with self._file:
                    if self._parquet:
                        self._parquet.close()
                if failure is None and self._partial != self._target:
                    Path(self._partial.path).replace(self._target.path)
                whole = failure is None
        finally:
            if not whole:
                self._partial.remove()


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
