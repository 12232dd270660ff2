"""`--by`: the group of each test sample or case, from a table or an array that lines up."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.fairness import described
from rayx.analysis.proportions import share_and_size
from rayx.core.errors import InputError, plural
from rayx.core.location import Location
from rayx.core.outcomes import Outcomes
from rayx.runs import layout
from rayx.runs.arrays import read_array
from rayx.runs.cases import TEST_SPLIT, Cases
from rayx.runs.groups import Groups
from rayx.runs.record import Record
from rayx.tables.frames import frames_in
from rayx.tables.groups import (
    GroupTable,
    Keys,
    Unjoinable,
    as_groups,
    column_called,
    holds_a_table,
    is_a_name,
    table_in,
    texts_of,
)
from rayx.tables.header import Hints
from rayx.tables.names import find_column, plain_name

_AS_COLUMN = "column:"


def rates_by_group(
    record: Record, outputs: np.ndarray, source: Any, positive: str | None
) -> dict[str, Any]:
    """Of one classifier's `outputs` on the run's test data. Gaps need two classes."""
    return rates_of(record, outputs, groups_of_test(record, source), positive)


def rates_of(
    record: Record, outputs: np.ndarray, named: np.ndarray, positive: str | None
) -> dict[str, Any]:
    """`rates_by_group`, given the name of each test sample's group."""
    names, of = np.unique(named, return_inverse=True)
    task, outcomes = record.task, record.outcomes("test")
    classes = task.names or task.numbered(outputs.shape[1])
    rule = task.rule.selecting(positive, classes)
    if len(classes) != 2:
        right, counted = (
            rule.decide(outputs) == outcomes.labels,
            np.unique(of[outcomes.amounts > 0]),
        )
        rows = [_accuracy(names[at], right[of == at], outcomes.take(of == at)) for at in counted]
        return {"groups": rows}
    groups = Groups(names.tolist(), rule, {"test": of}, {"test": outcomes})
    found = described(groups.counts("test", outputs), groups.judged, groups.names)
    return {"positive": classes[rule.positive], **found}


def _accuracy(group: str, right: np.ndarray, outcomes: Outcomes) -> dict[str, Any]:
    accuracy, size = share_and_size(right, outcomes)
    row = {"group": str(group), "samples": outcomes.rows, "effective_samples": size}
    return row | {"accuracy": accuracy}


def groups_of_test(record: Record, source: Any) -> np.ndarray:
    stored = record.about.groups
    if is_a_name(source) and stored.get("protected") == [source] and stored.get("groups"):
        return np.array(stored["groups"])[read_array(record.root / layout.groups_file("test"))]
    sources, schema = record.about.sources, record.about.model.schema_ or {}
    own_file, samples = sources.get("test", sources.get("data")), record.samples("test")
    given = GroupTable.read(_plain(source), "--by", schema, own_file)
    whole = record.about.data.splits["test"].source_rows

    def in_order(table: pd.DataFrame) -> np.ndarray:
        return _by_position(table, samples, column_called(table, schema.get("label")), whole)

    index = samples["index"].to_numpy() if "index" in samples else None
    keys = Keys(samples["id"].tolist() if has_ids(samples) else None, index)
    rows = _joined(given, keys, source)
    if rows is None and given.table.shape[1] > 1 and not is_a_name(_plain(source)):
        rows = given.rows_of(replace(keys, cells=_cells(own_file, schema, in_order)))
        ids = (column_called(given.table, schema.get(name)) for name in ("id_column", "label"))
        if rows is None and [own is None for own in ids] == [False, True]:
            raise InputError(
                f"--by has the column {schema['id_column']}, but the run kept no ids to join by. "
                "Give the groups alone, in the order of the data's rows."
            )
    return given.groups[in_order(given.table) if rows is None else rows]


class RowGroups:
    """The groups of new or calibration data, batch by batch."""

    def __init__(self, data: Any, source: Any, flag: str, schema: dict[str, Any] | None) -> None:
        """`source` is a column or an array in `data`, FILE:NAME, an .npy file, or the values."""
        schema, source = schema or {}, _plain(source)
        self._apart, self._count, self._last = not is_a_name(source), 0, -1
        if isinstance(data, pd.DataFrame) and not self._apart:
            source = data[find_column(source, list(data.columns))]
        own_file = str(data) if isinstance(data, str | Path) else None
        self._given = GroupTable.read(source, flag, schema, own_file)

    def of(self, batch: Any) -> np.ndarray:
        """Of a `Split`."""
        given, keys = self._given, Keys(batch.names, batch.index, batch.cells)
        if self._apart and (rows := given.rows_of(keys)) is not None:
            return given.groups[rows]
        self._count, self._last = self._count + len(batch), max(self._last, int(batch.rows.max()))
        if self._last >= len(given.table):
            raise InputError(
                f"There are groups for {plural(len(given.table), 'sample')}, and more samples."
            )
        return given.groups[batch.rows]

    def check_count(self) -> None:
        """After the last batch: groups that go by their order must not be more than the samples."""
        if self._apart and 0 < self._count == self._last + 1 < len(self._given.table):
            raise InputError(
                f"There are groups for {plural(len(self._given.table), 'sample')}, but only "
                f"{self._count:,} samples."
            )


