""".npy files, written whole and read in parts."""

import io
import math
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from rayx.core.errors import InputError, blaming
from rayx.core.location import Location


def write_array(file: Location, array: np.ndarray) -> None:
    buffer = io.BytesIO()
    np.save(buffer, np.ascontiguousarray(array), allow_pickle=False)
    file.write(buffer.getbuffer())


def undamaged(file: Location) -> AbstractContextManager[None]:
    return blaming(f"{file} is missing or damaged", "Copy the folder again.")


def read_array(file: Location) -> np.ndarray:
    with undamaged(file):
        return np.load(io.BytesIO(file.read()), allow_pickle=False)


@dataclass(eq=False)
class ArrayFile:
    """An .npy file of shape (rows, samples, ...)."""

    location: Location

    @cached_property
    def header(self) -> tuple[tuple[int, ...], np.dtype[Any], int]:
        """The array's shape and type, and where in the file its values start."""
        with undamaged(self.location), self.location.open() as file:
            np.lib.format.read_magic(file)
            shape, by_column, dtype = np.lib.format.read_array_header_1_0(file)
            if by_column or dtype.hasobject or len(shape) < 2:
                raise ValueError("not rows of plain numbers")
            return shape, dtype, file.tell()

    def read_into(self, out: np.ndarray, rows: Sequence[int], first_sample: int) -> None:
        shape, dtype, start = self.header
        sample_bytes = math.prod(shape[2:]) * dtype.itemsize
        with undamaged(self.location), self.location.open() as file:
            for row, target in zip(rows, out, strict=True):
                file.seek(start + (row * shape[1] + first_sample) * sample_bytes)
                if file.readinto(target.data.cast("B")) != target.nbytes:  # type: ignore[attr-defined]
                    raise EOFError("it is cut short")


class HeldArray(ArrayFile):
    """An array in memory, read as an `ArrayFile` is."""

    def __init__(self, values: np.ndarray) -> None:
        super().__init__(Location("a trial's log"))
        self._values, self.header = values, (values.shape, values.dtype, 0)

    def read_into(self, out: np.ndarray, rows: Sequence[int], first_sample: int) -> None:
        out[:] = self._values[rows, first_sample : first_sample + out.shape[1]]


class Stack:
    """Rows of several files as one array (models, samples, ...) that is read only when indexed.

    `stack[3]`, `stack[:, 100:200]` and `np.asarray(stack)` read; `stack.select(…)` does not.
    """

    def __init__(self, ids: Sequence[Any], rows: Sequence[tuple[ArrayFile, int]]) -> None:
        self.ids = list(ids)
        """The trial that each row belongs to."""
        self._rows = list(rows)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self._rows[0][0].header[0][1:]) if self._rows else (0, 0, 0)

    def select(self, positions: Any) -> "Stack":
        chosen = np.arange(len(self))[positions]
        return Stack([self.ids[i] for i in chosen], [self._rows[i] for i in chosen])

    def of(self, ids: Iterable[Any], prefix: str | None = None) -> "Stack":
        """The rows of those trials that have one. A prefix tells them from another log's."""
        rows = dict(zip(self.ids, self._rows, strict=True))
        found = [trial for trial in ids if trial in rows]
        names = [f"{prefix}{trial}" for trial in found] if prefix else found
        return Stack(names, [rows[trial] for trial in found])

    def __add__(self, other: "Stack") -> "Stack":
        return Stack(self.ids + other.ids, self._rows + other._rows)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, index: Any) -> np.ndarray:
        models, samples = index if isinstance(index, tuple) else (index, slice(None))
        if isinstance(models, int | np.integer):
            return self[[models], samples][0]
        rows = self.select(models)._rows
        if not isinstance(samples, slice) or samples.step not in (None, 1):
            picked = [self[i][samples] for i in np.arange(len(self))[models]]
            return np.stack(picked) if picked else np.empty((0, len(samples), *self.shape[2:]))
        start, stop, _ = samples.indices(self.shape[1])
        dtype = self._rows[0][0].header[1] if self._rows else np.dtype(np.float32)
        out = np.empty((len(rows), max(0, stop - start), *self.shape[2:]), dtype)
        done = 0
        for file, group in groupby(rows if out.size else [], key=lambda entry: entry[0]):
            numbers = [row for _, row in group]
            if (file.header[0][1:], file.header[1]) != (self.shape[1:], dtype):
                raise InputError(f"{file.location} holds arrays of another shape than its fellows.")
            file.read_into(out[done : done + len(numbers)], numbers, start)
            done += len(numbers)
        return out
