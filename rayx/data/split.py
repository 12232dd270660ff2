"""Labelled samples in memory, checked once and then trusted."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from rayx.analysis.predictions import as_array
from rayx.errors import InputError

SPLIT_NAMES = ("train", "val", "test")

Inputs = Any
"""An array, or a tuple or dict of arrays, with samples along the first axis."""


def map_inputs(function: Callable[[Any], Any], inputs: Inputs) -> Inputs:
    if isinstance(inputs, Mapping):
        return {key: function(part) for key, part in inputs.items()}
    if isinstance(inputs, tuple):
        return tuple(function(part) for part in inputs)
    return function(inputs)


def parts_of(inputs: Inputs) -> list[Any]:
    if isinstance(inputs, Mapping):
        return list(inputs.values())
    return list(inputs) if isinstance(inputs, tuple) else [inputs]


def count_of(inputs: Inputs) -> int:
    return len(parts_of(inputs)[0])


def channels_first(images: Any) -> Any:
    """N × H × W or N × H × W × C as N × C × H × W. Anything else is returned as it is."""
    if images.ndim == 3:
        return images[:, None]
    if images.ndim == 4 and images.shape[1] > 4 >= images.shape[3]:
        return images.swapaxes(1, 3).swapaxes(2, 3)
    return images


@dataclass(frozen=True, eq=False)
class Split:
    """Inputs and labels. uint8 images are N × C × H × W and stay uint8 until they are batched."""

    inputs: Inputs
    labels: np.ndarray
    source: str
    """The split of the user's data that these samples come from."""
    rows: np.ndarray
    """Their positions in it."""
    names: np.ndarray | None = None
    """What the user calls them, if anything."""
    groups: np.ndarray | None = None
    """Samples of one group, such as a patient, stay in one split."""

    @classmethod
    def checked(cls, inputs: Inputs, labels: Any, source: str) -> Self:
        inputs = map_inputs(lambda part: _checked_inputs(part, source), inputs)
        labels = _checked_labels(labels, source)
        for part in parts_of(inputs):
            if len(part) != len(labels):
                raise InputError(
                    f"The {source} data has {len(part)} inputs but {len(labels)} labels. "
                    "Give one label for each sample."
                )
        return cls(inputs, labels, source, np.arange(len(labels)))

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, index: np.ndarray | slice) -> "Split":
        inputs = map_inputs(lambda part: part[index], self.inputs)
        names, groups = (None if own is None else own[index] for own in (self.names, self.groups))
        return Split(inputs, self.labels[index], self.source, self.rows[index], names, groups)

    @property
    def sample_shape(self) -> Any:
        return map_inputs(lambda part: part.shape[1:], self.inputs)

    @property
    def ids(self) -> list[str]:
        if self.names is not None:
            return list(self.names)
        return [f"{self.source}/{row}" for row in self.rows]

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for part in [*parts_of(self.inputs), self.labels]:
            digest.update(f"{part.dtype}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).data)
        return digest.hexdigest()


@dataclass(frozen=True)
class Data:
    """The splits that a source has, under the names train, val and test."""

    splits: Mapping[str, Split]
    class_names: tuple[str, ...] | None = None
    schema: dict[str, Any] | None = None
    """Of a table or of image files: see `rayx.data.schema`."""
    unsplit: bool = False
    """Whether its one split is called train only for want of a name."""


def _array(values: Any, what: str) -> np.ndarray:
    try:
        return as_array(values)
    except ValueError:
        raise InputError(f"The {what} differ in shape. Give all samples one shape.") from None


def _checked_inputs(values: Any, source: str) -> np.ndarray:
    array = _array(values, f"{source} inputs")
    if array.dtype.kind not in "fiub" or array.ndim == 0:
        raise InputError(
            f"The {source} inputs are not an array of numbers (their type is {array.dtype}). "
            "Convert them in a function and pass it as --data file.py:function."
        )
    if array.dtype.kind == "f":
        array = array.astype(np.float32, copy=False)
        bad = np.flatnonzero(~np.isfinite(array).all(axis=tuple(range(1, array.ndim))))
        if len(bad):
            raise InputError(
                f"The {source} inputs hold NaN or infinite values in {len(bad)} of {len(array)} "
                f"samples, first in sample {bad[0]}. Fill in or remove them."
            )
    array = channels_first(array) if array.dtype == np.uint8 else array
    # Also the stride of a lone channel is reset: torch picks its kernels, and so last bits, by it.
    return array.ravel().reshape(array.shape)


def _checked_labels(values: Any, source: str) -> np.ndarray:
    labels = _array(values, f"{source} labels")
    if labels.dtype.kind not in "fiub" or labels.ndim == 0:
        raise InputError(
            f"The {source} labels are not an array of numbers (their type is {labels.dtype}). "
            "Number the classes 0, 1, 2, … in the order of the model's outputs."
        )
    if labels.size == 0:
        raise InputError(f"The {source} data has no samples.")
    if not np.isfinite(labels).all():
        raise InputError(f"The {source} labels hold NaN or infinite values. Remove those samples.")
    labels = labels.reshape(len(labels), -1)
    if labels.shape[1] > 1:
        if not (np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all()):
            raise InputError(
                f"The {source} data is multi-label: it has {labels.shape[1]} labels for each "
                "sample. rayx needs one class for each sample; choose one column."
            )
        return labels.argmax(1)
    labels = labels[:, 0]
    if labels.dtype.kind == "f" and (labels % 1).any():
        raise InputError(
            f"The {source} labels are not whole numbers ({labels[labels % 1 != 0][0]:g} is one). "
            "rayx needs classes numbered 0, 1, 2, …"
        )
    if labels.min() < 0:
        raise InputError(
            f"The {source} labels are out of range: {labels.min():g} is negative. "
            "Number the classes from 0, and remove unlabelled samples."
        )
    return labels.astype(np.int64)
