"""A number for each sample's inputs, which stays the same in whatever format they are saved."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from rayx.data.columns import input_columns, number_of, words_of
from rayx.data.split import Inputs, Split, count_of, parts_of

_DROPPED_BITS = 10
"""So many last bits of a float32 are ignored, since a text file may have rounded them."""
_DISTINCT = 0.998
_MOST_PIXELS, _NUMBERS_AT_ONCE = 2048, 2**21


def has_own_cells(splits: Iterable[Split], schema: Mapping[str, Any] | None) -> bool:
    """Whether samples are told apart by a table's cells. An estimator's inputs would do less well,
    since different rows may fall into the same leaves of every tree.
    """
    return "estimator" in (schema or {}) and all(split.table is not None for split in splits)


def digests_of(split: Split, schema: Mapping[str, Any] | None, *, by_cells: bool) -> np.ndarray:
    """(samples,) of uint64. Labels, ids and columns that the model does not take play no part."""
    return _folded(_of_table(split, schema)) if by_cells else array_digests(split.inputs)


def repeat_by_chance(split: Split, schema: Mapping[str, Any] | None, *, by_cells: bool) -> bool:
    """Whether its rows are so coarse that some are equal even with each column shuffled alone."""
    if not by_cells and not (isinstance(split.inputs, np.ndarray) and split.inputs.ndim == 2):
        return False
    words = _of_table(split, schema) if by_cells else _of_numbers(split.inputs)
    shuffled = _folded(np.random.default_rng(0).permuted(words, axis=0))
    return len(np.unique(shuffled)) < _DISTINCT * len(shuffled)


def _of_table(split: Split, schema: Mapping[str, Any] | None) -> np.ndarray:
    cells = split.cells[input_columns(split.table, schema or {}, "The table")]
    return np.stack([_of_cells(own) for _, own in cells.items()], 1)


def array_digests(inputs: Inputs) -> np.ndarray:
    """A uint64 for each sample. Of an image, some pixels from all over stand for the rest."""
    digests = np.zeros(count_of(inputs), np.uint64)
    for part in parts_of(inputs):
        size = math.prod(part.shape[1:])
        many = part.ndim > 2 and size > _MOST_PIXELS
        kept = mixed(np.arange(_MOST_PIXELS)) % np.uint64(size) if many else slice(None)
        step = max(1, _NUMBERS_AT_ONCE // size)
        for rows in (slice(first, first + step) for first in range(0, len(part), step)):
            values = np.asarray(part[rows]).reshape(len(digests[rows]), -1)[:, kept]
            values = values / 255 if values.dtype == np.uint8 and part.ndim > 2 else values
            digests[rows] = mixed(digests[rows]) + _folded(_of_numbers(values))
    return digests


def text_digests(texts: Iterable[str]) -> np.ndarray:
    hashes = (hashlib.sha256(text.encode(errors="replace")).digest()[:8] for text in texts)
    return np.frombuffer(b"".join(hashes), "<u8")


def mixed(values: np.ndarray) -> np.ndarray:
    """Whole numbers as uint64, each bit of which depends on all of theirs (SplitMix64)."""
    values = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))


def _folded(words: np.ndarray) -> np.ndarray:
    """(samples, k) -> (samples,). Zeros at the end, as after a short sparse row, change nothing."""
    return words @ (mixed(np.arange(words.shape[1])) | np.uint64(1))


@np.errstate(all="ignore")
def _of_numbers(values: np.ndarray) -> np.ndarray:
    """Whole numbers, which may be codes, keep all their digits."""
    numbers = np.where(np.isnan(values), np.nan, values + 0.0).astype(np.float32)
    bits, dropped = numbers.view(np.uint32).astype(np.uint64), np.uint64(_DROPPED_BITS)
    rounded = (bits + np.uint64(2 ** (_DROPPED_BITS - 1))) >> dropped << dropped
    return np.where(numbers % 1 == 0, bits, rounded)


def _of_cells(cells: pd.Series) -> np.ndarray:
    if pd.api.types.is_numeric_dtype(cells):
        return _of_numbers(cells.to_numpy(float, na_value=np.nan))
    places, words = pd.factorize(words_of(cells))
    numbers = [number_of(word) for word in words]
    texts = text_digests(word.casefold() for word in words)
    is_text = np.array([number is None for number in numbers])
    return np.where(is_text, texts, _of_numbers(np.array(numbers, float)))[places]
