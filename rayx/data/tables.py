"""Data as a table: a row for each sample, and a column of labels."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rayx.core.errors import InputError, listing
from rayx.core.feedback import notice
from rayx.core.location import Location
from rayx.core.samples import Samples
from rayx.core.task import Task
from rayx.data.arrays import SPLIT_WORDS
from rayx.data.columns import choose_columns, match_columns, matrix, place_of
from rayx.data.labels import has_labels, label_values, task_of
from rayx.data.schema import OPTIONS, Reading, text_of
from rayx.data.split import NEW, SPLIT_NAMES, Data, Split, Streamed
from rayx.settings import flag
from rayx.tables.frames import frames_in, noting_skipped, read_frame
from rayx.tables.names import find_column, plain_name

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".parquet", ".pq", ".xlsx", ".xlsm", ".xls", ".jsonl")
_LABEL_NAMES = ("label", "target", "class", "y")


def is_table(source: Any) -> bool:
    if isinstance(source, Path):
        return source.is_file() and source.name.lower().removesuffix(".gz").endswith(SUFFIXES)
    return isinstance(source, pd.DataFrame)


def read_table(source: Path | pd.DataFrame, reading: Reading) -> Data[Samples]:
    if reading.arity:
        return Data({NEW: Streamed(partial(_new_rows, source, reading))})
    file, table = _loaded(source)
    known, named = reading.known("table"), _named_columns(table, reading)
    twins, labels = (
        table.attrs.pop("twins", {}),
        table[_columns(table, named["label"].split(","), "label")],
    )
    if not (labelled := has_labels(labels)).any():
        raise InputError(f"No row of {file} has a {named['label']}.")
    if not labelled.all():
        notice(
            f"{(~labelled).sum():,} row(s) of {file} have no {' or no '.join(labels)} and are left "
            f"out, the first at {place_of(labels.iloc[:, 0], int(labelled.argmin()))}."
        )
    table, labels = table[labelled], labels[labelled]
    if known:
        task = reading.task_for(np.empty((0, 1)), known.get("classes") or known["labels"])
    else:
        task = task_of(labels, reading, file)
    if task.has_classes and named["label"] in twins and labels.dtypes.iloc[0].kind in "fi":
        raise InputError(
            f"{named['label']} in {file} holds both {' and '.join(twins[named['label']])}. If they "
            "are one class, write them alike; if two, put a letter before every label."
        )
    schema = dict(known or _schema(table, [*labels, *named.values()], reading, task)) | named
    values, unseen = matrix(table, schema, file)
    _notice_unseen(unseen)
    targets, classes = label_values(labels, schema, file), tuple(schema.get("classes", ())) or None
    if (
        classes
        and not known
        and (rare := [classes[c] for c in np.flatnonzero(np.bincount(targets) == 1)])
    ):
        notice(f"The class {listing(rare)} has only one row in {file}. Is it a slip?")
    ids, groups = (
        _texts(table, named.get("id_column"), unique=True),
        _texts(table, named.get("split_by")),
    )
    whole = Split(values, targets, "row", np.flatnonzero(labelled), ids, groups)
    if "split_column" not in named:
        return Data({"train": whole}, classes, schema, unsplit=True, task=task)
    parts = _parts(table[named["split_column"]], file)
    splits = {name: whole.take(parts == name) for name in SPLIT_NAMES if name in parts}
    return Data(splits, classes, schema, task=task)


def _new_rows(source: Path | pd.DataFrame, reading: Reading, size: int) -> Iterator[Split]:
    """Of a table with a column of splits, the test rows."""
    schema, done, unseen = reading.schema or {}, 0, set[str]()
    file = source.name if isinstance(source, Path) else "the table"
    for table in (
        frames_in(Location.of(source), file) if isinstance(source, Path) else [_loaded(source)[1]]
    ):
        matched = match_columns(table, schema)
        named = {key: table[matched[schema[key]]] for key in OPTIONS if schema.get(key) in matched}
        values, strange = matrix(table, schema, file)
        spare = [name for name in table if name not in matched.values()]
        if reading.names_spare and spare and not done:
            notice(f"The model does not take the column(s) {listing(spare)}, which play no part.")
        wanted, unseen = schema.get("labels") or [schema["label"]], unseen | strange
        labelled = reading.labels and all(name in matched for name in wanted)
        labels = np.full((len(table), len(wanted)), np.nan)
        if (
            labelled
            and (known := has_labels(cells := table[[matched[name] for name in wanted]])).any()
        ):
            labels[known] = label_values(cells[known], schema, file).reshape(-1, len(wanted))
        ids = named["id_column"].map(_id_text).to_numpy(object) if "id_column" in named else None
        rows = Split(values, labels, "row", done + np.arange(len(table)), ids, labelled=labelled)
        if "split_column" in named and named["split_column"].notna().all():
            rows = rows.take(_parts(named["split_column"], file) == "test")
        yield from rows.batches(size)
        done += len(table)
    _notice_unseen(unseen)


def _notice_unseen(columns: set[str]) -> None:
    if columns:
        notice(
            f"{listing(sorted(columns))}: some categories are new to the model, and count "
            "as none of the known ones."
        )


def _loaded(source: Path | pd.DataFrame) -> tuple[str, pd.DataFrame]:
    if isinstance(source, pd.DataFrame):
        file, table = "the table", source.reset_index() if source.index.name else source
    else:
        file = source.name
        table = noting_skipped(*read_frame(Location.of(source), file, samples=True), file)
    table = table.rename(columns=lambda name: str(name).strip())
    if table.empty or not table.columns.is_unique:
        raise InputError(
            f"{file} has no rows." if table.empty else f"{file} has two columns of one name."
        )
    return file, table


def _named_columns(table: pd.DataFrame, reading: Reading) -> dict[str, str]:
    """Those that the user named must be there; those that the weights remember may be missing."""
    present, named = {plain_name(name): name for name in table}, {}
    for key in OPTIONS:
        wanted = reading.option(key)
        if wanted and (
            key == "label" or getattr(reading.settings, key) or plain_name(wanted) in present
        ):
            named[key] = ",".join(
                _columns(table, wanted.split(",") if key == "label" else [wanted], key)
            )
    if "label" not in named:
        usual = [present[name] for name in _LABEL_NAMES if name in present]
        if len(usual) != 1:
            raise InputError(
                "Say which column holds the classes or the targets, with --label. The table has "
                f"{listing(table.columns, 30)}."
            )
        notice(f"The labels are taken from the column {usual[0]}; --label names another.")
        named["label"] = usual[0]
    return named


def _schema(table: pd.DataFrame, others: list[str], reading: Reading, task: Task) -> dict[str, Any]:
    """`others` are the columns that are no inputs."""
    settings = reading.settings
    dropped, categorical = (
        _columns(table, getattr(settings, key) or (), key) for key in ("drop", "categorical")
    )
    if categorical and not reading.trains:
        raise InputError(
            "rayx invents no encoding for weights that it did not train. Leave out --categorical, "
            "or prepare the inputs in --data file.py:function."
        )
    inputs = table.drop(columns=list({*others, *dropped}), errors="ignore")
    return {
        "kind": "table",
        "encoded": reading.trains,
        "classes" if task.has_classes else "labels": list(task.names),
        **choose_columns(inputs, trains=reading.trains, categorical=categorical),
    }


def _columns(table: pd.DataFrame, given: Sequence[str], key: str) -> list[str]:
    """The columns that a flag lists. It was split at commas, which a name may hold too."""
    words, columns, found = [word.strip() for word in given], list(table.columns), []
    spelt = set(map(plain_name, columns))
    while words:
        joined = (n for n in range(len(words), 1, -1) if plain_name(",".join(words[:n])) in spelt)
        count = next(joined, 1)
        found.append(find_column(",".join(words[:count]), columns, f"{flag(key)} column"))
        del words[:count]
    return list(dict.fromkeys(found))


def _id_text(value: Any) -> str:
    return text_of(value) if isinstance(value, float) else str(value)


def _texts(table: pd.DataFrame, column: str | None, *, unique: bool = False) -> np.ndarray | None:
    if column is None:
        return None
    if (empty := table[column].isna().to_numpy()).any():
        raise InputError(
            f"{column} is empty at {place_of(table[column], int(empty.argmax()))}. Fill it in."
        )
    texts = table[column].map(_id_text if unique else lambda value: text_of(value).casefold())
    if unique and not texts.is_unique:
        notice(
            f"{column} repeats {texts[texts.duplicated()].iloc[0]}. If such rows belong "
            f"together, give --split-by {column} too."
        )
    return texts.to_numpy(object)


def _parts(cells: pd.Series, file: str) -> np.ndarray:
    parts = cells.astype(str).str.strip().str.lower().map(SPLIT_WORDS)
    if (unknown := parts.isna().to_numpy()).any():
        at = int(unknown.argmax())
        raise InputError(
            f"In {file}, {place_of(cells, at)} of {cells.name} is {cells.iloc[at]!r}. Write "
            "train, val or test."
        )
    return parts.to_numpy(object)
