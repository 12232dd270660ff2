"""A Parquet file that is too large to read at once."""

import math
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet as pq

from rayx.core.errors import blaming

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
