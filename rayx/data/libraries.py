"""polars frames and Hugging Face Datasets, as the pandas tables, arrays and images that they hold.

Neither library is imported here: whoever has one of its objects has imported it already.
"""

import io
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch

from rayx.core.errors import InputError, blaming, listing, plural
from rayx.core.feedback import notice
from rayx.data.arrays import SPLIT_WORDS
from rayx.data.images import read_stored_images
from rayx.data.objects import LABEL_KEYS, read_object
from rayx.data.schema import ARRAYS, ReadContext, codes, distinct
from rayx.data.split import SPLIT_NAMES, Data, Split
from rayx.tables.cells import MISSING
from rayx.tables.names import plain_name

_POLARS = "polars", "DataFrame", "LazyFrame", "Series"
_DATASETS = "datasets", "Dataset", "IterableDataset"


class BySplit(dict[str, Any]):
    """A source for each of train, val and test. The first decides how the others are read."""


def converted(source: Any, context: ReadContext) -> tuple[Any, ReadContext]:
    """`source` in a form that the readers take, and `context` with the label column and the classes
    that a Dataset declares. Of several splits, new samples are those of the last.
    """
    name = context.unnamed
    if parts := _by_split(source, context):
        if not context.arity:
            return _labelled_splits(parts, context), context
        name, source = list(parts.items())[-1]
    if _is(source, "datasets", "Dataset"):
        return _from_dataset(source, context, name)
    return plain(source), context


def plain(source: Any) -> Any:
    """With pandas objects or arrays for those of the two libraries, also in tuples and dicts."""
    if not _holds(source):
        return source
    if _is(source, *_POLARS):
        with blaming("The polars data cannot be read"):
            return (source.collect() if _is(source, "polars", "LazyFrame") else source).to_pandas()
    if _is(source, "datasets", "IterableDataset"):
        raise InputError(
            "The data is a Hugging Face IterableDataset, which may be endless or change its order. "
            "Load it without streaming=True, or give a part of it: "
            "Dataset.from_list(list(stream.take(10_000)), stream.features)."
        )
    if _is(source, "datasets", "Dataset"):
        columns = _columns(source)
        if all(_is_scalar(source, column) for column in columns):
            return _frame(source, columns)
        return _arrays(source, columns)
    if _is(source, "datasets", "Column"):
        return np.asarray(source[:])
    if isinstance(source, Mapping):
        words = SPLIT_WORDS if _is(source, "datasets", "DatasetDict") else {}
        return {words.get(key, key): plain(part) for key, part in source.items()}
    return (list if isinstance(source, list) else tuple)(map(plain, source))


def cells_of(data: Any) -> Any:
    """The table in which to look up a column of new samples, if they have one."""
    if parts := _by_split(data, ReadContext()):
        data = list(parts.values())[-1]
    if _is(data, "datasets", "Dataset"):
        return _frame(data, [column for column in data.column_names if _is_scalar(data, column)])
    return plain(data)


def is_split_tables(source: Any) -> bool:
    """Whether it is a dict of tables or Datasets, and not one of columns."""
    return isinstance(source, Mapping) and any(map(_is_table, source.values()))


def _is(source: Any, library: str, *kinds: str) -> bool:
    module = sys.modules.get(library)
    return isinstance(source, tuple(filter(None, (getattr(module, kind, None) for kind in kinds))))


def _is_table(source: Any) -> bool:
    return isinstance(source, pd.DataFrame) or _is(source, *_POLARS[:3]) or _is(source, *_DATASETS)


def _holds(source: Any) -> bool:
    """Whether an object of either library is in it."""
    if isinstance(source, Mapping):
        return any(map(_holds, source.values()))
    if isinstance(source, tuple) or (isinstance(source, list) and len(source) <= len(SPLIT_NAMES)):
        return any(map(_holds, source))
    if getattr(getattr(source, "_formatting", None), "format_type", None) == "torch":
        return False  # Such a stream is a torch Dataset, and is read as one.
    return _is(source, *_POLARS) or _is(source, *_DATASETS, "Column")


