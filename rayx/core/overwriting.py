"""The files that a command reads and those that it writes, which must never be the same.

Whichever of the two becomes known last is checked against the other. So a file that a user's
function loads halfway through a command is as safe as one that an argument names.
"""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from rayx.core.credentials import without_credentials
from rayx.core.errors import InputError
from rayx.core.location import Location

Files = Mapping[str, int | None]
"""Absolute paths or URIs, each with its size in bytes if it is a local file."""

_OUTPUT_ARGUMENTS = ("out", "report", "export_trials", "export_samples")
_DOCUMENTS = (".csv", ".parquet", ".html", ".htm")
_WRITTEN = (*_DOCUMENTS, ".safetensors", ".pt2", ".joblib", ".json", ".ubj", ".txt", ".cbm")
_STORES = ("s3://", "gs://", "gcs://", "abfs://", "abfss://", "hdfs://")
_MOST_LISTED = 1000
"""A longer list is data, and no list of files."""


@dataclass
class _Command:
    inputs: dict[str, int | None] = field(default_factory=dict)
    of_runs: dict[str, int | None] = field(default_factory=dict)
    outputs: list[Location] = field(default_factory=list)


_command: ContextVar[_Command | None] = ContextVar("command", default=None)
_opened: ContextVar[list[str] | None] = ContextVar("opened", default=None)


@contextmanager
def guarded(arguments: Mapping[str, Any]) -> Iterator[None]:
    """Around a command. Every file that its `arguments` name is an input, but for its outputs."""
    token = _command.set(_Command())
    try:
        will_read(value for name, value in arguments.items() if name not in _OUTPUT_ARGUMENTS)
        yield
    finally:
        _command.reset(token)


def inputs_so_far() -> Files:
    return dict((_command.get() or _Command()).inputs)


def will_read(values: Iterable[Any]) -> None:
    """The command reads whichever files these values name."""
    if command := _command.get():
        command.inputs |= (files := files_named(values))
        _check(command.outputs, files, "this command")


def protect_inputs_of_run(files: Files) -> None:
    """The command uses a run that was made from these."""
    if command := _command.get():
        command.of_runs |= files
        _check(command.outputs, files, "the run")


def will_write(target: Location) -> None:
    """The command will write this file."""
    if (command := _command.get()) and target.is_file():
        command.outputs.append(target)
        _check([target], command.inputs, "this command")
        _check([target], command.of_runs, "the run")


def files_named(values: Iterable[Any]) -> Files:
    """The files that values name as FILE, FILE:COLUMN, file.py:function or hf:FOLDER."""
    found: dict[str, int | None] = {}
    for value in values:
        if isinstance(value, dict | list | tuple) and len(value) <= _MOST_LISTED:
            found |= files_named(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, str | os.PathLike):
            text = os.fsdecode(value).removeprefix("file://").removeprefix("hf:")
            if text.startswith(_STORES):
                uri = without_credentials(text).partition("?")[0]
                found[uri.rpartition(":")[0] if uri.count(":") > 1 else uri] = None
                continue
            terms = [text, *map(str.strip, text.split(","))]
            for name in filter(None, {*terms, *(term.rpartition(":")[0] for term in terms)}):
                with suppress(OSError, ValueError, RuntimeError):
                    path = Path(name).expanduser().absolute()
                    size = path.stat().st_size
                    found[str(path)] = size if path.is_file() else None
    return dict(sorted(found.items()))


def _check(outputs: Iterable[Location], inputs: Files, whose: str) -> None:
    for output in outputs:
        for source, size in inputs.items():
            if _is_part(output, source, size):
                same = "" if source == str(output) else f" ({source})"
                raise InputError(
                    f"{output} is an input of {whose}{same}, and is never overwritten. Write to "
                    "another file."
                )


def _is_part(output: Location, source: str, size: int | None) -> bool:
    """Whether an existing file is that input, or is read as a part of it."""
    if output.filesystem or "://" in source:
        path, theirs = Path(output.path), Path(source.partition("://")[2])
        if not (output.filesystem and "://" in source):
            return False
    else:
        path, theirs = Path(output.path).resolve(), Path(source)
        if not (theirs.is_absolute() and os.path.exists(source)):  # noqa: PTH110 - it never raises
            return (path.name, path.stat().st_size) == (theirs.name, size)  # It has moved.
        if path.samefile(theirs := theirs.resolve()):
            return True
    if path.parent == theirs:  # Predictions and reports are often kept at the top of a folder.
        return path.suffix.lower() not in _DOCUMENTS or path.name == "progress.csv"
    return path.is_relative_to(theirs)


@contextmanager
def files_opened() -> Iterator[list[str]]:
    """Collect the files that Python opens to read in this block, of the kinds that rayx writes."""
    _listen()
    opened: list[str] = []
    token = _opened.set(opened)
    try:
        yield opened
    finally:
        _opened.reset(token)


@cache
def _listen() -> None:
    def hook(event: str, details: tuple[Any, ...]) -> None:
        if event != "open" or (opened := _opened.get()) is None or isinstance(details[0], int):
            return
        path = os.path.realpath(os.fsdecode(details[0]))
        reads = not details[2] & (os.O_WRONLY | os.O_TRUNC)
        if reads and path.lower().endswith(_WRITTEN) and "-packages" not in path:
            opened.append(path)

    sys.addaudithook(hook)
