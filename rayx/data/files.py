"""Files of arrays: an .npz in MedMNIST's layout, an .npy, and a folder of idx files."""

import gzip
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rayx.core.errors import InputError, blaming, listing
from rayx.data.arrays import ArrayStream, sort_keys
from rayx.data.schema import ReadContext
from rayx.data.split import Data, Split, Streamed, check_counts
from rayx.data.tables import SUFFIXES

_CLASS_KEYS = ("class_names", "classes", "target_names", "label_names")
_IDX_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_IDX_NAME = re.compile(r"(train|val|t10k|test)[-_.](images|labels)[-_.]idx", re.IGNORECASE)

Opener = Callable[[ExitStack], ArrayStream]


def read_arrays(path: Path, context: ReadContext) -> Data[Streamed]:
    """An .npz has `train_images`, `train_labels`, `val_…`, `test_…` or their like, and optionally
    `class_names`. New samples may be one array of any name.
    """
    if path.is_dir():
        files, found = _idx_files(path), dict[str, dict[str, Opener]]()
        for (split, part), file in files.items():
            found.setdefault(split, {})[part.replace("images", "inputs")] = partial(_open_idx, file)
        return _data(path, found, context, listing(file.name for file in files.values()))
    if not zipfile.is_zipfile(path) and path.suffix.lower() not in (".npz", ".npy"):
        raise InputError(
            f"{path} is no kind of data that rayx reads. Arrays end in .npz, and a table in "
            f"{listing(SUFFIXES, 20)}."
        )
    if context.arity and not zipfile.is_zipfile(path):
        inputs: dict[str, Opener] = {"inputs": partial(_open_npy, path, None)}
        return _data(path, {context.unnamed: inputs}, context, "")
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not an .npz file, or it is cut short. Save it with np.savez.")
    with blaming(f"{path} cannot be read"), np.load(path, allow_pickle=False) as archive:
        keys = archive.files
        names = [
            archive[key].astype(str).ravel() for key in keys if key.strip().lower() in _CLASS_KEYS
        ]
    roles = sort_keys(keys, path, context.unnamed)
    if context.arity and len(keys) == 1 and not roles:
        roles = {context.unnamed: {"inputs": keys[0]}}
    found = {
        split: {role: partial(_open_npy, path, key) for role, key in own.items()}
        for split, own in roles.items()
    }
    return _data(path, found, context, listing(keys), tuple(names[0].tolist()) if names else None)


def _data(
    path: Path,
    found: Mapping[str, Mapping[str, Opener]],
    context: ReadContext,
    contents: str,
    names: Any = None,
) -> Data[Streamed]:
    splits = {}
    for split, openers in found.items():
        if not context.arity and len(openers) < 2:
            lacking = "labels" if "inputs" in openers else "images"
            raise InputError(f"{path} has no array '{split}_{lacking}'. It has {contents}.")
        with blaming(f"{path} cannot be read"), ExitStack() as files:
            arrays = {role: opener(files) for role, opener in openers.items()}
        if "inputs" in arrays and arrays["inputs"].nbytes:
            size = sum(array.nbytes for array in arrays.values())
            splits[split] = Streamed(partial(_batches, path, split, openers), size)
    if not splits:
        raise InputError(
            f"{path} has the arrays {contents}, but no samples in train_images and train_labels, "
            "x_test and y_test, or the like. Save them under such names."
        )
    return Data(splits, names)


def _batches(path: Path, split: str, openers: Mapping[str, Opener], size: int) -> Iterator[Split]:
    with ExitStack() as files:
        arrays = {role: opener(files) for role, opener in openers.items()}
        count = arrays["inputs"].shape[0]
        check_counts(count, arrays.get("labels", arrays["inputs"]).shape[0], split)
        parts = {role: array.parts(size) for role, array in arrays.items()}
        for first in range(0, count, size):
            read = {}
            for role, each in parts.items():
                with blaming(f"{getattr(arrays[role].file, 'name', '')} in {path} cannot be read"):
                    read[role] = next(each)
            yield Split.of(read["inputs"], read.get("labels"), split, first)


def _open_npy(path: Path, key: str | None, files: ExitStack) -> ArrayStream:
    if key is None:
        return ArrayStream.of_npy(files.enter_context(path.open("rb")))
    archive = files.enter_context(zipfile.ZipFile(path))
    return ArrayStream.of_npy(files.enter_context(archive.open(f"{key}.npy")))


def _open_idx(path: Path, files: ExitStack) -> ArrayStream:
    """Open an idx file, gzipped or not."""
    file: Any = files.enter_context(path.open("rb"))
    if file.peek(2)[:2] == b"\x1f\x8b":
        file = files.enter_context(gzip.open(file))  # noqa: SIM115
    head = file.read(4)
    if len(head) < 4 or head[:2] != b"\0\0" or head[2] not in _IDX_TYPES or not head[3]:
        raise InputError(f"{path} is not an idx file.")
    shape = np.frombuffer(file.read(4 * head[3]), ">u4", head[3])
    return ArrayStream(file, tuple(shape.tolist()), np.dtype(_IDX_TYPES[head[2]]))


def holds_idx(folder: Path) -> bool:
    return any(_IDX_NAME.search(path.name) for path in folder.glob("*"))


def _idx_files(folder: Path) -> dict[tuple[str, str], Path]:
    """MNIST's files by split and part, in `folder` or in a folder up to two levels below it."""
    files: dict[tuple[str, str], Path] = {}
    for pattern in ("*", "*/*", "*/*/*"):
        for path in sorted(folder.glob(pattern)):
            match = _IDX_NAME.search(path.name)
            if match and path.is_file() and not path.name.startswith("."):
                split, part = (word.lower() for word in match.groups())
                other = files.setdefault((split.replace("t10k", "test"), part), path)
                if _dataset_of(other) != _dataset_of(path):
                    raise InputError(
                        f"{folder} holds several data sets ({other.relative_to(folder)} and "
                        f"{path.relative_to(folder)}). Name a folder that holds one."
                    )
        if files:
            break
    else:
        raise InputError(
            f"{folder} holds no images, and no idx files such as "
            "train-images-idx3-ubyte.gz. For a table or an .npz, name the file."
        )
    return files


def _dataset_of(path: Path) -> tuple[Path, str]:
    return path.parent, _IDX_NAME.split(path.name)[0]
