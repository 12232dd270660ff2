"""An array that is too large to hold, in a temporary file, read a few rows at a time."""

import os
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from rayx.core.errors import InputError, blaming
from rayx.core.memory import check_fits
from rayx.data.sparse import SparseRows

MOST_BYTES = 2**27
"""A larger array goes to the file."""


class Spool:
    """Collects batches, in memory while they are few."""

    def __init__(self) -> None:
        self._held: list[Any] = []
        self._file: int | None = None
        self._count = 0

    def add(self, batch: Any) -> None:
        if isinstance(batch, SparseRows):  # They are small as they are.
            self._held.append(batch)
            return
        if not self._count:
            self._like = batch[:1].copy()
        if batch.shape[1:] != self._like.shape[1:]:
            raise InputError("The samples differ in shape. Resize or pad them to one.")
        self._held.append(batch.astype(self._like.dtype, casting="same_kind", copy=False))
        self._count += len(batch)
        if self._count * self._like.nbytes > MOST_BYTES:
            where = f"The data cannot be kept in {tempfile.gettempdir()}"
            with blaming(where, "Set TMPDIR to a folder on a disk with room for it."):
                self._write()

    def _write(self) -> None:
        if self._file is None:
            with tempfile.TemporaryFile() as nameless:  # It goes with the process, in any case.
                self._file = os.dup(nameless.fileno())
            weakref.finalize(self, os.close, self._file)
        with open(self._file, "wb", closefd=False) as file:
            while self._held:
                file.write(np.ascontiguousarray(self._held.pop(0)).data)

    def read(self, rows: np.ndarray) -> np.ndarray:
        assert self._file is not None
        check_fits(len(rows) * self._like.nbytes, "The part of the data that is needed at once")
        found = np.empty((len(rows), *self._like.shape[1:]), self._like.dtype)
        for at, row in enumerate(rows.tolist()):
            os.preadv(self._file, [found[at : at + 1].data], row * self._like.nbytes)
        return found

    def array(self) -> Any:
        if self._file is None:
            return np.concatenate(self._held)
        return Rows(self, np.arange(self._count), self._like)


class Rows:
    """Stands for an array. Taking rows reads nothing; `np.asarray` and pickling read them."""

    def __init__(self, spool: Spool, rows: np.ndarray, like: np.ndarray) -> None:
        self._spool, self._rows, self._like = spool, rows, like
        self.ndim, self.dtype = like.ndim, like.dtype
        self.shape, self.nbytes = (len(rows), *like.shape[1:]), len(rows) * like.nbytes

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, int | np.integer):
            return self._spool.read(self._rows[[int(rows)]])[0]
        if isinstance(rows, tuple):
            return np.asarray(self)[rows]
        return Rows(self._spool, self._rows[rows], self._like)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[at] for at in range(len(self)))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self._spool.read(self._rows), dtype)

    def __reduce__(self) -> Any:
        return np.asarray, (np.asarray(self),)
