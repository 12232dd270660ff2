"""`--by`: the group of each test sample, and multiplicity within the groups."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.audit import wilson_interval
from rayx.errors import InputError, describe, listing, nearest
from rayx.runs.frames import read_frame
from rayx.runs.location import Location
from rayx.runs.names import find_column
from rayx.runs.rashomon import RashomonSet

_MOST_GROUPS = 200


def by_sample_group(found: RashomonSet, source: Any) -> list[dict[str, Any]]:
    """The intervals are for the sampling of the test data, with the members as they are."""
    sources = found.record.manifest.get("sources", {})
    own = sources.get("test", sources.get("data"))
    if (
        isinstance(source, str)
        and ":" not in source
        and not Path(source).is_file()
        and isinstance(own, str)
        and Path(own).is_file()
    ):
        source = f"{own}:{source}"  # A bare name is one in the run's own data.
    groups = _groups(found.record.samples("test"), source)
    changed = found.predicted != found.reference_predicted
    rows = []
    for name in sorted(set(groups)):
        own = groups == name
        count, total = int(changed[:, own].any(0).sum()), int(own.sum())
        rows.append(
            {
                "group": name,
                "samples": total,
                "ambiguity": count / total,
                "interval": wilson_interval(count, total),
                "discrepancy": float(changed[:, own].mean(1).max(initial=0)),
                "vpr": float(found.viable_range[own].mean()),
            }
        )
    return sorted(rows, key=lambda row: -row["ambiguity"])


def _groups(samples: pd.DataFrame, source: Any) -> np.ndarray:
    values = _named(source) if isinstance(source, str | Path) else pd.Series(np.ravel(source))
    rows = samples["row"] if "row" in samples else samples["id"].str.rpartition("/")[2].astype(int)
    if len(values) != len(samples):
        if len(values) <= rows.max():
            raise InputError(
                f"--by has {len(values):,} values. It needs one for each of the {len(samples):,} "
                "test samples, or for each row of the data that they came from (at least "
                f"{rows.max() + 1:,})."
            )
        values = values.iloc[rows.to_numpy()]
    names = np.array(
        [
            "(missing)" if pd.isna(v) or v == "" else f"{v:g}" if isinstance(v, float) else str(v)
            for v in values
        ]
    )
    if len(set(names)) > _MOST_GROUPS:
        raise InputError(
            f"--by has {len(set(names)):,} different values. Put them into at most "
            f"{_MOST_GROUPS} groups."
        )
    return names


def _named(source: str | Path) -> pd.Series:
    """FILE, or FILE:NAME for a column or an array in it."""
    file, _, name = (
        (str(source), "", "") if Location.of(source).is_file() else str(source).rpartition(":")
    )
    if not file or not Location.of(file).is_file():
        raise InputError(f"--by {source} names no file. Write FILE:COLUMN, or FILE.npz:ARRAY.")
    if not file.lower().endswith((".npy", ".npz")):
        table = read_frame(Location.of(file), file, samples=True)[0]
        if not name and table.shape[1] > 1:
            raise InputError(
                f"Say which column holds the groups: --by {file}:COLUMN. It has "
                f"{listing(table.columns)}."
            )
        return table[find_column(name, list(table.columns), "column") if name else table.columns[0]]
    try:
        loaded = np.load(io.BytesIO(Location.of(file).read()), allow_pickle=False)
        if not isinstance(loaded, np.ndarray) and name not in loaded:
            raise InputError(f"{file} has no array {name!r}. {nearest(name, loaded.files)}")
        return pd.Series((loaded if isinstance(loaded, np.ndarray) else loaded[name]).ravel())
    except InputError:
        raise
    except (ValueError, OSError, EOFError) as error:
        raise InputError(
            f"{file} cannot be read ({describe(error)}). Save text as a string array."
        ) from None
