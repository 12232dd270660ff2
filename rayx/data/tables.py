"""Data as a table: a row for each sample, and a column of labels."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from rayx.core.errors import InputError, listing, plural
from rayx.core.feedback import notice
from rayx.core.location import Location
from rayx.core.task import Task
from rayx.data.arrays import SPLIT_WORDS
from rayx.data.columns import choose_columns, match_columns, matrix, numbers_of, place_of
from rayx.data.encoder import choose_columns_for
from rayx.data.labels import has_labels, label_values, task_of
from rayx.data.leaks import notice_leaks
from rayx.data.missing import without_words
from rayx.data.own_cells import UNTYPED, OwnTypes, own_cells
from rayx.data.padded_codes import with_codes_as_fitted
from rayx.data.parquet import ParquetRows, is_large_parquet, representative_rows
from rayx.data.schema import OPTIONS, Encoder, ReadContext, text_of
from rayx.data.split import NEW, SPLIT_NAMES, Collected, Data, Samples, Split, Streamed
from rayx.settings import flag
from rayx.tables.frames import frames_in, from_arrow, notice_skipped, read_frame, without_repeats
from rayx.tables.groups import OF_ARRAYS, hashed
from rayx.tables.header import Hints
from rayx.tables.names import find_column, plain_name

SUFFIXES = (
    *(".csv", ".tsv", ".tab", ".psv", ".txt", ".data", ".test", ".dat", ".arff"),
    *(".parquet", ".pq", ".xlsx", ".xlsm", ".xls", ".jsonl", ".ndjson", ".json"),
)
Table: TypeAlias = Path | pd.DataFrame | ParquetRows
_LABEL_NAMES = ("label", "target", "class", "y")
_OF_SPLITS = ("split_by", "split_column")


def is_table(source: Any) -> bool:
    if isinstance(source, Path):
        return source.is_file() and source.name.lower().removesuffix(".gz").endswith(SUFFIXES)
    return isinstance(source, pd.DataFrame | ParquetRows)


def read_table(source: Any, context: ReadContext) -> Data[Samples]:
    if context.arity:
        return Data({NEW: Streamed(partial(_new_rows, source, context))})
    if isinstance(source, Path) and is_large_parquet(source):
        return _in_parts(source, context)
    return _of_frame(*_loaded(source, context), context, _index_of(source))


def _index_of(source: Table) -> np.ndarray | None:
    if not isinstance(source, pd.DataFrame) or source.attrs.get(OF_ARRAYS):
        return None
    return hashed(source.index)


def _in_parts(source: Path, context: ReadContext) -> Data[Samples]:
    """A sample decides how the columns are read. Then each part's inputs go to a temporary file."""

    def parts() -> Iterator[pd.DataFrame]:
        frames = frames_in(Location.of(source), source.name, _hints(context))
        return (_loaded(frame, context)[1] for frame in frames)

    whole = _of_frame(source.name, representative_rows(parts(), source), context)
    known, first = replace(context, schema=whole.schema, task=whole.task), 0
    collected: dict[str, Collected] = defaultdict(Collected)
    for table in parts():
        table.index = table.index + first if table.index.dtype.kind == "i" else table.index
        for name, samples in _of_frame(source.name, table, known).splits.items():
            part = samples.loaded()
            collected[name].add(replace(part, rows=part.rows + first, table=None))
        first += len(table)
    return replace(whole, splits={name: own.split() for name, own in collected.items()})


