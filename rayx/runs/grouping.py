"""`--by`: the group of each test sample or case, from a table or an array that lines up."""

import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.audit import share_and_size, wilson_interval
from rayx.analysis.fairness import described
from rayx.analysis.multiplicity import multiplicity
from rayx.core.errors import InputError, blaming, listing, nearest
from rayx.core.location import Location
from rayx.core.outcomes import Outcomes
from rayx.runs.contest import TEST_SPLIT, Contest
from rayx.runs.groups import MISSING, Groups
from rayx.runs.rashomon import RashomonSet
from rayx.runs.record import Record
from rayx.tables.frames import read_frame
from rayx.tables.header import Hints
from rayx.tables.names import find_column, plain_name

_MOST_GROUPS = 200


def by_sample_group(found: RashomonSet, source: Any) -> list[dict[str, Any]]:
    """The intervals are for the sampling of the test data, with the members as they are."""
    groups, rows = as_groups(_cells_of_test(found.record, source)), []
    for name in sorted(set(groups[found.outcomes.amounts > 0])):
        own = groups == name
        outcomes, changed = found.outcomes.take(own), found.changed[:, own]
        share, size = share_and_size(changed.sum(0) > 0, outcomes.amounts)
        row = {"group": name, "samples": outcomes.rows, "effective_samples": size}
        row |= multiplicity(changed, outcomes.weights)
        spread = float(outcomes.mean(found.viable_range[own]).mean())
        rows.append(row | {"interval": wilson_interval(share * size, size), "vpr": spread})
    return sorted(rows, key=lambda row: -row["ambiguity"])


def rates_by_group(
    record: Record, outputs: np.ndarray, source: Any, positive: str | None
) -> dict[str, Any]:
    """Of one classifier's `outputs` on the run's test data. Gaps need two classes."""
    names, of = np.unique(as_groups(_cells_of_test(record, source)), return_inverse=True)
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
    accuracy, size = share_and_size(right, outcomes.amounts)
    row = {"group": str(group), "samples": outcomes.rows, "effective_samples": size}
    return row | {"accuracy": accuracy}


def groups_of_test(record: Record, source: Any) -> np.ndarray:
    return as_groups(_cells_of_test(record, source))


@dataclass(frozen=True)
class RowGroups:
    """The group of each row of some data."""

    groups: np.ndarray
    apart: bool
    """Whether they come from elsewhere than the data, and so may not line up with it."""

    def of(self, rows: np.ndarray) -> np.ndarray:
        if rows.max() >= len(self.groups):
            raise InputError(
                f"There are groups for {len(self.groups):,} samples, and more samples."
            )
        return self.groups[rows]

    def of_all(self, rows: np.ndarray) -> np.ndarray:
        self.check_count(len(rows), int(rows.max()))
        return self.of(rows)

    def check_count(self, samples: int, last_row: int) -> None:
        if self.apart and samples == last_row + 1 < len(self.groups):
            raise InputError(
                f"There are groups for {len(self.groups):,} samples, but only {samples:,} samples."
            )


def is_a_name(source: Any) -> bool:
    """Of a column or an array, as opposed to a file or the values themselves."""
    return isinstance(source, str) and not any(
        path and Location.of(path).is_file() for path in (source, source.rpartition(":")[0])
    )


def groups_of_samples(data: Any, source: Any) -> RowGroups:
    """`source` is a column or an array in the new `data`, FILE:NAME, an .npy file, or the values
    themselves.
    """
    if not isinstance(source, str | Path):
        cells = pd.Series(np.ravel(source))
    elif isinstance(data, pd.DataFrame) and is_a_name(source):
        cells = data[find_column(str(source), list(data.columns))]
    else:
        own_file = str(data) if isinstance(data, str | Path) else None
        table, column = _read(*_file_and_name(own_file, str(source)), ())
        cells = table[column]
    return RowGroups(as_groups(cells), not is_a_name(source))


def by_covers_test(record: Record, source: Any) -> bool:
    """For a contest, `source` may know the groups of the cases alone."""
    try:
        _cells_of_test(record, source)
    except InputError:
        return False
    return True


def groups_of_cases(found: Contest, source: Any) -> np.ndarray:
    """Each list of cases is looked up in the file that it came from, unless `source` has a value
    for every case.
    """
    record, cells = found.record, []
    if not isinstance(source, str | Path) and np.size(source) == len(found.cases):
        return as_groups(pd.Series(np.ravel(source)))
    for each in found.lists:
        origin = each.table["source"].iloc[0]
        if origin == TEST_SPLIT:
            rows = record.samples("test")["row"].searchsorted(each.table["row"])
            cells.append(_cells_of_test(record, source).iloc[rows])
            continue
        table, column = _source(source, origin, record)
        rows = _by_id(table, each.table, record.about.model.schema_ or {})
        if rows is None and len(table) <= each.table["row"].max():
            raise InputError(
                f"--by has {len(table):,} values, and there are more cases ({origin})."
            )
        cells.append(table[column].iloc[each.table["row"] if rows is None else rows])
    return as_groups(pd.concat(cells).iloc[found.cases.index])


