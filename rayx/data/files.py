"""Data files: an .npz in MedMNIST's layout, and a folder of idx files."""

import gzip
import math
import re
import zipfile
import zlib
from pathlib import Path

import numpy as np

from rayx.data.split import Data, Split
from rayx.errors import InputError, describe, listing

_IDX_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_IDX_NAME = re.compile(r"(train|val|t10k|test)[-_.](images|labels)[-_.]idx", re.IGNORECASE)


def read_npz(path: Path) -> Data:
    """`train_images`, `train_labels`, `val_…`, `test_…`, and optionally `class_names`."""
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not an .npz file, or it is cut short. Save it with np.savez.")
    try:
        with np.load(path, allow_pickle=False) as archive:
            keys = {key.strip().lower(): key for key in archive.files}
            wanted = re.compile(r"((train|val|test)_)?(images|labels)|class_names")
            arrays = {name: archive[key] for name, key in keys.items() if wanted.fullmatch(name)}
    except (ValueError, OSError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(
            f"{path} cannot be read ({describe(error)}). It must hold plain arrays of numbers: "
            "rayx does not unpickle objects."
        ) from None
    splits = {}
    for name, prefix in (("train", ""), ("train", "train_"), ("val", "val_"), ("test", "test_")):
        pair = [f"{prefix}images", f"{prefix}labels"]
        absent = [key for key in pair if key not in arrays]
        if len(absent) == 1:
            raise InputError(f"{path} has no array {absent[0]!r}. It has {listing(keys.values())}.")
        if not absent and len(arrays[pair[0]].reshape(-1)):
            splits[name] = Split.checked(arrays[pair[0]], arrays[pair[1]], name)
    if not splits:
        raise InputError(
            f"{path} has the arrays {listing(keys.values())}, but no samples in train_images and "
            "train_labels, val_… or test_…. Save them under those names."
        )
    names = arrays.get("class_names")
    return Data(splits, None if names is None else tuple(names.astype(str).reshape(-1).tolist()))


def read_idx_folder(folder: Path) -> Data:
    """MNIST's files, gzipped or not, in `folder` or in a folder up to two levels below it."""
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
            f"{folder} holds no idx files such as train-images-idx3-ubyte.gz. --data takes a "
            "folder of those, an .npz, or file.py:function."
        )
    splits = {}
    for name in sorted({split for split, _ in files}, key=["train", "val", "test"].index):
        for part in ("images", "labels"):
            if (name, part) not in files:
                raise InputError(f"{folder} lacks the idx file of the {name} {part}.")
        arrays = _read_idx(files[name, "images"]), _read_idx(files[name, "labels"])
        splits[name] = Split.checked(*arrays, name)
    return Data(splits)


def _dataset_of(path: Path) -> tuple[Path, str]:
    return path.parent, _IDX_NAME.split(path.name)[0]


def _read_idx(path: Path) -> np.ndarray:
    try:
        content = path.read_bytes()
        if content[:2] == b"\x1f\x8b":
            content = gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read ({describe(error)}). Fetch it again.") from None
    header = 4 + 4 * content[3] if len(content) > 3 else 4
    if len(content) < header or content[:2] != b"\0\0" or content[2] not in _IDX_TYPES:
        raise InputError(f"{path} is not an idx file.")
    dtype = np.dtype(_IDX_TYPES[content[2]])
    shape = np.frombuffer(content, ">u4", content[3], 4).tolist()
    if len(content) - header != math.prod(shape) * dtype.itemsize:
        raise InputError(f"{path} does not hold the {shape} values it announces. Fetch it again.")
    return (
        np.frombuffer(content, dtype, offset=header).reshape(shape).astype(dtype.newbyteorder("="))
    )
