"""`--protected`: the group of every sample, from columns, from another file or from arrays."""

import operator
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.fairness import FEWEST, GAPS
from rayx.core.errors import InputError, listing
from rayx.core.feedback import notice
from rayx.core.task import Task
from rayx.core.user_code import call, load_function, names_a_function
from rayx.data import Split, Splits
from rayx.data.columns import numbers_of, words_of
from rayx.data.libraries import plain
from rayx.data.split import SPLIT_NAMES
from rayx.runs.grouping import as_groups, column_of_file
from rayx.runs.groups import MISSING, Groups
from rayx.settings import AlternativesSettings
from rayx.tables import cells as cell_words
from rayx.tables.names import find_column, plain_name

_CUT = re.compile(r"(.+?)\s*(>=|<=|>|<)\s*(-?\d+(?:\.\d+)?)")
_COMPARE = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_OPPOSITE = {">=": "<", "<=": ">", ">": "<=", "<": ">="}


def terms_of(protected: Any) -> list[str]:
    """The columns that it names, each perhaps with a cut such as age>=40. None, for arrays."""
    if isinstance(protected, str | Path):
        return [term.strip() for term in str(protected).split(",") if term.strip()]
    few = isinstance(protected, list | tuple) and len(protected) < FEWEST
    return list(protected) if few and all(isinstance(t, str) for t in protected) else []


def columns_of(protected: Any) -> list[str]:
    return [cut[1] if (cut := _CUT.fullmatch(term)) else term for term in terms_of(protected)]


def read_groups(
    protected: Any, splits: Splits, task: Task, settings: AlternativesSettings
) -> Groups:
    if not (task.has_classes and task.width == 2):
        raise InputError(
            f"Gaps are measured for two classes, and this model is for "
            f"{f'{task.width} classes' if task.has_classes else task.name}."
        )
    own = {name: splits[name] for name in SPLIT_NAMES}
    if names_a_function(protected):
        protected = call(load_function(protected))
    terms = terms_of(protected)
    columns = [_column(t, own) for t in terms] if terms else _lined_up(plain(protected), own)
    texts = [as_groups(column, "--protected") for column in columns]
    crossed = as_groups(pd.Series(map(" & ".join, zip(*texts, strict=True))), "--protected")
    names, places = np.unique(crossed, return_inverse=True)
    parts = np.split(places, np.cumsum([len(split) for split in own.values()])[:-1])
    groups = Groups(names.tolist(), task.rule, dict(zip(own, parts, strict=True)), splits.targets)
    if any(groups.judged[rate].sum() < 2 for rate in GAPS[settings.gap]):
        counts = groups.counts("val").rows.sum(1)
        sizes = [f"{name} ({count})" for name, count in zip(names, counts, strict=True)]
        raise InputError(
            f"The {settings.gap} gap needs two groups with {FEWEST} samples for each rate, in both "
            f"the validation and the test data. In validation there are {listing(sizes, 8)}. Join "
            "groups, cut a column of numbers as in 'age>=40', or give more data."
        )
    inputs = set(map(plain_name, (splits.schema or {}).get("columns", ())))
    if taken := [name for name in columns_of(protected) if plain_name(name) in inputs]:
        notice(f"The model takes {listing(taken)} as an input, and so does every alternative.")
    return groups


def _column(term: str, splits: Mapping[str, Split]) -> pd.Series:
    """Over all the splits in turn."""
    table = splits["test"].table
    cut = None if table is not None and term in table else _CUT.fullmatch(term)
    name = cut[1] if cut else term
    if table is None or (":" in name and name not in table):
        cells = _lined_up(column_of_file(name, "--protected"), splits)[0]
    else:
        cells = pd.concat(
            split.cells[find_column(name, list(split.table), "--protected column", f"the {n} data")]
            for n, split in splits.items()
        )
    if not cut:
        return cells.mask(
            words_of(cells).str.lower().isin(cell_words.MISSING - {"none"}).to_numpy()
        )
    values, name = numbers_of(cells, "the data", encoded=True), name.rpartition(":")[2]
    sides = [f"{name}{sign}{cut[3]}" for sign in (cut[2], _OPPOSITE[cut[2]])]
    found = np.where(_COMPARE[cut[2]](values, float(cut[3])), *sides)
    return pd.Series(np.where(np.isnan(values), MISSING, found))


def _lined_up(given: Any, splits: Mapping[str, Split]) -> Sequence[pd.Series]:
    """From a value for each row of the data, or a dict of those for data that has splits."""
    sources = {split.source for split in splits.values()}
    if not isinstance(given, Mapping):
        if len(sources) > 1:
            raise InputError(
                f"The data comes in the parts {listing(sorted(sources))}, so --protected needs "
                "groups for each: a dict, or a function that returns one."
            )
        given = dict.fromkeys(sources, given)
    for source in sources:
        rows = 1 + max(split.rows.max() for split in splits.values() if split.source == source)
        if (count := len(given.get(source, ()))) != rows:
            raise InputError(f"--protected has {count:,} values for {rows:,} samples ({source}).")
    tables = [pd.DataFrame(given[split.source]).iloc[split.rows] for split in splits.values()]
    return [cells for _, cells in pd.concat(tables).items()]
