"""What a run stores to know its samples again, and to know which of them belong together."""

from dataclasses import dataclass

import numpy as np

from rayx.analysis.overlap import were_copied
from rayx.data.digests import digests_of, has_own_cells, mixed, text_digests
from rayx.data.split import SPLIT_NAMES
from rayx.data.splitting import Splits
from rayx.runs import Record, RunWriter, layout
from rayx.runs.arrays import read_array

CELLS, INPUTS, GROUPS = "cells", "inputs", "groups"
"""What hashes are made of: a table's cells, a network's inputs, or the names of --split-by."""
_SPARE_BITS = 8


@dataclass(frozen=True, eq=False)
class Hashes:
    """Hashes of one split's samples. They are sorted, salted for the run, and so short that about
    one in 400 of all other samples matches one. So no sample can be read back from them.
    """

    values: np.ndarray
    salt: str

    @classmethod
    def of(cls, digests: np.ndarray, salt: str = "") -> "Hashes":
        return cls(np.sort(_shortened(digests, salt, len(digests))), salt)

    @classmethod
    def stored(cls, record: Record, split: str, kind: str) -> "Hashes | None":
        file = record.root / layout.hashes_file(split, kind)
        if not file.is_file():
            return None
        return cls(read_array(file), record.about.data.splits["train"].fingerprint)

    def were_copied_to(self, digests: np.ndarray) -> bool:
        """Whether more of those samples are among these than chance would have it."""
        return were_copied(_shortened(digests, self.salt, len(self.values)), self.values)


def _shortened(digests: np.ndarray, salt: str, among: int) -> np.ndarray:
    bits = min(32, among.bit_length() + _SPARE_BITS)
    return (mixed(digests ^ text_digests([salt])) >> np.uint64(64 - bits)).astype(np.uint32)


def write_hashes_and_clusters(writer: RunWriter, splits: Splits) -> None:
    by_cells = has_own_cells((splits[name] for name in SPLIT_NAMES), splits.schema)
    for name in SPLIT_NAMES:
        split = splits[name]
        kind = CELLS if by_cells else INPUTS
        digests = {kind: digests_of(split, splits.schema, by_cells=by_cells)}
        if split.groups is not None and name != "test":
            digests[GROUPS] = text_digests(set(split.groups))
        if split.clusters is not None and name != "train":
            writer.add_array(layout.clusters_file(name), split.clusters)
        for kind, own in digests.items():
            hashes = Hashes.of(own, splits.train.fingerprint)
            writer.add_array(layout.hashes_file(name, kind), hashes.values)