def _source(source: Any, own_file: Any, record: Record) -> tuple[pd.DataFrame, Any]:
    if isinstance(source, str | Path):
        file, name = _file_and_name(own_file, str(source))
        header = (record.about.model.schema_ or {}).get("header", ()) if file == own_file else ()
        return _read(file, name, header)
    return pd.DataFrame({0: np.ravel(source)}), 0


def _cells_of_test(record: Record, source: Any) -> pd.Series:
    sources = record.about.sources
    table, column = _source(source, sources.get("test", sources.get("data")), record)
    samples, schema = record.samples("test"), record.about.model.schema_ or {}
    rows = _by_id(table, samples, schema)
    if rows is None:
        whole = record.about.data.splits["test"].source_rows
        rows = _by_position(table, samples, _column(table, schema.get("label")), whole)
    return table[column].iloc[rows]


def as_groups(cells: pd.Series, flag: str = "--by") -> np.ndarray:
    """As text. Spellings that differ only in letter case are one group."""
    texts = [_text(value) or MISSING for value in cells]
    spelling = {text.casefold(): text for text, _ in Counter(texts).most_common()[::-1]}
    if len(spelling) > _MOST_GROUPS:
        raise InputError(
            f"{flag} has {len(spelling):,} different values. Put them into at most {_MOST_GROUPS} "
            "groups."
        )
    return np.array([spelling[text.casefold()] for text in texts])


def _text(value: Any) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.15g}" if isinstance(value, float) else " ".join(str(value).split())


def _column(table: pd.DataFrame, name: str | None) -> pd.Series | None:
    return next((table[c] for c in table if name and plain_name(c) == plain_name(name)), None)


def _by_id(table: pd.DataFrame, samples: pd.DataFrame, schema: dict[str, Any]) -> np.ndarray | None:
    """By the run's id column; or for images, by any column of their paths or file names."""
    ids = [_text(name) for name in samples["id"]]
    if schema.get("kind") == "images":
        paths = [table[column].map(_text).str.replace("\\", "/") for column in table]
        offered = [
            (cells.map(lambda path, n=n: _tail(path, n)), [_tail(name, n) for name in ids])
            for n in range(max(name.count("/") for name in ids) + 1, 0, -1)
            for cells in paths
        ]
    else:
        own = _column(table, schema.get("id_column"))
        offered = [] if own is None else [(own.map(_text), ids)]
    for keys, wanted in offered:
        if keys.is_unique and (rows := pd.Index(keys).get_indexer(wanted)).min() >= 0:
            return rows
    return None


def _tail(path: str, parts: int) -> str:
    return "/".join(path.split("/")[-parts:])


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
            f"--by has {len(table):,} values. It needs one for each of the {len(samples):,} test "
            f"samples, or for each of the {whole or rows.max() + 1:,} rows of the data that they "
            "were cut from."
        )
    if labels is not None:
        theirs = [_text(label).casefold() for label in labels.iloc[rows]]
        if samples["label"].map(str).groupby(np.array(theirs)).nunique().max() > 1:
            raise InputError(
                f"The rows of --by are not those that the run read: their {labels.name} differs. "
                "Give the table in its first order, or search with --id-column."
            )
    return np.asarray(rows)


def column_of_file(source: str, flag: str) -> pd.Series:
    table, column = _read(*_file_and_name(None, source, flag), ())
    return table[column]


def _file_and_name(own_file: Any, source: str, flag: str = "--by") -> tuple[str, str]:
    """From FILE, FILE:NAME, or the NAME of a column or an array in the run's own data."""
    file, _, name = source.rpartition(":")
    for path, column in ((source, ""), (file, name), (own_file, source)):
        if isinstance(path, str) and path and Location.of(path).is_file():
            return path, column
    raise InputError(f"{flag} {source} names no file. Write FILE:COLUMN, or FILE.npz:ARRAY.")


def _read(file: str, name: str, header: Sequence[str]) -> tuple[pd.DataFrame, Any]:
    if not file.lower().endswith((".npy", ".npz")):
        hints = Hints(samples=True, columns=header, wanted=[name], text=None)
        table = read_frame(Location.of(file), file, hints)[0]
        if not name and table.shape[1] > 1:
            raise InputError(
                f"Say which column holds the groups: {file}:COLUMN. It has "
                f"{listing(table.columns)}."
            )
        return table, find_column(name, list(table.columns), file=file) if name else table.columns[
            0
        ]
    with blaming(f"{file} cannot be read", "Save text as a string array."):
        loaded = np.load(io.BytesIO(Location.of(file).read()), allow_pickle=False)
        if not isinstance(loaded, np.ndarray) and name not in loaded:
            raise InputError(f"{file} has no array {name!r}. {nearest(name, loaded.files)}")
        return pd.DataFrame(
            {0: np.ravel(loaded if isinstance(loaded, np.ndarray) else loaded[name])}
        ), 0