def _of_frame(
    file: str, table: pd.DataFrame, context: ReadContext, index: np.ndarray | None = None
) -> Data[Samples]:
    known, named = context.known("table"), _named_columns(table, context, file)
    twins = table.attrs.pop("twins", {})
    wanted = _columns(table, named["label"].split(","), "label", file)
    if len(wanted) > 1:
        wanted = _in_order(wanted, (context.encoder and context.encoder.classes) or ())
        named["label"] = ",".join(wanted)
    # A repeated column that a model knows under its new name stays, even where it is the same.
    table.attrs["repeats"] = {
        own: first
        for own, first in table.attrs.get("repeats", {}).items()
        if not known or own not in known["columns"]
    }
    table = without_repeats(table, file, vital=wanted)
    labels = table[wanted]
    if not (labelled := has_labels(labels)).any():
        raise InputError(f"No row of {file} has a {named['label']}.")
    if not labelled.all():
        notice(
            f"{plural((~labelled).sum(), 'row')} of {file} "
            f"{'has' if (~labelled).sum() == 1 else 'have'} no {' or no '.join(labels)} and will "
            f"be left out, the first at {place_of(labels.iloc[:, 0], int(labelled.argmin()))}."
        )
    table, labels = table[labelled], labels[labelled]
    if context.cuts and not known and named.keys() & {*_OF_SPLITS, "id_column"} == {"id_column"}:
        named |= _split_by_ids(table[named["id_column"]])
    if known:
        task = context.task_for(np.empty((0, 1)), known.get("classes") or known["labels"])
    else:
        task = task_of(labels, context, file)
    if task.has_classes and named["label"] in twins:
        raise InputError(
            f"{named['label']} in {file} holds both {' and '.join(twins[named['label']])}. If they "
            "are one class, write them alike; if two, put a letter before every label."
        )
    schema = dict(known or _schema(table, labels, named, context, task, file)) | named
    values, own, unseen = inputs_of(table, schema, context.encoder, file)
    _notice_unseen(unseen, context)
    targets, classes = label_values(labels, schema, file), tuple(schema.get("classes", ())) or None
    single = np.flatnonzero(np.bincount(targets) == 1) if classes and not known else ()
    if rare := [task.names[at] for at in single]:
        notice(f"The class {listing(rare)} has only one row in {file}. Is it a slip?")
    if not known and not context.encoder:
        notice_leaks(values, targets, schema)
    id_column = match_columns(table, schema).get(schema.get("id_column", ""))
    ids = _texts(table, id_column, file, unique=True)
    groups = _texts(table, named.get("split_by"), file)
    rows = np.flatnonzero(labelled)
    whole = Split(values, targets, "row", rows, ids, groups, table=table.set_axis(rows))
    whole = replace(whole, outputs=own, index=None if index is None else index[rows])
    if "sample_weight" in named:
        whole = replace(whole, weights=_weights(table[named["sample_weight"]], file))
    if "split_column" not in named:
        return Data({"train": whole}, classes, schema, unsplit=True, task=task)
    parts = _parts(table[named["split_column"]], file)
    splits = {name: whole.take(parts == name) for name in SPLIT_NAMES if name in parts}
    return Data(splits, classes, schema, task=task)


def _split_by_ids(ids: pd.Series) -> dict[str, str]:
    """A model must not be trained on some of a person's rows and judged on others."""
    if ids.is_unique:
        return {}
    notice(f"{ids.name} repeats, so the rows of each are kept in one split, as by --split-by.")
    return {"split_by": str(ids.name)}


def _new_rows(source: Table, context: ReadContext, size: int) -> Iterator[Split]:
    """Batches of rows to predict: all of them, or the test rows if a column names splits."""
    schema, unseen = context.schema or {}, set[str]()
    done = source.first if isinstance(source, ParquetRows) else 0
    file = source.name if isinstance(source, Path) else "the table"
    for table in _parts_of(source, context):
        table.attrs = {key: table.attrs.get(key) for key in (UNTYPED, "decimal")}
        matched = match_columns(table, schema)
        named = {key: table[matched[schema[key]]] for key in OPTIONS if schema.get(key) in matched}
        values, own, strange = inputs_of(table, schema, context.encoder, file)
        spare = [name for name in table if name not in matched.values()]
        if context.names_spare and spare and not done:
            notice(f"The model does not take {plural(len(spare), 'column')}: {listing(spare)}.")
        wanted, unseen = schema.get("labels") or [schema["label"]], unseen | strange
        labelled = context.labels and all(name in matched for name in wanted)
        labels = np.full((len(table), len(wanted)), np.nan)
        cells = table[[matched[name] for name in wanted]] if labelled else None
        if cells is not None and (known := has_labels(cells)).any():
            labels[known] = label_values(cells[known], schema, file).reshape(-1, len(wanted))
        ids = named["id_column"].map(_id_text).to_numpy(object) if "id_column" in named else None
        at = done + np.arange(len(table))
        rows = Split(values, labels, "row", at, ids, labelled=labelled, table=table.set_axis(at))
        grouped = "split_by" in named and named["split_by"].notna().all()
        groups = _texts(table, matched[schema["split_by"]], file) if grouped else None
        rows = replace(rows, outputs=own, groups=groups, index=_index_of(source))
        if labelled and "sample_weight" in named and named["sample_weight"].notna().all():
            rows = replace(rows, weights=_weights(named["sample_weight"], file))
        if "split_column" in named and named["split_column"].notna().all():
            rows = rows.take(_parts(named["split_column"], file) == "test")
        yield from rows.batches(size)
        done += len(table)
    _notice_unseen(unseen, context)


