"""A table's columns of labels: which task they mean, and their cells as numbers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.tasks import Classification, MultiLabel, infer_task, task_named
from rayx.core.errors import InputError, listing, plural
from rayx.core.feedback import notice
from rayx.core.task import Task
from rayx.data.columns import number_of, place_of, words_of
from rayx.data.schema import ReadContext, class_numbers, distinct
from rayx.tables.cells import unit_of

_NO_LABEL = ("", "?", "na", "n/a", "nan", "null", "#n/a")
_ANSWERS = {"yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0}
_FEW, _COULD_BE_AMOUNTS = 12, 5


def has_labels(labels: pd.DataFrame) -> np.ndarray:
    """The rows in which no label is missing."""
    missing = labels.apply(lambda cells: words_of(cells).str.lower().isin(_NO_LABEL))
    return ~missing.to_numpy(bool).any(1)


def task_of(labels: pd.DataFrame, context: ReadContext, file: str) -> Task:
    """The task that the labels of a table mean, for a table that has no schema yet."""
    values, name = _parsed(labels), labels.columns[0]
    numeric = ~np.isnan(values).any(1)
    own = context.encoder.task if context.encoder else None
    said = context.settings.task or (context.task.name if context.task else own)
    if said:
        kind = task_named(said)
    elif labels.shape[1] > 1 and numeric.mean() > 0.8 and np.isin(values[numeric], (0, 1)).all():
        notice(
            "The task is taken to be multilabel, since each label is 0 or 1. --task sets another."
        )
        kind = MultiLabel
    elif numeric.mean() > 0.8 and not context.settings.classes:  # A slip is named later.
        kind = infer_task(values[numeric], trains=context.trains)
    else:
        kind = Classification
    if not kind.has_classes:
        return replace(context.task or kind(), names=tuple(labels.columns))
    if labels.shape[1] > 1:
        raise InputError(
            f"--label names {labels.shape[1]} columns, and classes come from one. Several must all "
            "be 0 or 1, or all be amounts with --task regression."
        )
    count = len(distinct(labels[name]))
    if count < 2 or count > max(_FEW, len(labels) / 2):
        raise InputError(
            f"{name} in {file} has {plural(count, 'different value')} in {len(labels):,} rows, so "
            "it is no column of classes. For amounts, give --task regression."
        )
    if not said and count >= (_COULD_BE_AMOUNTS if numeric.all() else 100):
        notice(
            f"{name} is taken as {count:,} classes. If it holds amounts, give --task regression."
        )
    return kind(tuple(context.classes(labels[name])))


def label_values(labels: pd.DataFrame, schema: Mapping[str, Any], file: str) -> np.ndarray:
    """Complete rows of labels as numbers: (rows,) of classes, or else (rows, columns)."""
    if "classes" in schema:
        return class_numbers(list(labels.iloc[:, 0]), schema["classes"], file)
    values = _parsed(labels)
    for at, (name, cells) in enumerate(labels.items()):
        if not (sound := np.abs(values[:, at]) < 1e30).all():
            row = int(sound.argmin())
            raise InputError(
                f"In {file}, {place_of(cells, row)} of {name} is {str(cells.iloc[row])!r}, not a "
                "plain number. Write it as 1234.5, or leave it empty."
            )
        units = set() if cells.dtype.kind in "fiub" else set(map(unit_of, words_of(cells).unique()))
        if len(units) > 1:
            raise InputError(
                f"In {file}, {name} mixes units ({listing(sorted(filter(None, units)))}). Write "
                "all cells alike."
            )
    return values


def _parsed(labels: pd.DataFrame) -> np.ndarray:
    """(rows, columns), with NaN for what is no number. A date is none."""

    def parse(cells: pd.Series) -> Any:
        if cells.dtype.kind in "fiub":
            return cells.to_numpy(float, na_value=np.nan)
        words = words_of(cells).str.lower()
        known = {
            w: _ANSWERS.get(w, None if w[4:5] == w[7:8] == "-" else number_of(w))
            for w in words.unique()
        }
        return words.map(known).to_numpy(float, na_value=np.nan)

    return np.stack([parse(cells) for _, cells in labels.items()], 1)
