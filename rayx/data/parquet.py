"""A Parquet file that is too large to read at once."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rayx.core.errors import blaming
from rayx.core.location import Location
from rayx.core.user_code import names_a_function

_SUFFIXES = (".parquet", ".pq")
MOST_CELLS = 2**26
"""A larger file is read in parts. This many numbers take 512 MiB."""
_SAMPLED_CELLS, _MOST_LEVELS = 2**23, 5000


def _cells_in(file: Path) -> int:
    with blaming(f"{file.name} is a damaged Parquet file"):
        about = pq.read_metadata(file)
    return int(about.num_rows * about.num_columns)


def is_large_parquet(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(4) == b"PAR1" and _cells_in(file) > MOST_CELLS


def representative_rows(parts: Iterable[pd.DataFrame], file: Path) -> pd.DataFrame:
    """Rows from all over the file, and some for every class and category, however rare."""
    step, chosen = math.ceil(_cells_in(file) / _SAMPLED_CELLS), []
    seen: dict[Any, set[Any]] = defaultdict(set)
    for part in parts:
        rows = set(range(0, len(part), step))
        for name, cells in part.reset_index(drop=True).items():
            if len(seen[name]) <= _MOST_LEVELS:
                new = cells[~cells.isin(seen[name])].dropna()
                seen[name].update(new.unique()[: _MOST_LEVELS + 1])
                if len(seen[name]) <= _MOST_LEVELS:
                    rows.update(new.groupby(new, observed=True).head(2).index)
        chosen.append(part.iloc[sorted(rows)])
    return pd.concat(chosen, ignore_index=True)


@dataclass(frozen=True)
class ParquetRows:
    """Consecutive rows of a large table, as a source of new samples."""

    table: pa.Table
    first: int
    """The number of its first row in the whole table."""
    in_file: int
    """The same within its file, from which pandas would restore a range of ids."""


@dataclass(frozen=True)
class RowGroup:
    """A part of a Parquet file that can be read by itself."""

    file: Location
    number: int
    first: int
    in_file: int
    rows: int

    def parts(self, size: int) -> Iterator[ParquetRows]:
        with blaming(f"{self.file} is a damaged Parquet file"), self.file.open() as stream:
            content, done = pq.ParquetFile(stream), 0
            for batch in content.iter_batches(size, [self.number]):
                table = pa.Table.from_batches([batch], content.schema_arrow)
                yield ParquetRows(table, self.first + done, self.in_file + done)
                done += len(batch)


def parquet_files(source: Any) -> list[Location]:
    """Those that a path or a URI names: one, or all in and below a folder, by their names."""
    if not isinstance(source, str | Path) or names_a_function(source):
        return []
    if (place := Location.of(source)).is_file():
        return [place] * place.name.lower().endswith(_SUFFIXES)
    return list(_files_in(place))


def _files_in(folder: Location) -> Iterator[Location]:
    folders, files = ([own for own in names if own[0] not in "._"] for names in folder.entries())
    yield from (folder / name for name in files if name.lower().endswith(_SUFFIXES))
    for name in folders:
        yield from _files_in(folder / name)


def row_groups(files: Sequence[Location]) -> list[RowGroup]:
    found, first = [], 0
    for file in files:
        with blaming(f"{file} is a damaged Parquet file"), file.open() as stream:
            about, start = pq.read_metadata(stream), first
        for number in range(about.num_row_groups):
            found.append(
                RowGroup(file, number, first, first - start, about.row_group(number).num_rows)
            )
            first += found[-1].rows
    return [own for own in found if own.rows]
