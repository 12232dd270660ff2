"""Trials as a table, with what is known of how they came about."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from rayx.errors import InputError, listing, nearest
from rayx.runs.arrays import Stack
from rayx.runs.delimited import MISSING, parse_number
from rayx.runs.record import Record

CONFIG = "config/"
BOOKKEEPING = {
    *(
        "trial",
        "source",
        "status",
        "failure",
        "trial_id",
        "experiment_id",
        "experiment_tag",
        "done",
    ),
    *("timestamp", "date", "pid", "hostname", "node_ip", "time_this_iter_s", "time_since_restore"),
    *("iterations_since_restore", "timesteps_since_restore", "warmup_time", "checkpoint_dir_name"),
    *(
        "should_checkpoint",
        "evaluator",
        "started",
        "eval_started",
        "logdir",
        "experiment",
        "stage",
        "reported_status",
    ),
}
_PARAMETER_PREFIXES = (CONFIG, "config.", "params_", "params.", "param_")
_RESULT_WORDS = {
    *("acc", "accuracy", "loss", "err", "error", "score", "reward", "auc", "auroc", "f1", "nll"),
    *("recall", "mse", "rmse", "mae", "value", "metrics", "test", "val", "valid", "validation"),
}
_RECORD_WORDS = {
    *("id", "index", "number", "name", "run", "trial", "column", "unnamed", "state", "created"),
    *("time", "runtime", "date", "datetime", "seconds", "duration", "iteration", "step"),
}
_LOWER = {
    "loss",
    "err",
    "error",
    "nll",
    "mse",
    "rmse",
    "mae",
    "perplexity",
    "brier",
    "ece",
    "latency",
}
_HIGHER = {
    "acc",
    "accuracy",
    "auc",
    "auroc",
    "reward",
    "f1",
    "precision",
    "recall",
    "bleu",
    "fitness",
}


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+\d?", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())) | set(
        re.findall(r"[a-z]+", name.lower())
    )


def implied_mode(metric: str) -> str | None:
    """'min' for a loss and 'max' for an accuracy; None unless the name leaves no doubt."""
    words = _words(metric.rpartition("/")[2])
    if words & {"neg", "negative", "minus", "rank", "std"} or bool(words & _LOWER) == bool(
        words & _HIGHER
    ):
        return None
    return "min" if words & _LOWER else "max"


def plain_name(name: object) -> str:
    """A name without its letter case, spaces and punctuation: 'Test Accuracy' is test_accuracy."""
    return re.sub(r"[\s_\-./]+", "", str(name).casefold())


def short_name(column: str) -> str:
    return next(
        (column.removeprefix(p) for p in _PARAMETER_PREFIXES if column.startswith(p)), column
    )


def find_column(name: str, columns: list[str], what: str = "column") -> str:
    """The column that a user means: by its name, loosely spelt, or without its prefix.

    Where a hyperparameter and a result share a name, a 'metric' is the result, and any other
    column the hyperparameter.
    """
    as_parameter: list[Callable[[str], bool]] = [
        lambda column: short_name(column) == name != column,
        lambda column: (
            plain_name(short_name(column)) == plain_name(name) and short_name(column) != column
        ),
    ]
    as_written: list[Callable[[str], bool]] = [
        lambda column: column == name,
        lambda column: plain_name(column) == plain_name(name),
    ]
    as_result: list[Callable[[str], bool]] = [
        lambda column: column.endswith((f"/{name}", f".{name}")) and short_name(column) == column
    ]
    if what == "metric":
        tests = [*as_written, *as_result, *as_parameter]
    elif name in BOOKKEEPING:
        tests = [*as_written, *as_parameter]
    else:
        tests = [*as_parameter, *as_written, *as_result]
    for test in [*tests, lambda column: column.endswith(f"/{name}")]:
        matches = list(filter(test, columns))
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(
                f"The {what} {name!r} could be {listing(matches)}. Give its full name."
            )
    offered = [column for column in columns if column not in BOOKKEEPING]
    raise InputError(f"There is no {what} {name!r}. {nearest(name, offered)}")


@dataclass
class Predictions:
    """The logged outputs of some trials on one split."""

    stack: Stack
    labels: np.ndarray

    def fits(self, other: "Predictions | None") -> bool:
        """Whether both are of the same samples and classes."""
        return other is None or (
            self.stack.shape[1:] == other.stack.shape[1:]
            and np.array_equal(self.labels, other.labels)
        )


@dataclass
class TrialLog:
    """`table` has a row a trial: `trial`, `status`, `failure`, `config/…` and the metrics."""

    name: str
    table: pd.DataFrame
    skipped: Counter[str] = field(default_factory=Counter)
    """What was left out, by kind."""
    dependence: list[str] = field(default_factory=list)
    """Reasons to think that the trials are not independent."""
    predictions: Callable[[], dict[str, Predictions]] = dict
    """Reads the logged predictions of val and test."""
    record: Record | None = None
    """Set for a rayx run."""

    def column(self, name: str, what: str = "column") -> str:
        return find_column(name, list(self.table.columns), what)

    def numbers(self, column: str) -> np.ndarray:
        """A column as floats, with NaN where there is no value."""
        cells = self.table[column]
        if pd.api.types.is_numeric_dtype(cells):
            return cells.to_numpy(dtype=float, na_value=np.nan)
        numbers = [_number(cell) for cell in cells]
        percent = {str(c).endswith("%") for c, n in zip(cells, numbers, strict=True) if n == n}
        if None in numbers or len(percent) > 1:
            at = numbers.index(None) if None in numbers else [str(c)[-1:] for c in cells].index("%")
            place = (
                f"line {cells.index[at]}"
                if cells.index.name == "line"
                else f"trial {self.table['trial'].iloc[at]}"
            )
            raise InputError(
                f"{column} is not a column of plain numbers: {place} of {self.name} has "
                f"{cells.iloc[at]!r}. Write all of them as 1234.5, and leave failed trials empty."
            )
        return np.array(numbers, dtype=float)

    @property
    def metrics(self) -> list[str]:
        numeric = self.table.select_dtypes("number").columns
        return [c for c in numeric if c not in BOOKKEEPING and short_name(c) == c]

    def parameters(self, besides: tuple[str | None, ...] = (), *, seeds: bool = False) -> list[str]:
        """The hyperparameters that vary. Where a table does not mark them with a prefix, they are
        the columns whose names do not look like those of results.
        """
        columns = [c for c in self.table.columns if c not in BOOKKEEPING and c not in besides]
        marked = [column for column in columns if short_name(column) != column]
        if not marked and self.record is None:
            marked = [
                c
                for c in columns
                if not _words(c) & (_RESULT_WORDS | _RECORD_WORDS) or c.lower() == "step_size"
            ]
        wanted = [column for column in marked if seeds or "seed" not in column.lower()]
        return [column for column in wanted if self.table[column].nunique(dropna=False) > 1]


def _number(cell: object) -> float | None:
    if isinstance(cell, str):
        return np.nan if cell.strip().lower() in MISSING else parse_number(cell)
    if cell is None or cell is pd.NA:
        return np.nan
    return float(cell) if isinstance(cell, int | float | np.number) else None
