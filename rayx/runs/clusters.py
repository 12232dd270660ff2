"""Which of a run's samples belong to one group of --split-by."""

from typing import TYPE_CHECKING

import numpy as np

from rayx.runs import layout, upgrade
from rayx.runs.arrays import read_array

if TYPE_CHECKING:
    from rayx.runs.record import Record


def split_by(record: "Record") -> str | None:
    """The column, or the pattern in a file's path, that names the groups."""
    return (record.about.model.schema_ or {}).get("split_by")


def stored_clusters(record: "Record", split: str) -> np.ndarray | None:
    """A number for each sample of val or test, if the run knows their groups."""
    if not (name := split_by(record)):
        return None
    if (file := record.root / layout.clusters_file(split)).is_file():
        return read_array(file)
    return upgrade.clusters_in(record.about, name, record.samples(split)["id"], record.cells(split))
