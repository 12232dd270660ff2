"""A table in a file, as pandas: CSV and its kin, Parquet, JSON Lines or a workbook."""

import gzip
import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import IO, Any

import flatten_dict
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rayx.core.errors import InputError, blaming
from rayx.core.feedback import notice
from rayx.core.location import Location
from rayx.tables.delimited import read_delimited
from rayx.tables.names import CONFIG
from rayx.tables.text import decode
from rayx.tables.workbook import workbook_text

MOST_BYTES = 2**30
_PART_BYTES = 2**22
_DEEPEST = 30
_JSON_START = re.compile(r"(?:[ \t]*(?:(?:#|//|```).*)?\n){0,20}\s*(?:\[\s*)?\{")


def flatten(row: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys joined with '/', as Tune does. Lists become text."""
    flat = flatten_dict.flatten(row, max_flatten_depth=_DEEPEST)
    named = {prefix + "/".join(map(str, path)): value for path, value in flat.items()}
    return {path: _cell(value, path) for path, value in named.items()}


def _cell(value: Any, path: str) -> Any:
    if type(value) in (list, dict):
        return (
            json.dumps(value)
            if len(value) <= 64 or path.startswith(CONFIG)
            else f"[{len(value)} items]"
        )
    if type(value) is int and abs(value) >= 2**63:
        return str(value)
    # Tune writes a float32 NaN as the string "null".
    return np.nan if type(value) is str and value == "null" else value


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


def read_frame(
    file: Location, name: str, *, samples: bool = False
) -> tuple[pd.DataFrame, Counter[str]]:
    """The table, and counts of the lines that are not part of it."""
    content = _content(file, name)
    skipped: Counter[str] = Counter()
    if content[:4] == b"PAR1":
        table = _parquet(content, name)
    elif content[:2] == b"PK":
        table, skipped = read_delimited(
            workbook_text(content, name, MOST_BYTES), name, samples=samples
        )
    elif content[:2] == b"\xd0\xcf" or content[:1] == b"\x80":
        raise InputError(
            f"{name} is an old or locked workbook, or a pickle. Save the table as CSV or .xlsx."
        )
    else:
        text = decode(content, name)
        if _JSON_START.match(text):
            table = pd.DataFrame([flatten(row) for row in _json_table(text, skipped)])
        else:
            table, skipped = read_delimited(text, name, samples=samples)
    return table, skipped


def _content(file: Location, name: str) -> bytes:
    with blaming(f"{name} cannot be read"), file.open() as stream:
        content = stream.read(MOST_BYTES + 1) if file.filesystem is None else stream.read()
        if content[:2] == b"\x1f\x8b":
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise InputError(f"{name} holds more than 1 GiB, the limit for a table.")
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
    with blaming(f"{name} is a damaged Parquet file"):
        about = pq.read_metadata(io.BytesIO(content))
        if about.num_rows * about.num_columns > MOST_BYTES / 4:
            raise InputError(f"{name} holds more than 1 GiB of numbers, the limit for a table.")
        return _plain(pd.read_parquet(io.BytesIO(content)))


def _plain(table: pd.DataFrame) -> pd.DataFrame:
    """With a named index as a column, and only numbers and text in its cells."""
    table = table.reset_index(drop=not any(table.index.names))
    if table.select_dtypes(exclude=["number", "bool", "string"]).empty:
        return table
    rows = pa.Table.from_pandas(table, preserve_index=False).to_pylist()
    return pd.DataFrame(map(flatten, rows))


def noting_skipped(table: pd.DataFrame, skipped: Mapping[str, int], name: str) -> pd.DataFrame:
    if skipped:
        notice(
            f"Skipped in {name}: "
            f"{', '.join(f'{kind}: {count}' for kind, count in skipped.items())}."
        )
    return table


def frames_in(file: Location, name: str) -> Iterator[pd.DataFrame]:
    """A table in parts, so that a large Parquet or CSV file needs little memory."""
    with file.open() as stream:
        head = stream.read(_PART_BYTES)
        packed = (
            head[:2] in (b"PK", b"\x1f\x8b") or b"\0" in head[:400] or head.lstrip()[:1] in b"[{"
        )
        if head[:4] == b"PAR1":
            yield from _parquet_parts(stream, name)
        elif packed or len(head) < _PART_BYTES:
            yield noting_skipped(*read_frame(file, name, samples=True), name)
        else:
            yield from _text_parts(head, stream, name)


def _parquet_parts(stream: IO[bytes], name: str) -> Iterator[pd.DataFrame]:
    with blaming(f"{name} is a damaged Parquet file"):
        file, done = pq.ParquetFile(stream), 0
        for batch in file.iter_batches(2**15):
            part = batch.to_pandas()
            for index in (file.schema_arrow.pandas_metadata or {}).get("index_columns", []):
                if isinstance(index, dict):  # pandas stores consecutive ids only as their range.
                    ids = index["start"] + index["step"] * (done + np.arange(len(part)))
                    part.index = pd.Index(ids, name=index["name"])
            yield _plain(part)
            done += len(part)


def _text_parts(part: bytes, stream: IO[bytes], name: str) -> Iterator[pd.DataFrame]:
    """Each part ends with a whole row, and is read below the lines that head the first."""
    header, lines = "", 0
    while part:
        part += stream.readline()
        while part.count(b'"') % 2 and len(part) < 4 * _PART_BYTES and (line := stream.readline()):
            part += line
        text = decode(part, name)
        if text.strip(" ,;\t\n"):
            table = noting_skipped(*read_delimited(header + text, name, samples=True), name)
            yield table.set_axis(table.index + lines - header.count("\n"))
            header = header or "".join(
                f"{line}\n" for line in text.split("\n")[: table.index[0] - 1]
            )
        part, lines = stream.read(_PART_BYTES), lines + text.count("\n")
