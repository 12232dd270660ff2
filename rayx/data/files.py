"""Data files: an .npz in MedMNIST's layout, and a folder of idx files."""

import gzip
import re
import zipfile
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from rayx.data.arrays import ALL, ArrayStream, check_fits, sort_keys
from rayx.data.split import SPLIT_NAMES, Data, Split
from rayx.errors import InputError, describe, listing

_CLASS_KEYS = ("class_names", "classes", "target_names", "label_names")
_IDX_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_IDX_NAME = re.compile(r"(train|val|t10k|test)[-_.](images|labels)[-_.]idx", re.IGNORECASE)


def read_npz(path: Path) -> Data:
    """`train_images`, `train_labels`, `val_…`, `test_…` or their like, and optionally
    `class_names`.
    """
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not an .npz file, or it is cut short. Save it with np.savez.")
    try:
        with np.load(path, allow_pickle=False) as archive:
            keys, found = archive.files, sort_keys(archive.files, path)
            if ALL in found:
                found.setdefault("train", found.pop(ALL))
            wanted = [key for roles in found.values() for key in roles.values()]
            check_fits(
                sum(ArrayStream.of_npy(archive.zip.open(f"{key}.npy")).nbytes for key in wanted),
                path,
            )
            arrays = {
                name: {role: archive[key] for role, key in roles.items()}
                for name, roles in found.items()
            }
            names = next((archive[key] for key in keys if key.strip().lower() in _CLASS_KEYS), None)
    except InputError:
        raise
    except (ValueError, KeyError, OSError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(
            f"{path} cannot be read ({describe(error)}). It must hold plain arrays of numbers: "
            "rayx does not unpickle objects."
        ) from None
    splits: dict[str, Split] = {}
    for name in (name for name in SPLIT_NAMES if name in arrays):
        for role in {"inputs", "labels"} - arrays[name].keys():
            key = f"{name}_{'images' if role == 'inputs' else role}"
            raise InputError(f"{path} has no array {key!r}. It has {listing(keys)}.")
        if arrays[name]["inputs"].size:
            splits[name] = Split.checked(arrays[name]["inputs"], arrays[name]["labels"], name)
    if not splits:
        raise InputError(
            f"{path} has the arrays {listing(keys)}, but no samples in train_images and "
            "train_labels, x_test and y_test, or the like. Save them under such names."
        )
    return Data(splits, None if names is None else tuple(names.astype(str).reshape(-1).tolist()))


def holds_idx(folder: Path) -> bool:
    return any(_IDX_NAME.search(path.name) for path in folder.glob("*"))


def idx_files(folder: Path) -> dict[tuple[str, str], Path]:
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


def read_idx_folder(folder: Path) -> Data:
    files, splits = idx_files(folder), {}
    for name in sorted({split for split, _ in files}, key=SPLIT_NAMES.index):
        for part in ("images", "labels"):
            if (name, part) not in files:
                raise InputError(f"{folder} lacks the idx file of the {name} {part}.")
        arrays = _read_idx(files[name, "images"]), _read_idx(files[name, "labels"])
        splits[name] = Split.checked(*arrays, name)
    return Data(splits)


def _dataset_of(path: Path) -> tuple[Path, str]:
    return path.parent, _IDX_NAME.split(path.name)[0]


def open_idx(path: Path, files: ExitStack) -> ArrayStream:
    """Gzipped or not."""
    file: Any = files.enter_context(path.open("rb"))
    if file.peek(2)[:2] == b"\x1f\x8b":
        file = files.enter_context(gzip.open(file))  # noqa: SIM115
    head = file.read(4)
    if len(head) < 4 or head[:2] != b"\0\0" or head[2] not in _IDX_TYPES or not head[3]:
        raise InputError(f"{path} is not an idx file.")
    shape = np.frombuffer(file.read(4 * head[3]), ">u4", head[3])
    return ArrayStream(file, tuple(shape.tolist()), np.dtype(_IDX_TYPES[head[2]]))


def _read_idx(path: Path) -> np.ndarray:
    try:
        with ExitStack() as files:
            array = open_idx(path, files)
            check_fits(array.nbytes, path)
            return array.read(array.shape)
    except InputError:
        raise
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path} cannot be read ({describe(error)}). Fetch it again.") from None
