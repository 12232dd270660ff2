"""`--protected`: the group of every sample, from columns, from another file or from arrays."""

import operator
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.fairness import FEWEST
from rayx.commands.alternatives.aims import AIMS
from rayx.commands.alternatives.settings import AlternativesSettings
from rayx.core.errors import InputError, listing
from rayx.core.feedback import notice
from rayx.core.task import Task
from rayx.core.user_code import call, load_function, names_a_function
from rayx.data import Split, Splits
from rayx.data.columns import numbers_of
from rayx.data.libraries import plain
from rayx.data.split import SPLIT_NAMES
from rayx.runs.groups import Groups
from rayx.tables.groups import MISSING, GroupTable, Keys, Schema, crossed
from rayx.tables.names import find_column, plain_name

_CUT = re.compile(r"(.+?)\s*(>=|<=|>|<)\s*(-?\d+(?:\.\d+)?)")
_COMPARE = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_OPPOSITE = {">=": "<", "<=": ">", ">": "<=", "<": ">="}


def terms_of(protected: Any) -> list[str]:
    """The columns that `protected` names, perhaps with cuts such as age>=40. Arrays name none."""
    if isinstance(protected, str | Path):
        return [term.strip() for term in str(protected).split(",") if term.strip()]
    few = isinstance(protected, list | tuple) and len(protected) < FEWEST
    return list(protected) if few and all(isinstance(t, str) for t in protected) else []


def columns_of(protected: Any) -> list[str]:
    return [cut[1] if (cut := _CUT.fullmatch(term)) else term for term in terms_of(protected)]


def groups_in(protected: Any, splits: Splits, task: Task) -> Groups:
    """For any task, and however small they are."""
    alone = splits.train is splits.test
    own = {name: splits[name] for name in (["test"] if alone else SPLIT_NAMES)}
    if names_a_function(protected):
        protected = call(load_function(protected))
    terms, schema = terms_of(protected), splits.schema or {}
    columns = [_column(t, own, schema) for t in terms] or _lined_up(plain(protected), own, schema)
    names, places = np.unique(crossed(columns, "--protected", schema), return_inverse=True)
    parts = np.split(places, np.cumsum([len(split) for split in own.values()])[:-1])
    return Groups(names.tolist(), task.rule, dict(zip(own, parts, strict=True)), splits.targets)


def read_groups(
    protected: Any, splits: Splits, task: Task, settings: AlternativesSettings
) -> Groups:
    if not (task.has_classes and task.width == 2):
        raise InputError(
            f"Gaps are measured for two classes, and this model is for "
            f"{f'{task.width} classes' if task.has_classes else task.name}."
        )
    schema = splits.schema or {}
    groups = groups_in(protected, splits, task)
    names = groups.names
    if any(groups.judged[rate].sum() < 2 for rate in AIMS[settings.gap].rates):
        counts = groups.counts("val").rows.sum(1)
        sizes = [f"{name} ({count})" for name, count in zip(names, counts, strict=True)]
        raise InputError(
            f"The {AIMS[settings.gap].label} needs two groups with {FEWEST} samples for each "
            "rate, in both the validation and the test data. In validation there are "
            f"{listing(sizes, 8)}. Join groups, cut a column of numbers as in 'age>=40', or give "
            "more data."
        )
    inputs = set(map(plain_name, schema.get("columns", ())))
    if taken := [name for name in columns_of(protected) if plain_name(name) in inputs]:
        notice(f"The model takes {listing(taken)} as an input, and so does every alternative.")
    return groups


def _column(term: str, splits: Mapping[str, Split], schema: Schema) -> pd.Series:
    """The groups that one term gives, for the samples of all the splits in turn."""
    table = splits["test"].table
    cut = None if table is not None and term in table else _CUT.fullmatch(term)
    name = cut[1] if cut else term
    if table is None or (":" in name and name not in table):
        cells = _lined_up(name, splits, schema)[0]
    else:
        cells = pd.concat(
            split.cells[find_column(name, list(split.table), "--protected column", f"the {n} data")]
            for n, split in splits.items()
        )
    if not cut:
        return cells
    values, name = numbers_of(cells, "the data", encoded=True), name.rpartition(":")[2]
    sides = [f"{name}{sign}{cut[3]}" for sign in (cut[2], _OPPOSITE[cut[2]])]
    found = np.where(_COMPARE[cut[2]](values, float(cut[3])), *sides)
    return pd.Series(np.where(np.isnan(values), MISSING, found))


def _lined_up(given: Any, splits: Mapping[str, Split], schema: Schema) -> Sequence[pd.Series]:
    """Columns of groups in the samples' order, from groups for the data's rows, or by split."""
    sources, shared = {split.source for split in splits.values()}, not isinstance(given, Mapping)
    if shared:
        tables = dict.fromkeys(sources, GroupTable.read(given, "--protected", schema))
    else:
        tables = {s: GroupTable.read(given.get(s, ()), "--protected", schema) for s in sources}
    found: dict[str, Any] = {}
    for source, own in tables.items():
        parts = {name: split for name, split in splits.items() if split.source == source}
        places = np.concatenate([split.rows for split in parts.values()])
        order = np.argsort(places, kind="stable")  # Rows are found in the order of the data.
        rows = own.rows_of(_keys(list(parts.values()), order)) if len(own.table) else None
        if rows is None and shared and len(sources) > 1:
            raise _needs_parts(sources)
        if rows is None and len(own.table) != places.max() + 1:
            raise InputError(
                f"--protected has {len(own.table):,} values for {places.max() + 1:,} samples "
                f"({source})."
            )
        rows = places if rows is None else rows[np.argsort(order)]
        ends = np.cumsum([len(split) for split in parts.values()])[:-1]
        found |= dict(zip(parts, np.split(rows, ends), strict=True))
    # Parts that each number their own rows would all be given the same groups.
    taken = [{*found[name].tolist()} for name in splits]
    if shared and len(sources) > 1 and "id_column" not in schema and taken[0] & taken[-1]:
        raise _needs_parts(sources)
    cells = [
        (own := tables[split.source]).table[own.columns].iloc[found[name]]
        for name, split in splits.items()
    ]
    cells = [own.set_axis(cells[0].columns, axis=1) for own in cells]
    return [column for _, column in pd.concat(cells).items()]


def _keys(splits: Sequence[Split], order: np.ndarray) -> Keys:
    ids, index, cells = ([getattr(own, k) for own in splits] for k in ("names", "index", "cells"))
    return Keys(
        None if ids[0] is None else np.concatenate(ids)[order].tolist(),
        None if index[0] is None else np.concatenate(index)[order],
        None if cells[0] is None else pd.concat(cells).iloc[order],
    )


def _needs_parts(sources: set[str]) -> InputError:
    return InputError(
        f"The data comes in the parts {listing(sorted(sources))}, so --protected needs their ids, "
        "or groups for each: a dict, or a function that returns one."
    )