def _by_split(source: Any, context: ReadContext) -> dict[str, Any] | None:
    """In the order train, val, test. A model with its own preprocessing reads a dict of frames as
    one table.
    """
    if isinstance(source, tuple | list) and len(source) in (2, 3):
        names = ("train", "test") if len(source) == 2 else SPLIT_NAMES
        if all(part is None or _is(part, "datasets", "Dataset") for part in source):
            source = dict(zip(names, source, strict=True))
    if not isinstance(source, Mapping):
        return None
    datasets = any(_is(part, "datasets", "Dataset") for part in source.values())
    tables = all(part is None or _is_table(part) for part in source.values())
    frames = tables and not any(_is(part, *_DATASETS) for part in source.values())
    if not (datasets or (frames and not context.encoder)):
        return None
    given = {key: SPLIT_WORDS.get(str(key).lower()) for key in source if source[key] is not None}
    parts = {name: source[key] for key, name in given.items() if name}
    others = [key for key, name in given.items() if not name]
    if not parts or len(parts) + len(others) < len(given):
        raise InputError(
            f"The data has the splits {listing(given)}. It needs one each of train, validation "
            "and test, or of some of those. Rename them, or give one alone."
        )
    if others:
        notice(f"Left out, as neither train, val nor test: {listing(others)}.")
    return {name: parts[name] for name in SPLIT_NAMES if name in parts}


def _labelled_splits(parts: Mapping[str, Any], context: ReadContext) -> BySplit:
    """A benchmark such as GLUE keeps the labels of its test split to itself."""

    def has_labels(part: Any) -> bool:
        if not _is(part, "datasets", "Dataset") or not (label := _label_column(part, context)):
            return True
        return bool(_known_labels(part, label).any())

    kept = BySplit({name: part for name, part in parts.items() if has_labels(part)})
    if kept and len(kept) < len(parts):
        notice(f"Left out, as without labels: the {listing(parts.keys() - kept.keys())} split.")
    return kept or BySplit(parts)


def _from_dataset(dataset: Any, context: ReadContext, name: str) -> tuple[Any, ReadContext]:
    if not len(dataset):
        raise InputError("The Dataset has no rows.")
    label, encoder = _label_column(dataset, context), context.encoder
    columns = [column for column in _columns(dataset) if column != label]
    scalars = [column for column in columns if _is_scalar(dataset, column)]
    inputs = [column for column in columns if column not in scalars]
    named = (encoder.tokens or encoder.names) if encoder else _kind(context) == "table"
    transformed = dataset.format["type"] == "custom"
    if named or not (inputs or transformed):
        return _as_table(dataset, scalars, label, context)
    if label is None and not context.arity:
        raise InputError(
            f"The Dataset has no column of labels, only {listing(dataset.column_names)}. "
            "Call it 'label', with rename_column."
        )
    known = _known_labels(dataset, label) if label else np.zeros(len(dataset), bool)
    if not context.arity and not known.all():
        if not known.any():
            raise InputError(f"No row of the Dataset has a {label}.")
        notice(f"Left out {plural((~known).sum(), 'row')} of the Dataset with no {label}.")
        dataset, known = dataset.select(np.flatnonzero(known)), known[known]
    labels, classes = np.full(len(dataset), np.nan), None
    if label and known.any():
        values, classes = _labels(dataset.select(np.flatnonzero(known)), label, context)
        labels = values if known.all() else np.full((len(known), *values.shape[1:]), np.nan)
        if values.dtype != object or known.all():
            labels[known] = values
    if transformed:
        rows = _Transformed(dataset, label, labels if known.all() else None)
        return replace(read_object(rows, context), class_names=classes), context
    if scalars:
        notice(f"The inputs are {listing(inputs)}. Left out: {listing(scalars)}.")
    if len(inputs) == 1 and _is(dataset.features[inputs[0]], "datasets", "Image"):
        files = partial(_image_files, dataset, inputs[0])
        return read_stored_images(files, labels, classes, name, context), context
    arrays = _arrays(dataset, inputs)
    if classes and known.all() and (encoder or _kind(context) == ARRAYS):
        labels, classes = np.array(classes)[labels], classes if encoder else None
    if encoder:
        pair = (arrays, labels) if known.all() else arrays
        return pair, _with_options(context, classes=classes)
    whole = Split.of(arrays, labels if known.all() else None, name)
    if not known.all():
        whole = replace(whole, labels=labels, labelled=bool(known.any()))
    return Data({name: whole}, classes, unsplit=not context.arity), context


