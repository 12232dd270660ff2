"""Filtering a log's trials, and averaging them over seeds."""

import operator
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rayx.core.errors import InputError, listing
from rayx.core.feedback import notice
from rayx.runs.arrays import Stack
from rayx.settings import ReadSettings
from rayx.tables.cells import parse_number
from rayx.tables.names import short_name
from rayx.trials.choosing import cut_short
from rayx.trials.log import SURVIVORS, TrialLog

_CONDITION = re.compile(r"(.+?)\s*(<=|>=|!=|==|=|<|>)\s*(.*)", re.DOTALL)
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def matches(cells: pd.Series, wanted: Any) -> np.ndarray:
    """Where `cells` equal a value that a user typed. Spaces and letter case do not count."""
    if str(wanted).strip().lower() in ("none", "null", "nan") and cells.isna().any():
        return (cells.isna() | cells.astype(str).str.lower().isin(["none", "null"])).to_numpy()
    number = parse_number(str(wanted))
    if number is not None and pd.api.types.is_numeric_dtype(cells):
        return np.isclose(cells.to_numpy(dtype=float, na_value=np.nan), number, rtol=1e-12, atol=0)
    return np.array([_spelling(cell) == _spelling(wanted) for cell in cells], dtype=bool)


def _spelling(value: Any) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(value)).split()).casefold().replace(", ", ",")


def filtered(log: TrialLog, condition: str) -> TrialLog:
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
        if sign == "!=" and not keep.any():
            notice(f"--where {condition!r} leaves out nothing: {_known(log, column)}.")
        keep = ~keep if sign == "!=" else keep
    if not keep.any():
        raise InputError(
            f"No trial of {log.name} meets --where {condition!r}; {_known(log, column)}."
        )
    # A condition on hyperparameters takes trials whatever became of them.
    by_outcome = column not in log.parameters(seeds=True)
    stopped = cut_short(log) & (log.table["status"] != "running").to_numpy()
    survivors = by_outcome and bool(stopped.any()) and not stopped[keep].any()
    return replace(log, table=log.table[keep], dependence=log.dependence + [SURVIVORS] * survivors)


def _known(log: TrialLog, column: str) -> str:
    return f"{column} has {listing(log.table[column].dropna().unique(), 8)}"


def averaged(log: TrialLog, over: str, settings: ReadSettings) -> TrialLog:
    """A row for each config. A value that failed under one seed makes the mean NaN, since the mean
    of the survivors would flatter an unstable config.
    """
    seed = log.column(over)
    judged = log.column(settings.metric[0], "metric") if settings.metric else None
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
    table = pd.DataFrame(rows)
    return replace(log, table=table, predictions=dict, arrays=lambda _: Stack([], []), reports=None)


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
    keys += [c for c in ("experiment", "contender") if c in table and c not in (*keys, seed)]
    by = listing(map(short_name, keys), 20) or "no column"
    if table.duplicated([*keys, seed]).any():
        raise InputError(
            f"With configs told apart by {by}, some have the same {short_name(seed)} twice in "
            f"{log.name}. Name all the hyperparameters with --params."
        )
    if keys and not table.duplicated(keys).any():
        if not named and all(short_name(key) == key for key in keys):
            raise InputError(
                f"Nothing can be averaged: no two trials of {log.name} agree on {by}. If some of "
                "those are results, name the hyperparameters with --params."
            )
        notice(f"Nothing was averaged: no two trials of {log.name} agree on {by}. See --params.")
    return keys
