"""Data as Python objects: arrays, torch Datasets and DataLoaders."""

import sys
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    RandomSampler,
    TensorDataset,
    WeightedRandomSampler,
)

from rayx.analysis.predictions import as_array
from rayx.core.errors import InputError, blaming, nearest
from rayx.data.arrays import SPLIT_WORDS
from rayx.data.schema import ReadContext
from rayx.data.split import (
    SPLIT_NAMES,
    Data,
    Inputs,
    Samples,
    Split,
    Streamed,
    check_counts,
    count_of,
    join_inputs,
    map_inputs,
)

LABEL_KEYS = ("label", "labels", "target", "y")
_LOADER_BATCH = 256
_FORMS = (
    "Give {'train': …, 'val': …, 'test': …}, (train, val, test) or (train, test), where each "
    "split is a pair (inputs, labels), a torch Dataset or a DataLoader."
)


def read_object(source: Any, context: ReadContext) -> Data[Samples]:
    if isinstance(source, Data):
        return source
    class_names, parts = None, {context.unnamed: source}
    if isinstance(source, Mapping):
        named = {str(key).lower(): part for key, part in source.items() if part is not None}
        class_names = named.pop("class_names", None)
        if not context.arity and (unknown := sorted(named.keys() - SPLIT_WORDS.keys())):
            raise InputError(
                f"The data has a key {unknown[0]!r}. {nearest(unknown[0], SPLIT_WORDS)} {_FORMS}"
            )
        by_split = {SPLIT_WORDS[key]: part for key, part in named.items() if key in SPLIT_WORDS}
        parts = by_split or parts
    elif isinstance(source, tuple | list) and len(source) in (2, 3) and _is_split(source[-1]):
        names = ("train", "test") if len(source) == 2 else SPLIT_NAMES
        parts = {name: part for name, part in zip(names, source, strict=True) if part is not None}
    if class_names is None:
        class_names = getattr(next(iter(parts.values())), "classes", None)
    splits = {name: _samples(part, name, context.arity) for name, part in parts.items()}
    return Data(splits, None if class_names is None else tuple(map(str, class_names)))


def _is_split(part: Any) -> bool:
    if isinstance(part, tuple | list):
        return len(part) == 2 and not np.isscalar(part[1])
    return isinstance(part, Dataset | DataLoader)


def _samples(part: Any, name: str, arity: int | None) -> Streamed:
    if isinstance(part, TensorDataset):
        return Streamed(partial(_slices, *_inputs_and_label(part.tensors, name, arity), name))
    if isinstance(part, Dataset | DataLoader):
        return Streamed(partial(_collated, part, name, arity), spools=True)
    if not (hasattr(part, "__len__") if arity else _is_split(part)):
        raise InputError(f"The {name} data is a {type(part).__name__}. {_FORMS}")
    if arity:
        part = _inputs_and_label(part, name, arity) if isinstance(part, tuple) else (part, None)
    return Streamed(partial(_slices, part[0], part[1], name))


def _slices(inputs: Inputs, labels: Any, name: str, size: int) -> Iterator[Split]:
    if size == sys.maxsize:
        yield Split.of(inputs, labels, name)
        return
    check_counts(count_of(inputs), count_of(inputs) if labels is None else len(labels), name)
    for first in range(0, count_of(inputs), size):
        take = itemgetter(slice(first, first + size))
        own = None if labels is None else take(labels)
        yield Split.of(map_inputs(take, inputs), own, name, first)


def _collated(source: Any, name: str, arity: int | None, size: int) -> Iterator[Split]:
    """Samples or batches as arrays. Random transforms are drawn from a fixed seed."""
    batched = isinstance(source, DataLoader)

    def items() -> Iterator[Any]:
        if batched or isinstance(source, IterableDataset):
            yield from _in_order(source, min(size, _LOADER_BATCH)) if batched else source
        else:
            yield from (source[row] for row in range(len(source)))

    left, first, join = items(), 0, np.concatenate if batched else np.stack
    state = torch.Generator().manual_seed(0).get_state()
    while True:
        with blaming(f"Reading the {name} Dataset failed"), torch.random.fork_rng(devices=[]):
            torch.set_rng_state(state)
            some = islice(left, max(1, size // _LOADER_BATCH) if batched else size)
            pairs = [_inputs_and_label(item, name, arity) for item in some]
            state = torch.get_rng_state()
        if not pairs:
            return
        try:
            inputs = join_inputs([map_inputs(as_array, each) for each, _ in pairs], join)
            labels = None if pairs[0][1] is None else join([as_array(label) for _, label in pairs])
        except ValueError:
            raise InputError(
                f"The samples of the {name} Dataset differ in shape. Resize or pad them to one."
            ) from None
        yield Split.of(inputs, labels, name, first)
        first += count_of(inputs)


def _inputs_and_label(item: Any, name: str, arity: int | None) -> tuple[Inputs, Any]:
    label = None
    if isinstance(item, Mapping):
        key = next((key for key in LABEL_KEYS if key in item), None)
        rest = {other: value for other, value in item.items() if other != key}
        item, label = next(iter(rest.values())) if len(rest) == 1 else rest, item.get(key)
    elif isinstance(item, tuple | list):
        nested = len(item) == 2 and isinstance(item[0], tuple | list | Mapping)
        if nested or len(item) > (arity or 1):
            item, label = item[:-1], item[-1]
        item = item[0] if len(item) == 1 else tuple(item)
    if label is None and not arity:
        raise InputError(
            f"The samples of the {name} Dataset have no label. Return (inputs, label), or a dict "
            "with a 'label'."
        )
    several = isinstance(item, list) and not np.isscalar(item[0]) and (arity or 2) > 1
    return tuple(item) if several else item, label


def _in_order(loader: DataLoader, size: int) -> DataLoader:
    """A loader may shuffle, drop or repeat samples, so only its data and collation are used."""
    if loader.batch_sampler is None:
        return loader
    rows = _sampled_rows(loader)
    return DataLoader(loader.dataset, size, sampler=rows, collate_fn=loader.collate_fn)


def _sampled_rows(loader: DataLoader) -> list[int] | None:
    """The rows that a loader's sampler confines it to, if it does."""
    sampler = getattr(loader.batch_sampler, "sampler", None)
    over_all = isinstance(sampler, RandomSampler | WeightedRandomSampler)
    if over_all or isinstance(loader.dataset, IterableDataset):
        return None
    batches = loader.batch_sampler if sampler is None else [sampler]
    return sorted({int(row) for batch in batches or () for row in batch})
