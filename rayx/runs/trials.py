"""One reader for every kind of log: rayx runs, Tune folders and tables."""

import operator
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from rayx.errors import InputError, describe, listing
from rayx.feedback import notice
from rayx.runs import layout
from rayx.runs.delimited import parse_number
from rayx.runs.location import Location
from rayx.runs.log import Predictions, TrialLog, implied_mode, plain_name, short_name
from rayx.runs.logged_predictions import SPLITS
from rayx.runs.rashomon import reference_metrics
from rayx.runs.record import Record
from rayx.runs.tables import from_frame, read_table
from rayx.runs.tune_folder import read_tune_folder
from rayx.settings import ReadSettings, takes

Source: TypeAlias = str | Path | pd.DataFrame

_CONDITION = re.compile(r"(.+?)\s*(<=|>=|!=|==|=|<|>)\s*(.*)", re.DOTALL)
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@takes(ReadSettings)
def read_trials(*sources: Source | Sequence[Source], **options: Any) -> pd.DataFrame:
    """A row for each trial of rayx runs, Tune folders, or CSV, Parquet and JSON Lines tables.

    >>> trials = rayx.read_trials("~/ray_results/exp", where="lr<0.1")
    >>> trials.attrs["skipped"]

    The columns are `trial`, `status`, the hyperparameters as `config/…`, and the metrics; with
    several sources, `source` too. Ray is not needed and nothing is unpickled.
    """
    settings = ReadSettings.parse(**options)
    log = merge(read_logs(sources, settings))
    if settings.metric:
        log.column(settings.metric, "metric")
    table = log.table.reset_index(drop=True)
    table.attrs["skipped"] = dict(log.skipped)
    return table


def read_logs(sources: Iterable[Any], settings: ReadSettings) -> list[TrialLog]:
    """Read each source, and filter and average it as `settings` say."""
    flat = [s for item in sources for s in (item if isinstance(item, list | tuple) else [item])]
    if not flat:
        raise InputError("Name a run folder, a Tune folder or a table of trials.")
    best_of = None
    if settings.scope == "best":
        if not settings.metric:
            raise InputError("--scope best needs --metric, to know what is best.")
        best_of = (settings.metric, settings.mode or _mode_from_name(settings.metric))
    logs = [_read(source, name, best_of) for source, name in zip(flat, _names(flat), strict=True)]
    for log in logs:
        if log.record and log.record.summary is None:
            notice(f"{log.name} has not finished; these are its results so far.")
        if log.skipped:
            counts = ", ".join(f"{kind}: {count}" for kind, count in log.skipped.items())
            notice(f"Skipped in {log.name}: {counts}.")
    for condition in settings.where or ():
        logs = [_filtered(log, condition) for log in logs]
    if settings.average_over:
        logs = [_averaged(log, settings.average_over, settings) for log in logs]
    return logs


def objective(logs: Sequence[TrialLog], settings: ReadSettings) -> tuple[str, str] | None:
    """The metric and its mode: as given, as a rayx run recorded them, or as the name implies."""
    recorded = logs[0].record.manifest["settings"] if logs[0].record else {}
    metric = settings.metric or recorded.get("metric")
    if metric is None:
        return None
    for log in logs:
        log.column(metric, "metric")
    mode = settings.mode or (recorded.get("mode") if metric == recorded.get("metric") else None)
    if mode is None:
        mode = _mode_from_name(metric)
        notice(
            f"Taking {'lower' if mode == 'min' else 'higher'} {metric} as better; --mode sets that."
        )
    return metric, mode


def _mode_from_name(metric: str) -> str:
    mode = implied_mode(metric)
    if mode is None:
        raise InputError(
            f"Is lower or higher {metric} better? Say so with --mode min or --mode max."
        )
    return mode


def merge(logs: Sequence[TrialLog]) -> TrialLog:
    """Several logs as one, with a `source` column. Names that are spelt alike are joined."""
    if len(logs) == 1:
        return logs[0]
    tables = []
    spelling: dict[str, str] = {}
    for log in logs:
        renamed = {
            c: spelling.get(plain_name(c), c)
            for c in log.table
            if spelling.get(plain_name(c)) not in log.table
        }
        tables.append(log.table.rename(columns=renamed).assign(source=log.name))
        spelling = {plain_name(column): column for column in tables[-1]} | spelling
    skipped = sum((log.skipped for log in logs), Counter[str]())
    return TrialLog(
        ", ".join(log.name for log in logs), pd.concat(tables, ignore_index=True), skipped
    )


def matches(cells: pd.Series, wanted: Any) -> np.ndarray:
    """Where `cells` equal a value that a user typed. Spaces and letter case do not count."""
    number = parse_number(str(wanted))
    if number is not None and pd.api.types.is_numeric_dtype(cells):
        return np.isclose(cells.to_numpy(dtype=float, na_value=np.nan), number, rtol=1e-12, atol=0)
    return np.array([_spelling(cell) == _spelling(wanted) for cell in cells], dtype=bool)


def _spelling(value: Any) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(value)).split()).casefold()


def _names(sources: Sequence[Any]) -> list[str]:
    given = [
        f"table {n}" if isinstance(s, pd.DataFrame) else str(s) for n, s in enumerate(sources, 1)
    ]
    short = [Location.of(name).name if "://" not in name else name for name in given]
    if len(set(given)) < len(given):
        raise InputError("The same log is named twice. Name each once.")
    return short if len(set(short)) == len(short) and not {"", ".."} & set(short) else given


