"""Data as Python objects: arrays, torch Datasets and DataLoaders."""

from collections.abc import Iterable, Mapping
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
from rayx.data.arrays import SPLIT_WORDS
from rayx.data.split import SPLIT_NAMES, Data, Inputs, Split, map_inputs, parts_of
from rayx.errors import InputError, describe, nearest

LABEL_KEYS = ("label", "labels", "target", "y")
_FORMS = (
    "Give {'train': …, 'val': …, 'test': …}, (train, val, test) or (train, test), where each "
    "split is a pair (inputs, labels), a torch Dataset or a DataLoader."
)


def read_object(source: Any) -> Data:
    if isinstance(source, Data):
        return source
    class_names = None
    if isinstance(source, Mapping):
        named = {str(key).lower(): part for key, part in source.items() if part is not None}
        class_names = named.pop("class_names", None)
        for key in named.keys() - SPLIT_WORDS.keys():
            raise InputError(f"The data has a key {key!r}. {nearest(key, SPLIT_WORDS)} {_FORMS}")
        parts = {SPLIT_WORDS[key]: part for key, part in named.items()}
    elif isinstance(source, tuple | list) and len(source) in (2, 3) and _is_split(source[-1]):
        names = ("train", "test") if len(source) == 2 else SPLIT_NAMES
        parts = {name: part for name, part in zip(names, source, strict=True) if part is not None}
    else:
        parts = {"train": source}
    if not parts:
        raise InputError(f"The data has no splits. {_FORMS}")
    if class_names is None:
        class_names = getattr(next(iter(parts.values())), "classes", None)
    splits = {name: _from_part(part, name) for name, part in parts.items()}
    return Data(splits, None if class_names is None else tuple(map(str, class_names)))


def _is_split(part: Any) -> bool:
    if isinstance(part, tuple | list):
        return len(part) == 2 and not np.isscalar(part[1])
    return isinstance(part, Dataset | DataLoader)


def _from_part(part: Any, name: str) -> Split:
    if not _is_split(part):
        raise InputError(f"The {name} data is a {type(part).__name__}. {_FORMS}")
    if isinstance(part, DataLoader):
        return read_split(in_order(part, 256), name, batched=True)
    if isinstance(part, TensorDataset):
        return Split.checked(*_inputs_and_label(part.tensors, name), name)
    if isinstance(part, IterableDataset):
        return read_split(part, name)
    if isinstance(part, Dataset):
        return read_split((part[row] for row in range(len(part))), name)  # type: ignore[arg-type]
    return Split.checked(part[0], part[1], name)


def in_order(loader: DataLoader, size: int) -> DataLoader:
    """A loader may shuffle, drop or repeat samples, so only its data and collation are used."""
    if loader.batch_sampler is None:
        return loader
    return DataLoader(
        loader.dataset, size, sampler=_sampled_rows(loader), collate_fn=loader.collate_fn
    )


def _sampled_rows(loader: DataLoader) -> list[int] | None:
    """The rows that a loader's sampler confines it to, if it does."""
    sampler = getattr(loader.batch_sampler, "sampler", None)
    if isinstance(loader.dataset, IterableDataset) or isinstance(
        sampler, RandomSampler | WeightedRandomSampler
    ):
        return None
    batches = loader.batch_sampler if sampler is None else [sampler]
    return sorted({int(row) for batch in batches or () for row in batch})


def _inputs_and_label(item: Any, name: str) -> tuple[Inputs, Any]:
    if isinstance(item, Mapping):
        for key in LABEL_KEYS:
            if key in item:
                rest = {other: value for other, value in item.items() if other != key}
                return next(iter(rest.values())) if len(rest) == 1 else rest, item[key]
    elif isinstance(item, tuple | list) and len(item) >= 2:
        inputs = item[0] if len(item) == 2 else item[:-1]
        several = isinstance(inputs, list) and not np.isscalar(inputs[0])
        return tuple(inputs) if several else inputs, item[-1]
    raise InputError(
        f"The samples of the {name} Dataset have no label. Return (inputs, label), or a dict with "
        "a 'label'."
    )


def read_split(items: Iterable[Any], name: str, *, batched: bool = False) -> Split:
    """Read samples or batches into arrays. Random transforms are drawn once, from a fixed seed."""
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            pairs = [_inputs_and_label(item, name) for item in items]
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Reading the {name} Dataset raised {describe(error)}") from error
    if not pairs:
        raise InputError(f"The {name} data has no samples.")
    join: Any = np.concatenate if batched else np.stack
    columns = zip(*(parts_of(inputs) for inputs, _ in pairs), strict=True)
    try:
        inputs = map_inputs(lambda _: join([as_array(x) for x in next(columns)]), pairs[0][0])
        labels = join([as_array(label) for _, label in pairs])
    except ValueError:
        raise InputError(
            f"The samples of the {name} Dataset differ in shape. Resize or pad them to one."
        ) from None
    return Split.checked(inputs, labels, name)
