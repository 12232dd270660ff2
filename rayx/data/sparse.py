"""Rows that are mostly zeros, as one-hot codes and counts of words are."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from rayx.core.errors import InputError

_MOST_COLUMNS = 2**24
"""The numbers of columns travel as float32."""
COLUMN = "(sparse rows)"
"""A sparse matrix is a table of this one column, whose cells list a row's entries: '3:1 17:0.5'."""


class SparseRows:
    """Stands for an array, (samples, features), and holds only the entries that are not zero.

    As an array or a tensor, a row is the column and the amount of each entry in turn, and then
    zeros up to the length of the longest row.
    """

    ndim, dtype = 2, np.dtype(np.float32)

    def __init__(self, matrix: sparse.csr_array) -> None:
        if matrix.shape[1] > _MOST_COLUMNS:
            raise InputError(f"The model has more than {_MOST_COLUMNS:,} features, rayx's limit.")
        self.matrix, self.shape = matrix, matrix.shape
        self.nbytes = 8 * max(matrix.nnz, matrix.shape[0])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, int | np.integer):
            return np.asarray(self[[rows]])[0]
        return SparseRows(self.matrix[rows])

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[at] for at in range(len(self)))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        counts = np.diff(self.matrix.indptr)
        entries = np.zeros((len(self), counts.max(initial=1), 2), dtype or self.dtype)
        filled = np.arange(entries.shape[1]) < counts[:, None]
        entries[filled] = np.stack([self.matrix.indices, self.matrix.data], 1)
        return entries.reshape(len(self), -1)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is not np.concatenate:
            return NotImplemented
        return SparseRows(sparse.vstack([each.matrix for each in args[0]], "csr"))


def entries_of(rows: Tensor, features: int) -> tuple[Tensor, Tensor]:
    """The columns and the amounts in a tensor of `SparseRows`, (samples, entries) each."""
    return rows[:, 0::2].long().clamp(0, features - 1), rows[:, 1::2]


def columns_between(rows: Tensor, start: int, stop: int) -> Tensor:
    """A tensor of `SparseRows` with only those columns, counted from `start`."""
    columns, amounts = rows[:, 0::2], rows[:, 1::2]
    inside = (columns >= start) & (columns < stop)
    return torch.stack([columns - start, amounts * inside], 2).flatten(1)


def as_cells(matrix: Any) -> list[str]:
    """The rows of a sparse matrix as the cells of the `COLUMN`."""
    from sklearn.datasets import dump_svmlight_file

    dump_svmlight_file(matrix, np.zeros(matrix.shape[0], int), lines := io.BytesIO())
    return [line[2:] for line in lines.getvalue().decode().splitlines()]


def from_cells(cells: Any, features: int | None) -> Any:
    from sklearn.datasets import load_svmlight_file

    lines = io.BytesIO("".join(f"0 {cell}\n" for cell in cells).encode())
    matrix = load_svmlight_file(lines, n_features=features, zero_based=True)[0]
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return matrix
