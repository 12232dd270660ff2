"""Which hyperparameters of a log mattered, and whether the best trial lies at a range's edge."""

from typing import Any, TypedDict

import numpy as np
import pandas as pd

from rayx.analysis.importance import importances
from rayx.core.objectives import Objectives, as_costs
from rayx.tables.names import short_name
from rayx.trials.choosing import ranked
from rayx.trials.front import feasible
from rayx.trials.log import Range, TrialLog

FEWEST_TRIALS = 12
LEAST_EXPLAINED = 0.15
"""Below this R², the shares are mostly noise."""
_MOST_PARAMETERS, _MOST_OPTIONS = 60, 30
_EDGE = 0.1
"""The share of a range that counts as its edge."""


class Reason(TypedDict):
    metric: str
    parameter: str
    share: float
    interval: list[float]
    matters: bool
    explained: float
    best: Any
    """Its value in the trial that is best by this metric."""
    edge: str | None
    """'low' or 'high', if that value lies at such an edge of the `range`."""
    range: list[float] | None


def reasons(log: TrialLog, objectives: Objectives, group: str | None) -> list[Reason]:
    """For each metric, the hyperparameters from the most important down. None with few trials."""
    named = [*log.parameters(tuple(objectives.names)), *([group] if group else ())]
    sound = (log.table["status"] != "failed").to_numpy()
    columns = {name: _encoded(log.table[name][sound]) for name in dict.fromkeys(named)}
    inputs = {name: own for name, own in columns.items() if own.size and np.ptp(own, axis=0).any()}
    found: list[Reason] = []
    for metric, mode in objectives.measured[: len(objectives.metrics)]:
        costs = as_costs(log.numbers(metric), mode)[sound]
        finite = costs[np.isfinite(costs)]
        if (
            len(finite) < FEWEST_TRIALS
            or not np.ptp(finite)
            or not 0 < len(inputs) <= _MOST_PARAMETERS
        ):
            continue
        shares, intervals, explained = importances(list(inputs.values()), costs)
        order = ranked(log, metric, mode)
        best = (*order[feasible(log, objectives)[order]], order[0])[0]
        for at in np.argsort(-shares, kind="stable"):
            cells = log.table[name := list(inputs)[at]]
            span, value = log.ranges.get(name) or _tried(cells), cells.iloc[[best]].tolist()[0]
            found.append(
                Reason(
                    metric=metric,
                    parameter=short_name(name),
                    share=float(shares[at]),
                    interval=intervals[at].tolist(),
                    matters=bool(intervals[at, 0] > 0.005 and explained >= LEAST_EXPLAINED),
                    explained=explained,
                    best=None if pd.isna(value) else value,
                    edge=span and _edge(value, span, cells),
                    range=span and [span.low, span.high],
                )
            )
    return found


def _is_number(cells: pd.Series) -> bool:
    return cells.dtype.kind in "iuf"


def _encoded(cells: pd.Series) -> np.ndarray:
    """(trials, columns): the ranks of numbers, so that their scale plays no part, or a column for
    each option of a choice. Text that hardly repeats, such as a path, gets none.
    """
    if _is_number(cells):
        return cells.rank(method="dense").fillna(-cells.nunique()).to_numpy(float)[:, None]
    codes, options = pd.factorize(cells.astype(str), use_na_sentinel=False)
    is_choice = len(options) <= min(_MOST_OPTIONS, len(cells) / 2)
    return (codes[:, None] == np.arange(len(options) * is_choice)).astype(float)


def _tried(cells: pd.Series) -> Range | None:
    """On the scale on which the middle of the values lies nearer to the middle of the range."""
    if not _is_number(cells) or len(values := np.unique(cells[np.isfinite(cells)])) < 3:
        return None
    low, middle, high = np.quantile(values, [0, 0.5, 1]).tolist()
    if low <= 0 or high < 10 * low:
        return Range(low, high, False)
    linear, log = ((middle - low) / (high - low), np.log(middle / low) / np.log(high / low))
    return Range(low, high, bool(abs(log - 0.5) < abs(linear - 0.5)))


def _edge(value: Any, span: Range, cells: pd.Series) -> str | None:
    """Among a few levels, such as 0, 0.01, 0.1 and 1, only the first and the last are edges."""
    if not _is_number(cells) or pd.isna(value) or cells.nunique() < 3:
        return None
    low, own, high = (np.log if span.log else np.array)([span.low, value, span.high])
    place, few = (own - low) / (high - low), cells.nunique() <= 1 / _EDGE
    if place <= _EDGE and not (few and value > cells.min()):
        return "low"
    return "high" if place >= 1 - _EDGE and not (few and value < cells.max()) else None
