"""Finding inputs and labels among the arrays of an .npz, and reading an array in parts."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from rayx.core.errors import InputError

SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}
_ROLES = {
    **dict.fromkeys(
        ("images", "image", "imgs", "img", "x", "data", "inputs", "features", "arr0"), "inputs"
    ),
    **dict.fromkeys(("labels", "label", "y", "targets", "target", "arr1"), "labels"),
}


def sort_keys(keys: Iterable[str], file: object, unnamed: str) -> dict[str, dict[str, str]]:
    """{'train': {'inputs': 'x_train', 'labels': 'y_train'}, …}; `unnamed` if a key has no split."""
    found: dict[str, dict[str, str]] = {}
    for key in keys:
        letters = re.sub(r"[\W_]", "", key.lower())
        places = [("", letters)]
        places += [
            (split, rest)
            for word, split in SPLIT_WORDS.items()
            for rest in (letters.removeprefix(word), letters.removesuffix(word))
            if rest != letters
        ]
        for split, role in ((split, _ROLES[rest]) for split, rest in places if rest in _ROLES):
            other = found.setdefault(split, {}).setdefault(role, key)
            if other != key:
                raise InputError(
                    f"In {file}, both {other} and {key} could be the {role}. Keep one."
                )
    return ({unnamed: found.pop("")} if "" in found else {}) | found


@dataclass(frozen=True)
class ArrayStream:
    """An open file, just behind its header."""

    file: IO[bytes]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    by_column: bool = False

    @classmethod
    def of_npy(cls, file: IO[bytes]) -> "ArrayStream":
        newer = np.lib.format.read_magic(file) > (1, 0)
        read = np.lib.format.read_array_header_2_0 if newer else np.lib.format.read_array_header_1_0
        shape, by_column, dtype = read(file)
        if dtype.hasobject or not shape:
            raise ValueError("it is not an array of numbers, and rayx does not unpickle objects")
        return cls(file, shape, dtype, by_column)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def parts(self, size: int) -> Iterator[np.ndarray]:
        """`size` rows at a time. An array that is stored by column has to be read whole."""
        whole = self.read(self.shape[::-1]).T if self.by_column else None
        for start in range(0, self.shape[0], size):
            rows = min(size, self.shape[0] - start)
            yield self.read((rows, *self.shape[1:])) if whole is None else whole[start:][:rows]

    def read(self, shape: tuple[int, ...]) -> np.ndarray:
        wanted = math.prod(shape) * self.dtype.itemsize
        content = self.file.read(wanted)
        if len(content) < wanted:
            raise EOFError(f"it does not hold the {list(self.shape)} values that it announces")
        values = np.frombuffer(content, self.dtype).reshape(shape)
        return values.astype(self.dtype.newbyteorder("="))
