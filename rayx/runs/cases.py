"""The cases that a run was asked about, in the lists in which they were added."""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rayx.core.task import Task
from rayx.runs import layout
from rayx.runs.arrays import read_array
from rayx.runs.record import Record, read_table
from rayx.runs.writer import RunWriter

TEST_SPLIT, IN_PYTHON = "the test split", "given in Python"
"""The `source` of cases that come from no file."""


@dataclass(frozen=True, eq=False)
class CaseList:
    """Cases that were added to a run together."""

    number: int
    table: pd.DataFrame
    """Each one's `id`, `row`, `label` and `source`; any estimated `chance`; and in a contest the
    `key` of its inputs, the `trial` that solves those, and the first trial of that one's `sheet`.
    """
    outputs: np.ndarray
    """The reference's."""

    def write(
        self,
        writer: RunWriter,
        thumbnails: np.ndarray | None,
        cells: Any = None,
        schema: Any = None,
    ) -> None:
        """The table comes last, and makes the list count."""
        name = list_name(self.number)
        writer.add_array(f"{layout.REFERENCE}/{name}.npy", self.outputs)
        writer.add_cells(name, cells, schema)
        if thumbnails is not None:
            writer.add_array(f"{layout.SAMPLES}/{name}_thumbnails.npy", thumbnails)
        table = pa.Table.from_pandas(self.table, preserve_index=False)
        writer.add_table(f"{layout.SAMPLES}/{name}.parquet", table)


def list_name(number: int) -> str:
    return f"cases-{number:04d}"


def case_lists(record: Record) -> list[CaseList]:
    lists: list[CaseList] = []
    while record.has_samples(name := list_name(len(lists) + 1)):
        table = read_table(record.root / layout.SAMPLES / f"{name}.parquet").to_pandas()
        outputs = read_array(record.root / layout.REFERENCE / f"{name}.npy")
        lists.append(CaseList(len(lists) + 1, table, outputs))
    return lists


class Cases:
    """The cases in some `lists` of a run: all, or those of the first trials that were `solved`."""

    def __init__(
        self, record: Record, solved: int | None = None, lists: slice = slice(None)
    ) -> None:
        self.record, self.lists = record, case_lists(record)[lists]
        none = pd.DataFrame(columns=["id", "row", "key", "label", "trial", "sheet", "source"])
        self.listed = pd.concat([each.table for each in self.lists] or [none], ignore_index=True)
        """All the cases, solved or not."""
        self.listed_outputs = np.concatenate(
            [each.outputs for each in self.lists] or [record.reference("val")[:0]]
        )
        self.table = self.listed if solved is None else self.listed[self.listed["trial"] < solved]
        """Indexed by their place among all that are listed."""
        self.outputs = self.listed_outputs[self.table.index]

    def first_columns(self, task: Task) -> dict[str, Any]:
        """For cases.csv: `sample`, any `label`, and `prediction`, in that task's words."""
        labels = [np.asarray(label) for label in self.table["label"]]
        known = np.array([not np.isnan(label).any() for label in labels], bool)
        columns: dict[str, Any] = {"sample": self.table["id"].to_numpy()}
        if known.any():
            targets = task.targets(np.stack(list(compress(labels, known))), "cases")
            columns["label"] = where_known(task.text(targets), known)
        return columns | {"prediction": task.text(task.decide(self.outputs))}

    def thumbnails(self) -> list[np.ndarray] | None:
        """One for each case, if the run has them."""
        files = [
            self.record.root / layout.SAMPLES / f"{list_name(each.number)}_thumbnails.npy"
            for each in self.lists
        ]
        if not all(file.is_file() for file in files):
            return None
        every = [picture for file in files for picture in read_array(file)]
        return [every[at] for at in self.table.index]

    def cells(self) -> pd.DataFrame | None:
        """Each case's row of the user's table, if the run has them."""
        tables = [self.record.cells(list_name(each.number)) for each in self.lists]
        if not tables or any(table is None for table in tables):
            return None
        return pd.concat(tables, ignore_index=True).iloc[self.table.index]

    @cached_property
    def clusters(self) -> np.ndarray | None:
        """Of the cases. Each list numbers its own, and a case without one stands alone."""
        own, test = self.table, self.record.outcomes("test").clusters
        numbers = own.get("cluster", pd.Series(np.nan, own.index))
        if test is not None:
            known = pd.Series(test, self.record.samples("test")["row"])
            numbers = numbers.mask(own["source"] == TEST_SPLIT, own["row"].map(known))
        if numbers.isna().all():
            return None
        alone = pd.Series(-1 - np.arange(len(own)), own.index)
        return own.groupby(["source", numbers.fillna(alone)]).ngroup().to_numpy()


def where_known(values: Any, known: np.ndarray) -> pd.Series:
    """A column with those values where `known` is set, and empty cells elsewhere."""
    own = pd.Series(values, np.flatnonzero(known))
    return (own.astype("Int64") if own.dtype.kind == "i" else own).reindex(range(len(known)))