def inputs_of(
    table: pd.DataFrame, schema: Mapping[str, Any], encoder: Encoder | None, file: object
) -> tuple[Any, np.ndarray | None, set[str]]:
    """What the model's network takes; an estimator's own outputs; and the columns with categories
    that are new to it.
    """
    if bool(encoder) != ("estimator" in schema):
        raise InputError("These weights belong to another kind of model than --model names.")
    if not encoder:
        values, unseen = matrix(table, schema, file)
        return values, None, unseen
    encoder.take_form(schema["estimator"])
    return own_cells(table, schema, encoder, file)[1:]


def _in_order(labels: list[str], outputs: Sequence[str]) -> list[str]:
    """The columns of labels in the order of a model's outputs, if it has names for those."""
    spelt = {plain_name(name): name for name in labels}
    found = [spelt[key] for key in map(plain_name, outputs) if key in spelt]
    if found and not len(found) == len(labels) == len(outputs):
        raise InputError(
            f"The model's outputs are {listing(outputs, 30)}, but --label names "
            f"{listing(labels, 30)}. Give a column of that name for each output."
        )
    return found or labels


def _notice_unseen(columns: set[str], context: ReadContext) -> None:
    fate = "it treats them as unknown" if context.encoder else "count as none of the known ones"
    if columns:
        notice(f"{listing(sorted(columns))}: some categories are new to the model, and {fate}.")


def _hints(context: ReadContext) -> Hints:
    schema, settings = context.schema or {}, context.settings
    codes = [*(settings.categorical or ()), *schema.get("categories", ())]
    if schema and not schema.get("exact_codes"):  # Its categories were read as numbers.
        codes = []
    label, ids = context.option("label") or "", context.option("id_column")
    parts = [*label.split(","), *filter(None, map(context.option, OPTIONS))]
    parts += [] if label else _LABEL_NAMES
    return Hints(
        samples=True,
        columns=settings.columns or schema.get("header", ()),
        wanted=[label, *label.split(","), *schema.get("columns", ())],
        text=[*codes, *([ids] if ids else ())],
        own_type=OwnTypes(context.encoder, schema, parts) if context.encoder else None,
    )


def _loaded(source: Path | pd.DataFrame, context: ReadContext) -> tuple[str, pd.DataFrame]:
    hints = _hints(context)
    if isinstance(source, pd.DataFrame):
        file, table = "the table", source
        if source.index.name:
            table = source.reset_index().set_axis(source.index.rename(None))
    else:
        file = source.name
        table, skipped = read_frame(Location.of(source), file, hints)
        notice_skipped(skipped, file)
        table.attrs[UNTYPED] = True
    table = table.rename(columns=lambda name: str(name).strip())
    if table.empty or not table.columns.is_unique:
        raise InputError(
            f"{file} has no rows." if table.empty else f"{file} has two columns of one name."
        )
    table = _without_missing(table, context)
    if context.encoder and isinstance(hints.own_type, OwnTypes) and hints.own_type.padded:
        written = pd.DataFrame(hints.own_type.padded, table.index)
        table = with_codes_as_fitted(table, written, context.encoder, file)
    return file, table


def _parts_of(source: Table, context: ReadContext) -> Iterator[pd.DataFrame]:
    """A file a part at a time, or a DataFrame whole."""
    if isinstance(source, pd.DataFrame):
        yield _loaded(source, context)[1]
        return
    parts: Iterable[pd.DataFrame]
    if isinstance(source, ParquetRows):
        parts = [from_arrow(source.table, source.in_file, _hints(context))]
    else:
        parts = frames_in(Location.of(source), source.name, _hints(context))
    for part in parts:
        part.attrs[UNTYPED] = True
        yield _without_missing(part, context)


def _without_missing(table: pd.DataFrame, context: ReadContext) -> pd.DataFrame:
    if not context.missing:
        return table
    named = ",".join(filter(None, map(context.option, OPTIONS))).split(",")
    codes = _hints(context).text or ()
    return without_words(table, context.missing, [*named, *_LABEL_NAMES], codes)


def _named_columns(table: pd.DataFrame, context: ReadContext, file: str) -> dict[str, str]:
    """The column for each of the `OPTIONS`. Only those that the weights remember may be absent."""
    present, named = {plain_name(name): name for name in table}, {}
    for key in OPTIONS:
        wanted = context.option(key)
        if key == "label" and context.schema and not _has_label(present, wanted, context.schema):
            raise InputError(
                f"{file} has no column {wanted}, so a model cannot be judged on it. For rows "
                "without labels, use `rayx predict`."
            )
        needed = key == "label" or getattr(context.settings, key)
        if wanted and (needed or plain_name(wanted) in present):
            words = wanted.split(",") if key == "label" else [wanted]
            named[key] = ",".join(_columns(table, words, key, file))
    if "label" not in named:
        usual = [present[name] for name in _LABEL_NAMES if name in present]
        if len(usual) != 1:
            raise InputError(
                "Say which column holds the classes or the targets, with --label. "
                f"The columns of {file} are {listing(table.columns, 30)}."
            )
        notice(f"The labels are taken from the column {usual[0]}; --label names another.")
        named["label"] = usual[0]
    return named


