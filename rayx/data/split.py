"""Samples in memory or in a file, checked once and then trusted."""

import hashlib
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

import numpy as np
import pandas as pd

from rayx.analysis.predictions import as_array
from rayx.analysis.tasks import Classification
from rayx.core.errors import InputError
from rayx.core.feedback import MOST_SILENCE, logger
from rayx.core.task import Task
from rayx.data.spool import Spool

SPLIT_NAMES = ("train", "val", "test")
NEW = "new"
"""The source of samples to be predicted that belong to no split."""

_SPOOLED_AT_ONCE = 256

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


def join_inputs(each: Sequence[Inputs], join: Callable[..., np.ndarray] = np.concatenate) -> Inputs:
    columns = zip(*map(parts_of, each), strict=True)
    return map_inputs(lambda _: join(next(columns)), each[0])


def join_tokens(each: Sequence[np.ndarray]) -> np.ndarray:
    """Rows of tokens from several batches, filled up with −1s to the widest."""
    width = max(part.shape[1] for part in each)
    padded = (np.pad(p, ((0, 0), (0, width - p.shape[1])), constant_values=-1) for p in each)
    return np.concatenate(list(padded))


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
    """The targets. Among new samples, NaN stands for a label that is not known."""
    source: str
    """The split of the user's data that these samples come from."""
    rows: np.ndarray
    """The samples' positions in their `source`."""
    names: np.ndarray | None = None
    """What the user calls them, if anything."""
    groups: np.ndarray | None = None
    """Samples of one group, such as a patient, stay in one split."""
    labelled: bool = True
    """False for new samples whose source has no labels at all."""
    index: np.ndarray | None = None
    """Hashes of their labels in the index, if the user gave a DataFrame."""
    table: Any = None
    """The user's own table, with `rows` in its index. It is not sent to other processes."""
    weights: np.ndarray | None = None
    """How much each sample counts, unless they count alike."""
    outputs: np.ndarray | None = None
    """The logits or amounts that the user's own model gives, unless that is the network itself."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"table": None}

    @property
    def cells(self) -> Any:
        """Its rows of `table`."""
        return None if self.table is None else self.table.loc[self.rows]

    @classmethod
    def checked(cls, inputs: Inputs, labels: Any, source: str) -> Self:
        """A split whose labels are checked to be numbers of classes."""
        split = cls.of(inputs, labels, source)
        return replace(split, labels=Classification().targets(split.labels, source))

    @classmethod
    def of(cls, inputs: Inputs, labels: Any, source: str, first: int = 0) -> Self:
        """A split with the labels as they came, if any did. `first` is its first sample's row."""
        inputs = map_inputs(lambda part: _checked_inputs(part, source), inputs)
        labelled = labels is not None
        labels = _checked_labels(labels, source) if labelled else np.full(count_of(inputs), np.nan)
        for part in parts_of(inputs):
            check_counts(len(part), len(labels), source)
        return cls(inputs, labels, source, first + np.arange(len(labels)), labelled=labelled)

    def batches(self, size: int) -> Iterator["Split"]:
        return (self.take(slice(start, start + size)) for start in range(0, len(self), size))

    def loaded(self) -> "Split":
        return self

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, index: np.ndarray | slice) -> "Split":
        inputs = map_inputs(lambda part: part[index], self.inputs)
        return replace(self, inputs=inputs, **{k: v[index] for k, v in self.by_sample.items()})

    @property
    def by_sample(self) -> dict[str, Any]:
        """Its fields with an entry for each sample, besides the inputs."""
        names = ("labels", "rows", "names", "groups", "index", "weights", "outputs")
        return {name: own for name in names if (own := getattr(self, name)) is not None}

    @cached_property
    def clusters(self) -> np.ndarray | None:
        """Its `groups` as numbers, in the order in which they first come."""
        return None if self.groups is None else pd.factorize(self.groups)[0]

    @property
    def sample_shape(self) -> Any:
        return map_inputs(lambda part: part.shape[1:], self.inputs)

    @property
    def ids(self) -> list[str]:
        if self.names is not None:
            return list(self.names)
        return [str(row) if self.source == NEW else f"{self.source}/{row}" for row in self.rows]

    @cached_property
    def fingerprint(self) -> str:
        digest, weights = hashlib.sha256(), () if self.weights is None else (self.weights,)
        for part in [*parts_of(self.inputs), self.labels, *weights]:
            digest.update(f"{part.dtype}{part.shape}".encode())
            step = max(1, 2**24 * len(part) // max(1, part.nbytes))
            for first in range(0, len(part), step):
                digest.update(np.ascontiguousarray(part[first : first + step]).data)
        return digest.hexdigest()


@dataclass(frozen=True)
class Streamed:
    """Samples that stay in their file or Dataset until they are asked for."""

    batches: Callable[[int], Iterator[Split]]
    nbytes: int = 0
    """What they take once read, if that is known."""
    spools: bool = False
    """Whether they are read batch by batch, and go to a temporary file if they are many."""

    def loaded(self) -> Split:
        for whole in self._spooled() if self.spools else self.batches(sys.maxsize):
            return whole
        raise InputError("The data, or one of its splits, has no samples.")

    def _spooled(self) -> Iterator[Split]:
        collected = Collected()
        for batch in self.batches(_SPOOLED_AT_ONCE):
            collected.add(batch)
        if collected.count:
            yield replace(collected.split(), rows=np.arange(collected.count))


Samples = Split | Streamed
"""What a reader gives. Either kind has `batches(size)`, in order, and `loaded()`."""
Held = TypeVar("Held", bound=Samples, covariant=True)


class Collected:
    """Batches that make one split. Their inputs go to a temporary file if they are many."""

    def __init__(self) -> None:
        self._rest: list[Split] = []
        self.count, self._said = 0, time.monotonic()

    def add(self, batch: Split) -> None:
        if not self._rest:
            self._spools = map_inputs(lambda _: Spool(), batch.inputs)
        for spool, part in zip(parts_of(self._spools), parts_of(batch.inputs), strict=True):
            spool.add(part)
        self._rest.append(replace(batch, inputs=None))
        self.count += len(batch)
        if time.monotonic() - self._said > MOST_SILENCE:
            logger.warning(f"Still reading the data: {self.count:,} samples so far.")
            self._said = time.monotonic()

    def split(self) -> Split:
        joined: Any = {
            key: np.concatenate([getattr(batch, key) for batch in self._rest])
            for key in self._rest[0].by_sample
        }
        return replace(self._rest[0], inputs=map_inputs(Spool.array, self._spools), **joined)


@dataclass(frozen=True)
class Data(Generic[Held]):
    """The splits that a source has, under the names train, val and test."""

    splits: Mapping[str, Held]
    class_names: tuple[str, ...] | None = None
    schema: dict[str, Any] | None = None
    """How a table or image files became arrays: see `rayx.data.schema`."""
    unsplit: bool = False
    """Whether its one split is called train only for want of a name."""
    task: Task | None = None
    in_sample: bool = False
    """Whether two splits may be the very same data."""
    goes_on: bool = False
    """Whether a run has already started on these splits, so that they need not qualify again."""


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
    if labels.dtype == object and all(isinstance(label, str) for label in labels.flat):
        labels = labels.astype(str)
    if labels.dtype.kind in "US" and labels.ndim and labels.size == len(labels) > 0:
        text = np.char.decode(labels, errors="replace") if labels.dtype.kind == "S" else labels
        return text.ravel()
    if labels.dtype.kind not in "fiub" or labels.ndim == 0:
        raise InputError(
            f"The {source} labels are not an array of numbers or of text (their type is "
            f"{labels.dtype}). Number the classes 0, 1, 2, … in the order of the model's outputs."
        )
    if labels.size == 0:
        raise InputError(f"The {source} data has no samples.")
    if not np.isfinite(labels).all():
        raise InputError(f"The {source} labels hold NaN or infinite values. Remove those samples.")
    return labels


def check_counts(inputs: int, labels: int, source: str) -> None:
    if inputs != labels:
        raise InputError(
            f"The {source} data has {inputs} inputs but {labels} labels. "
            "Give one label for each sample."
        )
