"""New data, labelled or not, a batch at a time. Where there are splits, it is the test split."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, Dataset, IterableDataset

from rayx.data.arrays import ALL, SPLIT_WORDS, ArrayStream, sort_keys
from rayx.data.files import holds_idx, idx_files, open_idx
from rayx.data.images import holds_images, stream_images
from rayx.data.named import read_named
from rayx.data.objects import LABEL_KEYS, in_order, read_split
from rayx.data.schema import Schema
from rayx.data.sources import resolve
from rayx.data.split import Inputs, Split, count_of, map_inputs
from rayx.data.tables import is_table, stream_table
from rayx.errors import InputError, describe, listing


@dataclass(frozen=True)
class Batch:
    ids: list[str]
    inputs: Inputs
    labels: np.ndarray | None


_Part = tuple[str, Split, bool]
"""The name of the split, some of its samples, and whether their labels are real."""


def stream(
    source: Any, size: int, *, arity: int = 1, schema: Schema | None = None, labels: bool = True
) -> Iterator[Batch]:
    """`arity` is how many tensors make one input, which tells (a, b) from (inputs, labels).
    `schema` says how a table or image files are read. A sample without a label among others has −1.
    """
    done = 0
    for name, part, labelled in _parts(resolve(source), size, arity, schema, labels):
        prefix = "" if name == ALL else f"{name}/"
        ids = (
            [f"{prefix}{row}" for row in range(done, done + len(part))]
            if part.source == "new"
            else part.ids
        )
        yield Batch(ids, part.inputs, part.labels if labelled else None)
        done += len(part)
    if not done:
        raise InputError("The data has no samples, or none in its test split.")


def _newest(names: Iterable[str]) -> str:
    return min(names, key=["test", ALL, "val", "train"].index)


def _parts(
    source: Any, size: int, arity: int, schema: Schema | None, labels: bool
) -> Iterator[_Part]:
    kind = schema and schema["kind"]
    if is_table(source) != (kind == "table"):
        raise InputError(
            "This run's model takes a table with the columns that it was made on."
            if kind == "table"
            else "This run's model takes arrays or images, not a table. Prepare the new rows as "
            "its own were, in --data file.py:function."
        )
    if schema and (kind == "table" or (holds_images(source) and not holds_idx(source))):
        read = stream_table if kind == "table" else stream_images
        yield from ((ALL, *part) for part in read(source, schema, size, labels=labels))
    elif isinstance(source, Path):
        yield from _from_files(source, size)
    elif isinstance(source, str):
        test = read_named(source).splits["test"]
        for start in range(0, len(test), size):
            yield test.source, test.take(slice(start, start + size)), True
    else:
        yield from _from_object(source, size, arity)


def _checked(inputs: Inputs, labels: Any) -> tuple[Split, bool]:
    stand_in = np.zeros(count_of(inputs), int)
    return Split.checked(inputs, stand_in if labels is None else labels, "new"), labels is not None


def _from_files(path: Path, size: int) -> Iterator[_Part]:
    try:
        with ExitStack() as files:
            name, arrays = _open(path, files)
            if "labels" in arrays and arrays["labels"].shape[0] != arrays["inputs"].shape[0]:
                counts = [arrays[role].shape[0] for role in ("inputs", "labels")]
                raise InputError(f"{path} has {counts[0]} inputs but {counts[1]} labels.")
            labels = arrays["labels"].parts(size) if "labels" in arrays else iter(())
            for inputs in arrays["inputs"].parts(size):
                yield name, *_checked(inputs, next(labels, None))
    except InputError:
        raise
    except (ValueError, OSError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(
            f"{path} cannot be read ({describe(error)}). It must be an .npy or .npz of plain "
            "numbers, or a folder of idx files."
        ) from None


def _open(path: Path, files: ExitStack) -> tuple[str, dict[str, ArrayStream]]:
    if path.is_dir():
        found = idx_files(path)
        name = _newest(split for split, part in found)
        roles = {"inputs": "images", "labels": "labels"}
        if (name, "images") not in found:
            raise InputError(f"{path} lacks the idx file of the {name} images.")
        return name, {
            role: open_idx(found[name, part], files)
            for role, part in roles.items()
            if (name, part) in found
        }
    if not zipfile.is_zipfile(path):
        return ALL, {"inputs": ArrayStream.of_npy(files.enter_context(path.open("rb")))}
    archive = files.enter_context(zipfile.ZipFile(path))
    keys = [name.removesuffix(".npy") for name in archive.namelist()]
    splits = {name: roles for name, roles in sort_keys(keys, path).items() if "inputs" in roles}
    splits = splits or ({ALL: {"inputs": keys[0]}} if len(keys) == 1 else {})
    if not splits:
        raise InputError(
            f"{path} has the arrays {listing(keys)}, and none called images, x or test_images."
        )
    name = _newest(splits)
    return name, {
        role: ArrayStream.of_npy(files.enter_context(archive.open(f"{key}.npy")))
        for role, key in splits[name].items()
    }


def _from_object(source: Any, size: int, arity: int) -> Iterator[_Part]:
    name = ALL
    if isinstance(source, Mapping):
        named = {
            SPLIT_WORDS.get(str(key).lower()): part
            for key, part in source.items()
            if part is not None
        }
        if splits := [key for key in named if key]:
            name = _newest(splits)
            source = named[name]
    elif (
        isinstance(source, tuple | list)
        and source
        and _holds_a_split(source[-1])
        and len(source) in (2, 3)
    ):
        name, source = "test", source[-1]
    if isinstance(source, Dataset | DataLoader):
        for part in _from_dataset(source, size, arity):
            yield name, *part
        return
    labels = None
    if (
        isinstance(source, tuple)
        and len(source) == 2
        and (arity != 2 or isinstance(source[0], tuple | Mapping))
    ):
        source, labels = source
    if not hasattr(source, "__len__") or isinstance(source, str):
        raise InputError(
            f"The data is a {type(source).__name__}. Give an array, (inputs, labels) or a Dataset."
        )
    if labels is not None and len(labels) != count_of(source):
        raise InputError(f"The data has {count_of(source)} inputs but {len(labels)} labels.")
    for start in range(0, count_of(source), size):
        take = itemgetter(slice(start, start + size))
        yield (
            name,
            *_checked(
                map_inputs(take, source),
                None if labels is None else take(labels),
            ),
        )


def _holds_a_split(part: Any) -> bool:
    return isinstance(part, Dataset | DataLoader) or (isinstance(part, tuple) and len(part) == 2)


def _from_dataset(
    source: Dataset | DataLoader, size: int, arity: int
) -> Iterator[tuple[Split, bool]]:
    batched = isinstance(source, DataLoader)
    items: Iterator[Any]
    if isinstance(source, DataLoader):
        items = iter(in_order(source, size))
    elif isinstance(source, IterableDataset):
        items = iter(source)
    else:
        items = (source[row] for row in range(len(source)))  # type: ignore[arg-type]
    for first in items:
        some = chain([first], islice(items, 0 if batched else size - 1))
        labelled = _has_label(first, arity)
        pairs = some if labelled else (_with_stand_in(item, batched) for item in some)
        yield read_split(pairs, "new", batched=batched), labelled


def _has_label(item: Any, arity: int) -> bool:
    if isinstance(item, Mapping):
        return any(key in item for key in LABEL_KEYS)
    if not isinstance(item, tuple | list):
        return False
    return len(item) > arity or (len(item) == 2 and isinstance(item[0], tuple | list | Mapping))


def _with_stand_in(item: Any, batched: bool) -> tuple[Inputs, Any]:
    if isinstance(item, tuple | list):
        item = item[0] if len(item) == 1 else tuple(item)
    elif isinstance(item, Mapping) and len(item) == 1:
        (item,) = item.values()
    return item, np.zeros(count_of(item), int) if batched else 0
