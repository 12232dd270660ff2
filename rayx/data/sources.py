"""What `--data`, `--val` and `--test` may name."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from rayx.analysis.tasks import task_named
from rayx.core.data_names import NAMES, canonical_name
from rayx.core.errors import InputError, listing, nearest
from rayx.core.memory import check_fits
from rayx.core.user_code import call, load_function, names_a_function
from rayx.data.encoder import as_table
from rayx.data.files import holds_idx, read_arrays
from rayx.data.images import holds_images, read_images
from rayx.data.libraries import BySplit, converted
from rayx.data.named import read_named
from rayx.data.numbering import numbered, with_known_numbers
from rayx.data.objects import read_object
from rayx.data.parquet import ParquetRows
from rayx.data.schema import OPTIONS, ReadContext
from rayx.data.split import NEW, SPLIT_NAMES, Data, Samples, Split
from rayx.data.tables import is_table, read_table
from rayx.settings import flag


def read_data(
    data: Any, *, val: Any = None, test: Any = None, context: ReadContext | None = None
) -> Data[Split]:
    """The splits of `data`, with `val` and `test` in place of its own where they are given.

    Each is a name, a path, `file.py:function`, a function, a pandas or polars table, arrays, or
    Datasets of torch or Hugging Face.
    """
    context = context or ReadContext()
    found = _open(data, replace(context, cuts=val is None and test is None))
    _refuse_idle_options(found, context, (*OPTIONS, "drop", "categorical", "columns", "missing"))
    samples = dict(found.splits)
    given = {name: own for name, own in (("val", val), ("test", test)) if own is not None}
    samples |= {name: _like(found, source, name, context) for name, source in given.items()}
    check_fits(sum(getattr(each, "nbytes", 0) for each in samples.values()), "The data")
    splits = {name: samples[name].loaded() for name in SPLIT_NAMES if name in samples}
    splits |= {name: replace(splits[name], source=name) for name in given}
    whole = Data(splits, found.class_names, found.schema, found.unsplit, found.task)
    found = numbered(whole, context)
    _refuse_idle_options(found, context, ("classes",))
    splits = {name: split.loaded() for name, split in found.splits.items()}
    labels = [split.labels.reshape(len(split), -1) for split in splits.values()]
    alike = [each for each in labels if each.shape[1] == labels[0].shape[1]]
    task = found.task or context.task_for(np.concatenate(alike), found.class_names)
    splits = {name: replace(s, labels=task.targets(s.labels, name)) for name, s in splits.items()}
    return Data(splits, found.class_names, found.schema, found.unsplit and len(splits) == 1, task)


def _like(first: Data[Samples], source: Any, name: str, context: ReadContext) -> Samples:
    """The split `name` from another source, with the columns and classes of the `first`."""
    task = first.task or context.task
    offered = _open(source, replace(context, schema=first.schema, task=task)).splits
    return _one_split(offered, name)


def _one_split(offered: Mapping[str, Samples], name: str) -> Samples:
    if name not in offered and len(offered) > 1:
        raise InputError(
            f"--{name} names data with the splits {listing(offered)} and none called {name}. "
            "Name data with that split, or with only one."
        )
    return offered.get(name) or next(iter(offered.values()))


def _refuse_idle_options(found: Data[Any], context: ReadContext, names: tuple[str, ...]) -> None:
    for name in names:
        if found.schema is None and getattr(context.settings, name):
            raise InputError(
                f"{flag(name)} is for a table or a folder of images, and --data is neither."
            )


def new_samples(source: Any, context: ReadContext, size: int) -> Iterator[Split]:
    """Batches, labelled or not, for a model that has been trained. Of splits, the test split."""
    source, context = _resolve(source, context)
    table = (context.schema or {}).get("kind") == "table"
    if is_table(source) != table and not context.encoder:
        raise InputError(
            "This run's model takes a table with the columns that it was made on."
            if table
            else "This run's model takes arrays or images, not a table. Prepare the new rows as "
            "its own were, in --data file.py:function."
        )
    splits = _open(source, context).splits
    batches = splits[min(splits, key=["test", NEW, "val", "train"].index)].batches(size)
    if (first := next(batches, None)) is None:
        if isinstance(source, ParquetRows):  # Other rows of its table may be of the test split.
            return
        raise InputError("The data has no samples, or none in its test split.")
    for batch in chain([first], batches):
        yield batch if table or batch.names is not None else with_known_numbers(batch, context)


def _resolve(source: Any, context: ReadContext) -> tuple[Any, ReadContext]:
    """A name in `NAMES`, a `Path` that exists, or the objects that a function returns. Also the
    `context`, with what those objects say of their labels.
    """
    if names_a_function(source):
        source = load_function(source)
    if callable(source):
        source = call(source)
    if not isinstance(source, str | Path):
        return converted(source, context)
    path = Path(source).expanduser()
    name = canonical_name(source) if isinstance(source, str) else None
    if name or path.exists():
        return name or path, context
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"There is no file or folder {source}.")
    raise InputError(f"There is no data set or file {str(source)!r}. {nearest(str(source), NAMES)}")


def _open(source: Any, context: ReadContext) -> Data[Samples]:
    """One reader for each kind of source."""
    source, context = _resolve(source, context)
    if isinstance(source, BySplit):
        return _by_split(source, context)
    if is_table(source):
        return read_table(source, context)
    if context.encoder:
        return _as_table(source, context)
    if not isinstance(source, Data):
        context.known("images")
    if holds_images(source) and not holds_idx(source):
        if not (context.arity or task_named(context.settings.task or "classification").has_classes):
            raise InputError(
                "The folders of images are their classes. For another --task, give the images and "
                "their targets in an .npz, or from file.py:function."
            )
        return read_images(source, context)
    if isinstance(source, Path):
        return read_arrays(source, context)
    return read_named(source) if isinstance(source, str) else read_object(source, context)


def _by_split(parts: BySplit, context: ReadContext) -> Data[Samples]:
    (name, source), *others = parts.items()
    first = _open(source, context)
    splits = {name: _one_split(first.splits, name)}
    splits |= {name: _like(first, source, name, context) for name, source in others}
    named = {name: replace(samples.loaded(), source=name) for name, samples in splits.items()}
    return replace(first, splits=named, unsplit=first.unsplit and list(parts) == ["train"])


def _as_table(source: Any, context: ReadContext) -> Data[Samples]:
    """Arrays too are a table to a model that brings its own preprocessing."""
    if isinstance(source, str | Path):
        found = _open(source, ReadContext(arity=context.arity))
        loaded = {name: samples.loaded() for name, samples in found.splits.items()}
        parts = {n: (s.inputs, s.labels) if s.labelled else s.inputs for n, s in loaded.items()}
        source = parts if len(parts) > 1 else next(iter(parts.values()))
    table, options = as_table(source, context)
    schema = context.schema and {**context.schema, **options}
    settings = context.settings.model_copy(update=options)
    return read_table(table, replace(context, settings=settings, schema=schema))