def _read(source: Source, name: str, best_of: tuple[str, str] | None) -> TrialLog:
    if isinstance(source, pd.DataFrame):
        if "logdir" in source and "training_iteration" in source:
            notice("Tune's own table does not say which trials failed. Its folder does.")
        return from_frame(source, name)
    location = Location.of(source)
    try:
        if location.is_file():
            if (
                location.name in ("result.json", "progress.csv")
                and (location.parent / "params.json").is_file()
            ):
                return read_tune_folder(location.parent, name, best_of)
            log = read_table(location, name)
        elif (location / layout.MANIFEST).is_file():
            log = read_run(location, name)
        elif location.is_dir():
            return read_tune_folder(location, name, best_of)
        else:
            raise InputError(f"There is no file or folder {source}.")
    except OSError as error:
        raise InputError(f"{source} cannot be read ({describe(error)}).") from None
    if best_of:
        notice(f"{name} has one value for each trial, so --scope best changes nothing.")
    return log


def read_run(folder: Path | Location, name: str = "the run") -> TrialLog:
    record = Record(folder)
    table, skipped = record.trials, Counter[str]()
    if record.kind == "train":
        table = pd.DataFrame([{"trial": 0, **reference_metrics(record)}])
    if "stage" in table:
        skipped["trials of the coarse stage"] = int((table["stage"] == "coarse").sum())
        table = table[table["stage"] != "coarse"]
    failed = table["failure"].notna() if "failure" in table else np.zeros(len(table), bool)
    table = table.assign(status=np.where(failed, "failed", "finished"))
    adaptive = record.kind in ("rashomon", "optimize")

    def predictions() -> dict[str, Predictions]:
        stacks = {split: record.stack(f"{split}_log_probs") for split in SPLITS}
        return {
            s: Predictions(stack, record.labels(s))
            for s, stack in stacks.items()
            if len(stack) and record.has_samples(s)
        }

    dependence = ["they come from an adaptive search"] if adaptive else []
    return TrialLog(name, table, +skipped, dependence, predictions, record)


def _filtered(log: TrialLog, condition: str) -> TrialLog:
    """Conditions are parsed and never evaluated as code."""
    parts = _CONDITION.fullmatch(condition.strip())
    if not parts:
        raise InputError(f"--where {condition!r} is not of the form optimizer=sgd,adam or lr<0.1.")
    column, sign, value = log.column(parts[1]), parts[2], parts[3].strip("'\"")
    if sign in _ORDERINGS:
        number = parse_number(value)
        if number is None:
            raise InputError(f"--where {condition!r}: {value!r} is not a number.")
        keep = _ORDERINGS[sign](log.numbers(column), number)
    else:
        keep = np.any([matches(log.table[column], v) for v in {value, *value.split(",")}], axis=0)
        keep = ~keep if sign == "!=" else keep
    if not keep.any():
        known = listing(log.table[column].dropna().unique(), 8)
        raise InputError(
            f"No trial of {log.name} meets --where {condition!r}; {column} has {known}."
        )
    return replace(log, table=log.table[keep])


def _averaged(log: TrialLog, over: str, settings: ReadSettings) -> TrialLog:
    """A row for each config. A value that failed under one seed makes the mean NaN, since the mean
    of the survivors would flatter an unstable config.
    """
    seed = log.column(over)
    judged = log.column(settings.metric, "metric") if settings.metric else None
    keys = _config_columns(log, seed, judged, settings.params)
    table = log.table.assign(**{judged: log.numbers(judged)}) if judged else log.table
    results = [c for c in replace(log, table=table).metrics if c not in (*keys, seed)]
    table = table.assign(**{c: table[c].where(table["status"] != "failed") for c in results})
    rows = []
    for _, group in table.groupby(keys, dropna=False, sort=False) if keys else [(None, table)]:
        row = group.iloc[0].drop(seed).to_dict() | group[results].mean(skipna=False).to_dict()
        row |= {f"{judged}_std": group[judged].std(skipna=False)} if judged else {}
        failed = (group["status"] == "failed").any()
        rows.append(row | {"seeds": len(group), "status": "failed" if failed else row["status"]})
    return replace(log, table=pd.DataFrame(rows), predictions=dict)


def _config_columns(
    log: TrialLog, seed: str, metric: str | None, named: Sequence[str] | None
) -> list[str]:
    """The columns that tell one config from another, once they are seen to do so."""
    table = log.table
    # Text that differs in every row, such as an output path, is no hyperparameter.
    keys = [log.column(name) for name in named or ()] or [
        column
        for column in log.parameters((seed, metric), seeds=True)
        if pd.api.types.is_numeric_dtype(table[column]) or not table[column].is_unique
    ]
    keys += [
        column
        for column in ("experiment", "contender")
        if column in table and column not in (*keys, seed)
    ]
    by = listing(map(short_name, keys), 20) or "no column"
    if table.duplicated([*keys, seed]).any():
        raise InputError(
            f"With configs told apart by {by}, some have the same {short_name(seed)} twice in "
            f"{log.name}. Name all the hyperparameters with --params."
        )
    if keys and not table.duplicated(keys).any():
        notice(f"Nothing was averaged: no two trials of {log.name} agree on {by}. See --params.")
    return keys
