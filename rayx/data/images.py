"""Data as image files: CLASS/…/NAME.png, or the same below train/, val/ and test/."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rayx.core.errors import InputError, listing, plural
from rayx.core.feedback import notice
from rayx.data.arrays import SPLIT_WORDS
from rayx.data.pixels import Facts, facts_of, read_pixels, with_white
from rayx.data.schema import ReadContext, class_numbers, codes
from rayx.data.split import NEW, Data, Split, Streamed

_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif"),
    *(".tif", ".tiff", ".webp", ".ppm", ".pgm"),
)
_SYSTEM_FILES = ("thumbs.db", "desktop.ini")
_LARGEST_SIDE = 224


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        shown = (n for n in sorted(files) if not n.startswith("."))
        yield from (Path(parent, n) for n in shown if n.lower() not in _SYSTEM_FILES)


def _is_image(file: Path) -> bool:
    return file.suffix.lower() in _SUFFIXES


def holds_images(source: Any) -> bool:
    return isinstance(source, Path) and (
        any(map(_is_image, _walk(source))) if source.is_dir() else _is_image(source)
    )


def _split_folders(root: Path, *, by_class: bool = True) -> dict[str, Path]:
    """Such as train, Testing or seg_val. One without folders in it is a class of that name."""
    named = [
        (SPLIT_WORDS[word], folder)
        for folder in sorted(root.iterdir())
        if folder.is_dir() and (not by_class or any(each.is_dir() for each in folder.iterdir()))
        for word in re.findall(r"[a-z]+", folder.name.lower())
        if word in SPLIT_WORDS and not folder.name.startswith(".")
    ]
    if len(dict(named)) < len(named):
        raise InputError(
            f"{root} has two folders for one split: {listing(f.name for _, f in named)}."
        )
    return dict(named)


def _other_folders(root: Path, splits: Mapping[str, Path]) -> list[str]:
    return [f.name for f in sorted(root.glob("[!._]*/")) if f not in splits.values()]


def _notice_other_folders(root: Path, splits: Mapping[str, Path]) -> None:
    if root not in splits.values() and (others := _other_folders(root, splits)):
        notice(f"Left out, as neither train, val nor test: {listing(others)}.")


def read_images(root: Path, context: ReadContext) -> Data[Streamed]:
    """New images may lie in any folders, and have labels where those are named for classes."""
    known = context.known("images")
    if context.arity and known:
        folders = {NEW: _newest_split(root, known["classes"]) if root.is_dir() else root.parent}
    else:
        folders = (_split_folders(root) if root.is_dir() else {}) or {"train": root}
        _notice_other_folders(root, folders)
    top = root if root.is_dir() else root.parent
    found = {
        name: list(_walk(folder)) if root.is_dir() else [root] for name, folder in folders.items()
    }
    labels = {
        file: file.relative_to(folders[name]).parts[0]
        for name, files in found.items()
        for file in files
        if _is_image(file) and (context.arity or folders[name] in file.parent.parents)
    }
    with ThreadPoolExecutor() as threads:
        read = zip(labels, threads.map(facts_of, labels), strict=True)
        about = {file: facts for file, facts in read if facts}
    if not about:
        raise InputError(
            f"{root} has no images in folders by class, such as {root.name}/healthy/1.png."
        )
    facts = list(about.values())
    known = known or _schema(facts, [labels[file] for file in about], context)
    schema: dict[str, Any] = with_white(known, facts) | {
        "split_by": context.option("split_by"),
        "size": context.settings.resize or known["size"],
    }
    strays = [f.relative_to(top) for files in found.values() for f in files if f not in about]
    _notice_strays(strays, named=not context.private)
    splits = {}
    for name, every in found.items():
        if files := [file for file in every if file in about]:
            ids = [file.relative_to(top).as_posix() for file in files]
            numbers = _classes([labels[file] for file in files], schema, folders[name], context)
            lacking = context.arity and not all(re.search(schema["split_by"] or "", n) for n in ids)
            groups = None if lacking else _groups(ids, schema["split_by"])
            rows, names = np.arange(len(files)), np.array(ids, object)
            paths = Split(np.array(files), numbers, name, rows, names, groups)
            paths = replace(paths, labelled=not np.isnan(numbers).all())
            splits[name] = Streamed(partial(_decoded, paths, schema), spools=True)
    return Data(splits, tuple(schema["classes"]), schema, unsplit=root in folders.values())


def read_stored_images(
    files: Callable[[int], Iterator[list[Any]]],
    labels: np.ndarray,
    classes: Sequence[str] | None,
    name: str,
    context: ReadContext,
) -> Data[Streamed]:
    """One split of images that lie in no folders. `files(size)` gives them in batches, as paths or
    open files. The `labels` are numbers, with NaN where there is none.
    """
    with ThreadPoolExecutor() as threads:
        about = [facts for batch in files(256) for facts in threads.map(facts_of, batch)]
    if not any(about):
        raise InputError("None of the Dataset's images can be read. They must be on this machine.")
    facts = [each for each in about if each]
    known = context.known("images")
    known = known or _schema(facts, [], context) | {"classes": list(classes or ())}
    size = context.settings.resize or known["size"]
    schema: dict[str, Any] = with_white(known, facts) | {"size": size}

    def batches(size: int) -> Iterator[Split]:
        first, labelled = 0, not np.isnan(labels).all()
        for batch in files(size):
            rows = first + np.arange(len(batch))
            part = Split(np.fromiter(batch, object), labels[rows], name, rows, labelled=labelled)
            yield from _decoded(part, schema, size)
            first += len(batch)

    split = {name: Streamed(batches, spools=True)}
    return Data(split, tuple(schema["classes"]) or None, schema, unsplit=not context.arity)


def _classes(
    labels: list[str], schema: Mapping[str, Any], folder: Path, context: ReadContext
) -> np.ndarray:
    if not context.arity:
        return class_numbers(labels, schema["classes"], folder)
    numbers = codes(labels, schema["classes"])
    if context.labels and (numbers >= 0).any() and (numbers < 0).any():
        notice(
            f"{plural((numbers < 0).sum(), 'image has', 'images have')} no label, being in no "
            f"folder of a class: {listing(dict.fromkeys(np.array(labels)[numbers < 0]), 4)}."
        )
    return np.where(numbers < 0, np.nan, numbers)


def _decoded(paths: Split, schema: Mapping[str, Any], size: int) -> Iterator[Split]:
    """Batches of pixels, from samples whose inputs are files. Damaged files are left out."""
    with ThreadPoolExecutor() as threads:
        for part in paths.batches(size):
            read = list(threads.map(partial(read_pixels, schema), part.inputs))
            sound = np.array([pixels is not None for pixels in read])
            _notice_strays(part.take(~sound).ids)
            if sound.any():
                kept = part.take(sound)
                images = np.stack([pixels for pixels in read if pixels is not None])
                yield replace(kept, inputs=images, rows=part.rows[: len(kept)])


def _newest_split(root: Path, classes: Sequence[str]) -> Path:
    """A folder such as stress_test, among others of any name, is no split."""
    named = _split_folders(root, by_class=False)
    of_classes = any(folder.name in classes for folder in named.values())
    if of_classes or ("train" not in named and _other_folders(root, named)):
        return root
    folder = named.get("test", named.get("val", root))
    if folder != root:
        _notice_other_folders(root, named)
    return folder


def _notice_strays(files: Sequence[object], *, named: bool = True) -> None:
    if files:
        notice(
            f"Left out {plural(len(files), 'file')} for being no image, damaged, or in no "
            f"class{f': {listing(files, 4)}' * named}."
        )


def _schema(about: list[Facts], labels: list[str], context: ReadContext) -> dict[str, Any]:
    sizes, size = np.array([each[:2] for each in about]), context.settings.resize
    if size is None and not context.framing:
        usual = np.median(sizes, 0)
        mixed = (sizes != sizes[0]).any()
        shrink = min(1, _LARGEST_SIDE / usual.max()) if mixed or context.trains else 1
        height, width = size = tuple(np.maximum(1, (usual * shrink).round()).astype(int).tolist())
        if (sizes != size).any():
            notice(f"The images are resized to {height} × {width}; --resize sets another size.")
    # torchvision's ImageFolder sorts its classes as text, also those that are numbers.
    spellings = {label.casefold(): label for label in labels[::-1]}
    classes = context.option("classes") or sorted(spellings.values())
    return {
        "kind": "images",
        "classes": list(classes),
        "size": size,
        "channels": 3 if any(each[2] for each in about) else 1,
        **(context.framing or {}),
    }


def _groups(ids: list[str], pattern: str | None) -> np.ndarray | None:
    if pattern is None:
        return None
    try:
        matches = [re.search(pattern, name) for name in ids]
    except re.error as error:
        raise InputError(
            f"For images, --split-by is a regular expression, and {pattern!r} is none: {error}."
        ) from None
    if None in matches:
        raise InputError(
            f"--split-by {pattern!r} is not found in {ids[matches.index(None)]}. For images it is "
            r"a regular expression that picks the group from a file's path, such as 'patient\d+'."
        )
    return np.array([match[match.lastindex or 0] for match in matches if match], object)
