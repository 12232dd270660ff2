"""Tables of trials: CSV, Parquet and JSON Lines."""

from collections import Counter, defaultdict
from collections.abc import Container
from typing import Any

import numpy as np
import pandas as pd

from rayx.core.errors import InputError, plural
from rayx.core.feedback import notice
from rayx.core.location import Location
from rayx.tables.cells import typed_column
from rayx.tables.frames import read_frame, without_repeats
from rayx.tables.header import Hints
from rayx.tables.names import find_column, plain_name, short_name
from rayx.trials.log import TrialLog
from rayx.trials.steps import guessed_parameters, reports_in, trainings_in
from rayx.trials.tune_trial import TuneTrial

_IDS = ("trial", "trialid", "trialname", "runid", "id", "number", "name")
_FAILED = {"error", "errored", "fail", "failed", "failure", "crashed", "killed", "diverged"}
_RUNNING = {"running", "pending", "paused", "waiting", "scheduled", "unfinished"}


def read_table(
    file: Location, name: str, hints: Hints, best_of: tuple[str, str] | None = None
) -> TrialLog:
    table, skipped = read_frame(file, name, hints)
    return from_frame(table, name, skipped, best_of)


def from_frame(
    table: pd.DataFrame,
    name: str,
    skipped: Counter[str] | None = None,
    best_of: tuple[str, str] | None = None,
) -> TrialLog:
    """Give another tool's table a row for each trial, and the columns `trial` and `status`."""
    if table.empty:
        raise InputError(f"{name} holds no trials.")
    table = table.copy(deep=False)
    nans = table.attrs.pop("nans", ())
    table = without_repeats(table, name, vital=None)
    table.attrs.clear()
    table = table.rename(columns=lambda column: str(column).strip())
    if not table.columns.is_unique:
        raise InputError(
            f"{name} has two columns called {table.columns[table.columns.duplicated()][0]}."
        )
    table = table.apply(numbers_from_text)
    named, reports, rows = None, None, table.reset_index(drop=True)
    if (runs := trainings_in(rows, _first(rows, *_IDS, "run", "runname"))) is not None:
        table, named, reports = _one_row_each(table, runs, nans, name, best_of)
    elif best_of:
        notice(f"{name} has one value for each trial, so --scope best changes nothing.")
    ids, states = _first(table, *_IDS), _first(table, "status", "state")
    if (
        "status" in table
        and not table["status"].isin(["finished", "failed", "running", "pruned"]).all()
    ):
        table = table.rename(columns={"status": "reported_status"})
    words = (
        pd.Series("", table.index) if states is None else states.astype(str).str.strip().str.lower()
    )
    matches = [words.isin(_FAILED), words.isin(_RUNNING), words == "pruned"]
    status = np.select(matches, ["failed", "running", "pruned"], "finished")
    table = table.assign(trial=np.arange(len(table)) if ids is None else ids, status=status)
    log = TrialLog(name, table, skipped or Counter(), named=named, has_ids=ids is not None)
    if reports and table["trial"].is_unique:
        log.reports = dict(zip(table["trial"], reports, strict=True)).__getitem__
    return log


def _first(table: pd.DataFrame, *names: str) -> pd.Series | None:
    by_name = {plain_name(column): column for column in table.columns}
    return next((table[by_name[name]] for name in names if name in by_name), None)


def _one_row_each(
    steps: pd.DataFrame,
    runs: pd.Series,
    nans: Container[tuple[int, str]],
    name: str,
    best_of: tuple[str, str] | None,
) -> tuple[pd.DataFrame, list[str], list[list[dict[str, Any]]]]:
    """The latest or the best of each training, the columns that are hyperparameters, and all the
    steps of each training.
    """
    trials: dict[Any, TuneTrial] = defaultdict(lambda: TuneTrial(Location.of(".")))
    for run, report in zip(runs.astype(str), reports_in(steps, nans), strict=True):
        trials[run].reports.append(report)
    notice(
        f"{name} is a log of steps or epochs, so its {len(steps):,} rows count as "
        f"{plural(len(trials), 'trial')}."
    )
    best = best_of and (find_column(best_of[0], list(steps.columns), "metric"), best_of[1])
    rows = [trial.row(trial.best_report(*best) if best else None) for trial in trials.values()]
    steady = steps.columns[(steps.groupby(runs.to_numpy()).nunique() <= 1).all()]
    marked = [column for column in steady if short_name(column) != column]
    named = marked or guessed_parameters(steps[steady])
    return pd.DataFrame(rows, columns=steps.columns), named, [t.reports for t in trials.values()]


def numbers_from_text(cells: pd.Series) -> pd.Series:
    """Some exporters write every number as text, and some write "n/a" among numbers."""
    if cells.index.name == "line" or not (
        cells.dtype == object or pd.api.types.is_string_dtype(cells)
    ):
        return cells
    cells = cells.map(lambda cell: cell if pd.api.types.is_scalar(cell) else str(cell))
    text = cells.map(str, na_action="ignore").fillna("").astype(str).str.strip()
    typed = typed_column(str(cells.name), tuple(text), None)
    return cells if typed.dtype == object else pd.Series(typed, cells.index)