def _as_table(
    dataset: Any, inputs: list[str], label: str | None, context: ReadContext
) -> tuple[pd.DataFrame, ReadContext]:
    table = _frame(dataset, [name for name in dataset.column_names if name in (*inputs, label)])
    if label is None:
        return table, context
    classes = None
    if (known := _known_labels(dataset, label)).any() and _class_names(dataset, label):
        values, classes = _labels(dataset.select(np.flatnonzero(known)), label, context)
        cells = np.array(classes, object)[values] if classes else values
        table[label] = pd.Series(cells, np.flatnonzero(known))
    elif not known.all():
        table[label] = table[label].where(known)
    return table, _with_options(context, label=label, classes=classes)


def _with_options(context: ReadContext, **options: Any) -> ReadContext:
    """What the user gave stands, and so does what the weights remember."""
    new = {key: own for key, own in options.items() if own and not context.option(key)}
    return replace(context, settings=context.settings.model_copy(update=new))


def _kind(context: ReadContext) -> str | None:
    return (context.schema or {}).get("kind")


def _columns(dataset: Any) -> list[str]:
    """The columns that `with_format` leaves in view."""
    chosen = dataset.format["columns"]
    return list(dataset.column_names if dataset.format["output_all_columns"] else chosen)


def _is_scalar(dataset: Any, column: str) -> bool:
    return _is(dataset.features[column], "datasets", "Value", "ClassLabel")


def _cells(dataset: Any, columns: Sequence[str]) -> pa.Table:
    """As stored, in the order that `shuffle` or `select` gave the rows."""
    return dataset.with_format("arrow", columns=list(columns))[:]


def _frame(dataset: Any, columns: Sequence[str]) -> pd.DataFrame:
    return _cells(dataset, columns).to_pandas()


def _arrays(dataset: Any, columns: Sequence[str]) -> Any:
    """An array for one column, and a dict for several. The numpy format would change the dtypes."""
    arrays = {}
    for name in columns:
        values, shape = _cells(dataset, [name])[name].combine_chunks(), [len(dataset)]
        values = getattr(values, "storage", values)
        if pa.types.is_struct(values.type):
            kind = type(dataset.features[name]).__name__
            raise InputError(
                f"The Dataset's column {name} ({kind}) holds no arrays, and images are read only "
                "as the one input. Remove it, or turn it into arrays with map or with_transform."
            )
        while hasattr(values, "value_lengths") or pa.types.is_fixed_size_list(values.type):
            lengths = pc.list_value_length(values).unique().to_pylist()
            if len(lengths) != 1 or lengths[0] is None:
                raise InputError(
                    f"The rows of the Dataset's column {name} differ in length. Pad them to one."
                )
            values, shape = values.flatten(), [*shape, lengths[0]]
        arrays[name] = values.to_numpy(zero_copy_only=False, writable=True).reshape(shape)
    return arrays if len(arrays) > 1 else arrays[columns[0]]


def _image_files(dataset: Any, column: str, size: int) -> Iterator[list[Any]]:
    for batch in dataset.with_format("arrow", columns=[column]).iter(size):
        cells = (cell or {} for cell in batch[column].to_pylist())
        yield [
            Path(cell["path"])
            if cell.get("path") and not cell["bytes"]
            else io.BytesIO(cell.get("bytes") or b"")
            for cell in cells
        ]


