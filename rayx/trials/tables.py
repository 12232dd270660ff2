"""Tables of trials: CSV, Parquet and JSON Lines."""

from collections import Counter

import numpy as np
import pandas as pd

from rayx.core.errors import InputError
from rayx.core.location import Location
from rayx.tables.delimited import typed_column
from rayx.tables.frames import read_frame
from rayx.tables.names import plain_name
from rayx.trials.log import TrialLog

_FAILED = {"error", "errored", "fail", "failed", "failure", "crashed", "killed", "diverged"}
_RUNNING = {"running", "pending", "paused", "waiting", "scheduled", "unfinished"}


def read_table(file: Location, name: str) -> TrialLog:
    table, skipped = read_frame(file, name)
    return from_frame(table, name, skipped)


def from_frame(table: pd.DataFrame, name: str, skipped: Counter[str] | None = None) -> TrialLog:
    """Give a foreign table the columns `trial` and `status`."""
    if table.empty:
        raise InputError(f"{name} holds no trials.")
    table = table.rename(columns=lambda column: str(column).strip())
    if not table.columns.is_unique:
        raise InputError(
            f"{name} has two columns called {table.columns[table.columns.duplicated()][0]}."
        )
    table = table.apply(_numbers_from_text)
    by_name = {plain_name(column): column for column in table.columns}

    def first(*names: str) -> pd.Series | None:
        return next((table[by_name[name]] for name in names if name in by_name), None)

    ids = first("trial", "trialid", "trialname", "runid", "id", "number", "name")
    states = first("status", "state")
    if (
        "status" in table
        and not table["status"].isin(["finished", "failed", "running", "pruned"]).all()
    ):
        table = table.rename(columns={"status": "reported_status"})
    words = (
        pd.Series("", table.index) if states is None else states.astype(str).str.strip().str.lower()
    )
    status = np.select(
        [words.isin(_FAILED), words.isin(_RUNNING), words == "pruned"],
        ["failed", "running", "pruned"],
        "finished",
    )
    table = table.assign(trial=np.arange(len(table)) if ids is None else ids, status=status)
    return TrialLog(name, table, skipped or Counter())


def _numbers_from_text(cells: pd.Series) -> pd.Series:
    """Some exporters write every number as text, and some write "n/a" among numbers."""
    if cells.index.name == "line" or not (
        cells.dtype == object or pd.api.types.is_string_dtype(cells)
    ):
        return cells
    cells = cells.map(lambda cell: cell if pd.api.types.is_scalar(cell) else str(cell))
    text = cells.map(str, na_action="ignore").fillna("").astype(str).str.strip()
    typed = typed_column(str(cells.name), tuple(text), None)
    return cells if typed.dtype == object else pd.Series(typed, cells.index)
