"""Trials as a table, with what is known of how they came about."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rayx.analysis.tasks import Classification
from rayx.core.errors import InputError
from rayx.core.outcomes import Outcomes
from rayx.core.task import Task
from rayx.runs.arrays import Stack
from rayx.runs.record import Record
from rayx.tables.cells import MISSING, culprit, parse_number, unit_of
from rayx.tables.names import BOOKKEEPING, find_column, short_name
from rayx.trials.steps import guessed_parameters
from rayx.trials.tune_trial import TuneTrial

SURVIVORS = "they are only those that a scheduler let go on, by comparing them with each other"


@dataclass
class Predictions:
    """The logged outputs of some trials on one split."""

    stack: Stack
    labels: np.ndarray
    task: Task = field(default_factory=Classification)
    weights: np.ndarray | None = None
    """Each sample's weight, or None if they count alike."""
    clusters: np.ndarray | None = None

    @classmethod
    def of(cls, stack: Stack, outcomes: Outcomes, task: Task) -> "Predictions":
        return cls(stack, outcomes.labels, task, outcomes.weights, outcomes.clusters)

    @property
    def outcomes(self) -> Outcomes:
        return Outcomes.of(self)

    def of_trials(self, trials: Sequence[Any]) -> "Predictions":
        return replace(self, stack=self.stack.of(trials))

    def fits(self, other: "Predictions | None") -> bool:
        """Whether both are of the same samples and classes."""
        return other is None or (
            (self.task.name, self.stack.shape[1:]) == (other.task.name, other.stack.shape[1:])
            and np.array_equal(self.labels, other.labels)
            and np.array_equal(self.outcomes.amounts, other.outcomes.amounts)
        )


class Design(NamedTuple):
    """How a comparison was planned, before its trials ran."""

    settings: dict[str, Any]
    extensions: int
    """How often its number of groups was raised afterwards."""
    whole: bool
    """Whether all the planned trials ran."""


class Range(NamedTuple):
    """The values that a search allowed for a number."""

    low: float
    high: float
    log: bool


class StandsFor(NamedTuple):
    """The one fitted model by which a run is compared with another."""

    what: str
    """'model' or 'ensemble'."""
    outputs: Callable[[], np.ndarray]
    """Reads its outputs on the test samples."""
    caution: str = ""
    """What the reader of a comparison should know, to follow the run's name."""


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
    arrays: Callable[[str], Stack] = field(default=lambda _: Stack([], []))
    """Reads any other logged array by its name, such as val_hcm."""
    reference_arrays: Callable[[str], Stack] | None = None
    """Reads those of the model of which all trials are variants, if there is one."""
    selects: bool = True
    """Whether an ensemble is a selection of its trials, and not all of them."""
    hcm: str = "logged by the trials"
    """Where its u comes from."""
    design: Design | None = None
    named: list[str] | None = None
    """The columns that are hyperparameters, if that is known."""
    reports: Callable[[Any], list[dict[str, Any]]] | None = None
    """All that one trial reported, in order, if the log has more than its last values."""
    tune_trials: dict[Any, TuneTrial] = field(default_factory=dict)
    """The trials of a Tune folder, by their ids."""
    not_adaptive: bool = False
    """Whether it is known that no config was chosen by the results of others."""
    has_ids: bool = True
    """False if `trial` only counts the rows of a table."""
    stands_for: StandsFor | None = None
    """Set for a run whose trials are only candidates on the way to, or around, one model."""
    searched_for: Mapping[str, Any] = field(default_factory=dict)
    """The `metric`, `mode` and `constraints` of its search, as far as it recorded them."""
    ranges: Mapping[str, Range] = field(default_factory=dict)
    """By column, those that it recorded."""

    def column(self, name: str, what: str = "column") -> str:
        return find_column(name, list(self.table.columns), what)

    def numbers(self, column: str) -> np.ndarray:
        """A column as floats, with NaN where there is no value."""
        cells = self.table[column]
        if pd.api.types.is_numeric_dtype(cells):
            return cells.to_numpy(dtype=float, na_value=np.nan)
        numbers = [_number(cell) for cell in cells]
        known = (str(cell) for cell, n in zip(cells, numbers, strict=True) if n == n)
        if None in numbers or len(set(map(unit_of, known))) > 1:
            marked = [bool(unit_of(str(cell))) for cell in cells]
            odd = [at for at, number in enumerate(numbers) if number is None]
            at = odd[culprit([str(cells.iloc[n]) for n in odd])] if odd else marked.index(True)
            by_line, trial = cells.index.name == "line", self.table["trial"].iloc[at]
            place = f"line {cells.index[at]}" if by_line else f"trial {trial}"
            raise InputError(
                f"{column} is not a column of plain numbers: {place} of {self.name} has "
                f"{cells.iloc[at]!r}. Write all of them as 1234.5, and leave failed trials empty."
            )
        return np.array(numbers, dtype=float)

    @property
    def metrics(self) -> list[str]:
        numeric = self.table.select_dtypes("number").columns
        return [c for c in numeric if c not in BOOKKEEPING and short_name(c) == c]

    @property
    def lengths(self) -> pd.Series | None:
        """How many iterations each trial ran."""
        return self.table.get("last_iteration", self.table.get("training_iteration"))

    @property
    def sets_its_length(self) -> bool:
        """Whether a hyperparameter such as `epochs` explains how long each trial ran. Its name
        alone does not show that: `warmup_steps` explains nothing.
        """
        if self.lengths is None:
            return False
        ended = self.lengths[self.table["status"] == "finished"].dropna()

        def explains(name: str) -> bool:
            spans = ended.groupby(self.table[name]).agg(["min", "max"])
            return spans["min"].equals(spans["max"]) and spans["min"].is_monotonic_increasing

        named = (c for c in self.parameters() if re.search("epoch|steps|iter(s|ation|$)", c))
        return ended.nunique() > 1 and any(map(explains, named))

    def parameters(self, besides: tuple[str | None, ...] = (), *, seeds: bool = False) -> list[str]:
        """The hyperparameters that vary. Where a table does not mark them with a prefix, they are
        the columns whose names do not look like those of results.
        """
        columns = [c for c in self.table.columns if c not in BOOKKEEPING and c not in besides]
        marked = [column for column in columns if short_name(column) != column]
        if self.named is not None:
            marked = [column for column in self.named if column in columns]
        elif not marked and self.record is None:
            marked = guessed_parameters(self.table[columns])
        wanted = [column for column in marked if seeds or "seed" not in column.lower()]
        # A constant is missing from a trial that logged no config, and from another experiment.
        silent = self.table[marked].isna().all(axis=1) & (self.table["status"] != "finished")
        table = self.table[~silent]
        owners = [table[c] for c in ("source", "experiment") if c in table]

        def varies(cells: pd.Series) -> bool:
            if cells.nunique() != 1 or cells.notna().all():
                return cells.nunique() > 1
            gaps = cells.isna().groupby(owners or np.zeros(len(cells)), dropna=False)
            return bool((gaps.nunique() > 1).any())

        return [column for column in wanted if varies(table[column])]


def _number(cell: object) -> float | None:
    if isinstance(cell, str):
        return np.nan if cell.strip().lower() in MISSING else parse_number(cell)
    if cell is None or cell is pd.NA:
        return np.nan
    return float(cell) if isinstance(cell, int | float | np.number) else None