def _label_column(dataset: Any, context: ReadContext) -> str | None:
    """The column that --label or the weights name, one with a usual name, or a ClassLabel."""
    spelt = {plain_name(column): column for column in dataset.column_names}
    wanted = context.option("label")
    is_table = all(_is_scalar(dataset, column) for column in spelt.values())
    if wanted and (plain_name(wanted) in spelt or is_table):
        return spelt.get(plain_name(wanted))
    usual = [spelt[key] for key in (*LABEL_KEYS, "class") if key in spelt]
    found = usual or [column for column in dataset.column_names if _class_names(dataset, column)]
    if len(found) == 1 and found != ["label"] and not context.schema:
        notice(f"The labels are taken from the column {found[0]}.")
    return found[0] if len(found) == 1 else None


def _class_names(dataset: Any, column: str) -> list[str] | None:
    feature = dataset.features[column]
    if _is(getattr(feature, "feature", None), "datasets", "ClassLabel") and column in LABEL_KEYS:
        raise InputError(
            f"The Dataset's column {column} lists several classes for each row. Turn it into a 0 "
            "or 1 for every class, with map."
        )
    return feature.names if _is(feature, "datasets", "ClassLabel") else None


def _known_labels(dataset: Any, column: str) -> np.ndarray:
    """−1 stands for no label among classes, and where a whole column has nothing else."""
    if not _is_scalar(dataset, column):
        return np.ones(len(dataset), bool)
    cells = _frame(dataset, [column])[column]
    hidden = (cells == -1).to_numpy(bool)
    hidden = hidden & bool(_class_names(dataset, column) or hidden.all())
    return cells.notna().to_numpy() & ~hidden


def _labels(
    dataset: Any, column: str, context: ReadContext
) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """The labels of rows that all have one, and any classes that they are positions among.

    A model that knows the same classes keeps its own order. If it has other names for as many
    classes, those are matched by position.
    """
    names, values = _class_names(dataset, column), _arrays(dataset, [column])
    if not names and values.dtype == object and not context.encoder:
        names, values = (each.tolist() for each in np.unique(values, return_inverse=True))
    if not names or (context.settings.task or "classification") != "classification":
        return np.asarray(values), None
    own = context.encoder.classes if context.encoder else None
    own = own if own != list(map(str, range(len(own or ())))) else None
    known = context.option("classes") or (context.task and context.task.names) or own
    if not known:
        # A table would take a class such as 'NA' for a gap, and two spellings for one class.
        sound = len(distinct(names)) == len(names) and not MISSING & {n.lower() for n in names}
        return np.asarray(values), tuple(names) if sound else None
    places = codes(names, known)[values]
    if (places >= 0).all():
        return places, tuple(known)
    if _class_names(dataset, column) and len(known) >= len(names) and (places < 0).all():
        return np.asarray(values), tuple(known)
    raise InputError(
        f"The Dataset's {column} has the classes {listing(names, 12)}, but the model's are "
        f"{listing(known, 12)}."
    )


class _Transformed(torch.utils.data.Dataset):
    """The numbers that a Dataset's own transform gives for each row. Pictures and text that it
    leaves in the row are no inputs, and labels that it changes are taken as changed.
    """

    def __init__(self, dataset: Any, column: str | None, labels: np.ndarray | None) -> None:
        self._dataset, self._column, self._labels = dataset, column, labels
        self._stored = _arrays(dataset, [column]) if column else ()

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> dict[str, Any]:
        row = self._dataset[index]
        label = next((row.pop(key) for key in (self._column, *LABEL_KEYS) if key in row), None)
        inputs = {k: v for k, v in row.items() if isinstance(v, torch.Tensor | np.ndarray | list)}
        if not inputs:
            raise InputError(f"The Dataset's transform gives no arrays, only {listing(row)}.")
        if self._labels is None:
            return inputs
        same = label is None or np.array_equal(label, self._stored[index])
        return inputs | {"label": self._labels[index] if same else label}
