"""Tables of trials: CSV, Parquet and JSON Lines."""

import gzip
import io
import json
import re
import zlib
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from rayx.errors import InputError, describe
from rayx.runs.delimited import read_delimited, typed_column
from rayx.runs.location import Location
from rayx.runs.log import TrialLog
from rayx.runs.names import plain_name
from rayx.runs.text import decode

MOST_BYTES = 2**30
_DEEPEST = 30
_JSON_START = re.compile(r"(?:[ \t]*(?:(?:#|//|```).*)?\n){0,20}\s*(?:\[\s*)?\{")
_FAILED = {"error", "errored", "fail", "failed", "failure", "crashed", "killed", "diverged"}
_RUNNING = {"running", "pending", "paused", "waiting", "scheduled"}


def flatten(row: Mapping[str, Any], prefix: str = "", depth: int = 0) -> dict[str, Any]:
    """Nested keys joined with '/', as Tune does. Lists become text."""
    flat: dict[str, Any] = {}
    for key, value in row.items():
        kind = type(value)
        if kind is dict and depth < _DEEPEST:
            flat.update(flatten(value, f"{prefix}{key}/", depth + 1))
        elif kind is list or kind is dict:
            flat[f"{prefix}{key}"] = (
                json.dumps(value) if len(value) <= 64 else f"[{len(value)} items]"
            )
        elif kind is int and abs(value) >= 2**63:
            flat[f"{prefix}{key}"] = str(value)
        else:
            # Tune writes a float32 NaN as the string "null".
            flat[f"{prefix}{key}"] = np.nan if value == "null" else value
    return flat


def json_rows(text: str, skipped: Counter[str]) -> list[dict[str, Any]]:
    """The objects on the lines of `text`. Other lines are counted."""
    rows = []
    for line in text.split("\n"):
        if not line.strip():
            continue
        try:
            row = json.loads(line.strip().strip("\0").rstrip(","))
        except (ValueError, RecursionError):
            row = None
        if isinstance(row, dict):
            rows.append(row)
        else:
            skipped["cut or damaged lines"] += 1
    return rows


def read_table(file: Location, name: str) -> TrialLog:
    content = _content(file, name)
    skipped: Counter[str] = Counter()
    if content[:4] == b"PAR1":
        table = _parquet(content, name)
    elif content[:2] in (b"PK", b"\xd0\xcf") or content[:1] == b"\x80":
        raise InputError(f"{name} is a workbook, an archive or a pickle. Save the table as CSV.")
    else:
        text = decode(content, name)
        if _JSON_START.match(text):
            table = pd.DataFrame([flatten(row) for row in _json_table(text, skipped)])
        else:
            table, skipped = read_delimited(text, name)
    return from_frame(table, name, skipped)


def from_frame(table: pd.DataFrame, name: str, skipped: Counter[str] | None = None) -> TrialLog:
    """Give a foreign table the columns `trial` and `status`."""
    if table.empty:
        raise InputError(f"{name} holds no trials.")
    table = table.rename(columns=lambda column: str(column).strip())
    if not table.columns.is_unique:
        raise InputError(
            f"{name} has two columns called {table.columns[table.columns.duplicated()][0]}."
        )
    table = table.apply(_numbers_from_text)
    by_name = {plain_name(column): column for column in table.columns}

    def first(*names: str) -> pd.Series | None:
        return next((table[by_name[name]] for name in names if name in by_name), None)

    ids, states = (
        first("trial", "trialid", "trialname", "runid", "id", "number", "name"),
        first("status", "state"),
    )
    if (
        "status" in table
        and not table["status"].isin(["finished", "failed", "running", "pruned"]).all()
    ):
        table = table.rename(columns={"status": "reported_status"})
    words = (
        pd.Series("", table.index) if states is None else states.astype(str).str.strip().str.lower()
    )
    status = np.select(
        [words.isin(_FAILED), words.isin(_RUNNING), words == "pruned"],
        ["failed", "running", "pruned"],
        "finished",
    )
    table = table.assign(trial=np.arange(len(table)) if ids is None else ids, status=status)
    return TrialLog(name, table, skipped or Counter())


def _numbers_from_text(cells: pd.Series) -> pd.Series:
    """Some exporters write every number as text, and some write "n/a" among numbers."""
    if cells.index.name == "line" or not (
        cells.dtype == object or pd.api.types.is_string_dtype(cells)
    ):
        return cells
    cells = cells.map(lambda cell: cell if pd.api.types.is_scalar(cell) else str(cell))
    text = cells.map(str, na_action="ignore").fillna("").astype(str).str.strip()
    typed = typed_column(str(cells.name), tuple(text), None)
    return cells if typed.dtype == object else pd.Series(typed, cells.index)


def _content(file: Location, name: str) -> bytes:
    try:
        with file.open() as stream:
            content = stream.read(MOST_BYTES + 1) if file.filesystem is None else stream.read()
        if content[:2] == b"\x1f\x8b":
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MOST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{name} cannot be read ({describe(error)}).") from None
    if len(content) > MOST_BYTES:
        raise InputError(f"{name} holds more than 1 GiB, the limit for a table of trials.")
    return content


def _json_table(text: str, skipped: Counter[str]) -> list[dict[str, Any]]:
    """JSON Lines, or one array of objects."""
    if text.lstrip()[0] == "[":
        try:
            return [row for row in json.loads(text) if isinstance(row, dict)]
        except (ValueError, RecursionError):
            pass
    return json_rows(text, skipped)


def _parquet(content: bytes, name: str) -> pd.DataFrame:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        rows = pq.ParquetFile(pa.BufferReader(content)).read().to_pylist()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{name} is a damaged Parquet file ({describe(error)}).") from None
    return pd.DataFrame([flatten(row) for row in rows])