def means_classes(by: Any) -> bool:
    """Whether --by asks for the model's own classes, and not for groups."""
    return isinstance(by, str) and by.strip().lower() in ("class", "classes")


def check_means_classes(by: Any, record: Record, *data: Any) -> None:
    """Refuses --by class where the run's table or the `data` has a column of that name."""
    schema = record.about.model.schema_ or {}
    if not means_classes(by) or schema.get("kind") != "table":
        return
    names = list(schema.get("columns", ()))
    for each in (*data, record.about.sources.get("data")):
        if isinstance(each, pd.DataFrame):
            names += list(each)
        elif holds_a_table(each):
            with suppress(InputError):
                hints = Hints(samples=True, columns=schema.get("header", ()))
                names += list(next(frames_in(Location.of(str(each)), str(each), hints)))
    if plain_name(by) in set(map(plain_name, names)) - {plain_name(schema.get("label"))}:
        other = "classes" if plain_name(by) == "class" else "class"
        raise InputError(
            f"--by {by} could mean the model's classes or the column {by}. Write --by {other} for "
            f"the model's classes, or --by {_AS_COLUMN}{by} for the column."
        )


def by_covers_test(record: Record, source: Any) -> bool:
    """For a contest, `source` may know the groups of the cases alone."""
    try:
        groups_of_test(record, source)
    except InputError:
        return False
    return True


def groups_of_cases(cases: Cases, source: Any) -> np.ndarray:
    """Each list of cases is looked up in the file that it came from, unless `source` has a value
    for every case.
    """
    record, groups = cases.record, []
    schema = record.about.model.schema_ or {}
    for_each_case = not isinstance(source, str | Path) and len(source) == len(cases.table)
    if for_each_case and not isinstance(source, pd.Series | pd.DataFrame):
        return GroupTable.read(source, "--by", schema).groups
    for each in cases.lists:
        origin, places = each.table["source"].iloc[0], each.table["row"].to_numpy()
        if origin == TEST_SPLIT and (not for_each_case or by_covers_test(record, source)):
            rows = record.samples("test")["row"].searchsorted(places)
            groups.append(groups_of_test(record, source)[rows])
            continue
        given = GroupTable.read(_plain(source), "--by", schema, origin)
        keys = Keys(each.table["id"].tolist() if has_ids(each.table) else None)
        if not is_a_name(_plain(source)) and given.table.shape[1] > 1:
            keys = replace(keys, cells=_cells(origin, schema, lambda _, at=places: at))
        rows = _joined(given, keys, source)
        if rows is None and for_each_case:
            return given.groups
        if rows is None and len(given.table) <= places.max():
            raise InputError(
                f"--by has {plural(len(given.table), 'value')}, and there are more cases "
                f"({origin})."
            )
        groups.append(given.groups[places if rows is None else rows])
    return as_groups(pd.Series(np.concatenate(groups)[cases.table.index]), "--by")


def _plain(source: Any) -> Any:
    return source.removeprefix(_AS_COLUMN) if isinstance(source, str) else source


def has_ids(samples: pd.DataFrame) -> bool:
    """Samples without ids are called by their rows, as in test/7."""
    if "row" not in samples:
        return not samples["id"].str.fullmatch(r"\w+/\d+").all()
    ends = samples["id"].str.extract(r"^(?:row|train|val|test|new)/(\d+)$")[0]
    return not ends.eq(samples["row"].astype(str)).fillna(False).all()


def _joined(given: GroupTable, keys: Keys, source: Any) -> np.ndarray | None:
    """The data's own column goes by its order where its ids repeat."""
    try:
        return given.rows_of(keys)
    except Unjoinable:
        if is_a_name(_plain(source)):
            return None
        raise


def _cells(file: Any, schema: dict[str, Any], rows_in: Callable[..., Any]) -> pd.DataFrame | None:
    """Some rows of the table that the run read, if that is still there."""
    with suppress(InputError, IndexError):
        if holds_a_table(file):
            table = table_in(file, schema.get("header", ()))
            return table.iloc[rows_in(table)]
    return None


def _by_position(
    table: pd.DataFrame, samples: pd.DataFrame, labels: pd.Series | None, whole: int | None
) -> np.ndarray:
    """`labels` are the table's own, and `whole` is how many rows the samples were cut from."""
    rows = samples["row"] if "row" in samples else samples["id"].str.rpartition("/")[2].astype(int)
    if len(table) == len(samples):
        rows = np.arange(len(samples))
    # A table's own labels vouch for it, though it may end in rows that were left out.
    elif len(table) <= rows.max() or (labels is None and whole not in (None, len(table))):
        raise InputError(
            f"--by has {plural(len(table), 'value')}. It needs one for each of the "
            f"{len(samples):,} test samples, or for each of the {whole or rows.max() + 1:,} rows "
            "of the data that they were cut from."
        )
    if labels is not None:
        theirs = [label.casefold() for label in texts_of(labels.iloc[rows])]
        if samples["label"].map(str).groupby(np.array(theirs)).nunique().max() > 1:
            raise InputError(
                f"The rows of --by are not those that the run read: their {labels.name} differs. "
                "Give the table in its first order, or search with --id-column."
            )
    return np.asarray(rows)