def _has_label(present: Container[str], given: str | None, schema: Mapping[str, Any]) -> bool:
    labels = given or "", schema.get("label", "")
    names = [name for label in labels for name in (label, *label.split(","))]
    return any(plain_name(name) in present for name in names)


def _schema(
    table: pd.DataFrame,
    labels: pd.DataFrame,
    named: Mapping[str, str],
    context: ReadContext,
    task: Task,
    file: str,
) -> dict[str, Any]:
    """The `named` columns have a part other than that of an input."""
    settings = context.settings
    dropped, categorical = (
        _columns(table, getattr(settings, key) or (), key, file) for key in ("drop", "categorical")
    )
    if categorical and not context.trains:
        raise InputError(
            "rayx invents no encoding for weights that it did not train. Leave out --categorical, "
            "or prepare the inputs in --data file.py:function."
        )
    categorical += table.attrs.get("nominal", []) if context.trains else []
    spelt = {plain_name(name): name for name in table}
    withheld = [spelt[name] for name in map(plain_name, context.withheld) if name in spelt]
    dropped += withheld if context.trains else []
    inputs = table.drop(columns=list({*labels, *named.values(), *dropped}), errors="ignore")
    schema = {
        "kind": "table",
        "encoded": context.trains,
        **({"header": list(settings.columns)} if settings.columns else {}),
        **({"missing": list(settings.missing)} if settings.missing else {}),
        "classes" if task.has_classes else "labels": list(task.names),
    }
    if not context.encoder:
        return schema | choose_columns(inputs, trains=context.trains, categorical=categorical)
    truth = pd.DataFrame(label_values(labels, schema, file))
    if "split_column" in named:
        truth = truth[_parts(table[named["split_column"]], file) == "train"]
    usable, context = table.drop(columns=[*labels, *dropped]), replace(context, withheld=withheld)
    return schema | choose_columns_for(context, usable, list(inputs), truth, file)


def _columns(table: pd.DataFrame, given: Sequence[str], key: str, file: str) -> list[str]:
    """The columns that a flag lists. It was split at commas, which a name may hold too."""
    words, columns, found = [word.strip() for word in given], list(table.columns), []
    spelt = set(map(plain_name, columns))
    while words:
        joined = (n for n in range(len(words), 1, -1) if plain_name(",".join(words[:n])) in spelt)
        count = next(joined, 1)
        found.append(find_column(",".join(words[:count]), columns, f"{flag(key)} column", file))
        del words[:count]
    return list(dict.fromkeys(found))


def _id_text(value: Any) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.0f}" if isinstance(value, float) and value.is_integer() else str(value)


def _texts(
    table: pd.DataFrame, column: str | None, file: str, *, unique: bool = False
) -> np.ndarray | None:
    if column is None:
        return None
    if (empty := table[column].isna().to_numpy()).any():
        raise InputError(
            f"In {file}, {column} is empty at {place_of(table[column], int(empty.argmax()))}. "
            "Fill it in."
        )
    texts = table[column].map(_id_text if unique else lambda value: text_of(value).casefold())
    return texts.to_numpy(object)


def _weights(cells: pd.Series, file: str) -> np.ndarray:
    weights = numbers_of(cells, file, encoded=True)
    if not (sound := weights >= 0).all():
        raise InputError(
            f"In {file}, {place_of(cells, int(sound.argmin()))} of {cells.name} is empty or "
            "negative. A --sample-weight is a number of 0 or more."
        )
    return weights


def _parts(cells: pd.Series, file: str) -> np.ndarray:
    parts = cells.astype(str).str.strip().str.lower().map(SPLIT_WORDS)
    if (unknown := parts.isna().to_numpy()).any():
        at = int(unknown.argmax())
        found = "empty" if pd.isna(cells.iloc[at]) else repr(str(cells.iloc[at]))
        raise InputError(
            f"In {file}, {place_of(cells, at)} of {cells.name} is {found}. Write train, val or "
            "test."
        )
    return parts.to_numpy(object)
