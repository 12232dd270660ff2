"""A table in a file, as pandas: CSV and its kin, Parquet, JSON Lines or a workbook."""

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
from rayx.runs.delimited import read_delimited
from rayx.runs.location import Location
from rayx.runs.text import decode

MOST_BYTES = 2**30
_DEEPEST = 30
_JSON_START = re.compile(r"(?:[ \t]*(?:(?:#|//|```).*)?\n){0,20}\s*(?:\[\s*)?\{")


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


def read_frame(file: Location, name: str) -> tuple[pd.DataFrame, Counter[str]]:
    """The table, and counts of the lines that are not part of it."""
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
    return table, skipped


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
