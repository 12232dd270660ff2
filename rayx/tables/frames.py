"""A table in a file, as pandas: CSV and its kin, Parquet, JSON Lines, ARFF or a workbook."""

import gzip
import io
import json
import re
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from typing import IO, Any

import arff
import flatten_dict
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rayx.core.errors import InputError, blaming
from rayx.core.feedback import notice
from rayx.core.location import Location
from rayx.tables.cells import printed_scalar
from rayx.tables.delimited import Delimited, read_delimited
from rayx.tables.header import Hints
from rayx.tables.names import CONFIG
from rayx.tables.text import decode
from rayx.tables.workbook import workbook_text

MOST_BYTES = 2**30
_PART_BYTES, _PART_CELLS = 2**22, 2**19
_DEEPEST = 30
_ARFF_START = re.compile(r"(?:[ \t]*(?:%.*)?\n)*+[ \t]*@relation\s", re.I)
_JSON_START = re.compile(r"(?:[ \t]*(?:(?:#|//|```).*)?\n){0,20}\s*(?:\[\s*)?\{")


def flatten(row: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys joined with '/', as Tune does. Lists become text."""
    flat = flatten_dict.flatten(row, max_flatten_depth=_DEEPEST)
    named = {prefix + "/".join(map(str, path)): value for path, value in flat.items()}
    return {path: _cell(value, path) for path, value in named.items()}


def _cell(value: Any, path: str) -> Any:
    if type(value) in (list, dict):
        whole = len(value) <= 64 or path.startswith(CONFIG)
        return json.dumps(value) if whole else f"[{len(value)} items]"
    if type(value) is int and abs(value) >= 2**63:
        return str(value)
    if type(value) is str and (scalar := printed_scalar(value)) is not None:
        return scalar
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


def read_frame(file: Location, name: str, hints: Hints) -> tuple[pd.DataFrame, Counter[str]]:
    """The table, and counts of the lines that are not part of it.

    For trials, `attrs["nans"]` has the (row, column) of each NaN that was written, and is no gap.
    """
    content = _content(file, name)
    skipped: Counter[str] = Counter()
    if content[:4] == b"PAR1":
        table = _parquet(content, name, hints)
    elif content[:2] == b"PK":
        table, skipped = read_delimited(workbook_text(content, name, MOST_BYTES), name, hints)
    elif content[:2] == b"\xd0\xcf" or content[:1] == b"\x80":
        raise InputError(
            f"{name} is an old or locked workbook, or a pickle. Save the table as CSV or .xlsx."
        )
    else:
        text = decode(content, name)
        if _JSON_START.match(text):
            table = pd.DataFrame(rows := [flatten(row) for row in _json_table(text, skipped)])
            if not hints.samples:
                cells = ((at, key, v) for at, row in enumerate(rows) for key, v in row.items())
                table.attrs["nans"] = {(at, key) for at, key, value in cells if value != value}
        elif _ARFF_START.match(text):
            table = _arff(text, name)
        else:
            table, skipped = read_delimited(text, name, hints)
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


def _arff(text: str, name: str) -> pd.DataFrame:
    """`attrs["nominal"]` has the columns that are declared as categories."""
    with blaming(f"{name} cannot be read as ARFF", "Save the table as CSV."):
        found = arff.loads(text)
    table = pd.DataFrame(found["data"], columns=[key for key, _ in found["attributes"]])
    table.attrs["nominal"] = [key for key, kind in found["attributes"] if isinstance(kind, list)]
    return table


def without_repeats(
    table: pd.DataFrame, name: str, *, vital: Container[str] | None
) -> pd.DataFrame:
    """Without the columns that repeat another's name and cells. One with other cells keeps its
    new name, unless it is `vital`, as all are without a list.
    """
    repeats = table.attrs.pop("repeats", {})
    same = [own for own, first in repeats.items() if table[own].equals(table[first])]
    for own, first in repeats.items():
        if own not in same and (vital is None or first in vital):
            raise InputError(
                f"{name} has more than one column called {first}, and they differ. Rename them."
            )
        fate = "is the same as the first, and is left out" if own in same else f"is called {own}"
        notice(f"{name} has more than one column called {first}. The later one {fate}.")
    return table.drop(columns=same)


def _parquet(content: bytes, name: str, hints: Hints) -> pd.DataFrame:
    with blaming(f"{name} is a damaged Parquet file"):
        about = pq.read_metadata(io.BytesIO(content))
        if about.num_rows * about.num_columns > MOST_BYTES / 4:
            raise InputError(f"{name} holds more than 1 GiB of numbers, the limit for a table.")
        return _plain(pd.read_parquet(io.BytesIO(content)), hints)


def _plain(table: pd.DataFrame, hints: Hints) -> pd.DataFrame:
    """With a named index as a column; and only numbers and text in its cells, unless the model
    prepares those itself.
    """
    table = table.reset_index(drop=not any(table.index.names))
    if hints.own_type or table.select_dtypes(exclude=["number", "bool", "string"]).empty:
        return table
    rows = pa.Table.from_pandas(table, preserve_index=False).to_pylist()
    return pd.DataFrame(map(flatten, rows))


def notice_skipped(skipped: Counter[str], name: str) -> None:
    if counts := ", ".join(f"{kind}: {count}" for kind, count in (+skipped).items()):
        notice(f"Skipped in {name}: {counts}.")


def frames_in(file: Location, name: str, hints: Hints) -> Iterator[pd.DataFrame]:
    """A table in parts, so that a large Parquet or CSV file needs little memory."""
    with file.open() as stream:
        head = stream.read(_PART_BYTES)
        packed = head[:2] in (b"PK", b"\x1f\x8b") or b"\0" in head[:400]
        if head[:4] == b"PAR1":
            yield from _parquet_parts(stream, name, hints)
        elif packed or len(head) < _PART_BYTES or head.lstrip(b"\xef\xbb\xbf \r\n")[:1] in b"[{%@":
            table, skipped = read_frame(file, name, hints)
            notice_skipped(skipped, name)
            yield table
        else:
            reader = Delimited(_lines(head, stream, name), name, hints)
            yield from reader.tables(_PART_CELLS)
            notice_skipped(reader.skipped, name)


def _parquet_parts(stream: IO[bytes], name: str, hints: Hints) -> Iterator[pd.DataFrame]:
    with blaming(f"{name} is a damaged Parquet file"):
        file, done = pq.ParquetFile(stream), 0
        for batch in file.iter_batches(2**15):
            yield from_arrow(pa.Table.from_batches([batch], file.schema_arrow), done, hints)
            done += len(batch)


def from_arrow(rows: pa.Table, first: int, hints: Hints) -> pd.DataFrame:
    """Consecutive rows of a Parquet file, which has `first` rows before them."""
    part = rows.to_pandas()
    for index in (rows.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict):  # pandas stores consecutive ids only as their range.
            ids = index["start"] + index["step"] * (first + np.arange(len(part)))
            part.index = pd.Index(ids, name=index["name"])
    return _plain(part, hints)


def _lines(part: bytes, stream: IO[bytes], name: str) -> Iterator[str]:
    while part:
        yield from io.StringIO(decode(part + stream.readline(), name))
        part = stream.read(_PART_BYTES)
