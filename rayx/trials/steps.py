"""Tables with a row for each step or epoch, of one training or several."""

from collections.abc import Container, Iterator
from typing import Any

import numpy as np
import pandas as pd

from rayx.tables.names import BOOKKEEPING, looks_like_parameter, plain_name, short_name

_EPOCHS = ("epoch",)
_STEPS = ("step", "globalstep", "trainerglobalstep", "trainingiteration")
_COUNTERS = ("iteration", "iter")
"""Without ids that repeat, these count trials as often as steps."""
_SHORTEST = 3


def trainings_in(table: pd.DataFrame, ids: pd.Series | None) -> pd.Series | None:
    """For each row, the training that it is a step of. None if each row is a trial."""
    counting = {
        name: column
        for column in table.select_dtypes("number")
        if (name := plain_name(column)) in (*_EPOCHS, *_STEPS, *_COUNTERS[: 2 * (ids is not None)])
    }
    if not counting or len(table) < 2 or (ids is not None and ids.is_unique):
        return None
    steps = table[list(counting.values())]
    rest = table.drop(columns=steps.columns)
    candidates = _candidates(rest, steps, ids, has_epochs="epoch" in counting)
    return next((runs for runs in candidates if _are_steps(rest, steps, runs)), None)


def _candidates(
    rest: pd.DataFrame, steps: pd.DataFrame, ids: pd.Series | None, *, has_epochs: bool
) -> Iterator[pd.Series]:
    """By id; in stretches between the places where the count starts again; by hyperparameters."""
    if ids is not None:
        owners = [rest[c].astype(str) for c in ("source", "experiment") if c in rest]
        yield owners[0] + "/" + ids.astype(str) if owners else ids
        return
    marked = [column for column in rest if short_name(column) != column]
    parameters = rest[marked or guessed_parameters(rest)]
    # A hyperparameter that is called epoch does not start at 0 or 1.
    from_the_start = steps.min().min() <= 1
    stretches = (steps.ffill().diff() < 0).any(axis=1).cumsum()
    is_one = stretches.iloc[-1] == 0
    if steps.shape[1] > 1 or (has_epochs and from_the_start and is_one):
        plausible = True
    else:
        plausible = from_the_start or (is_one and not has_epochs)
        plausible = plausible and not _jump(parameters, stretches)
    if plausible and (is_one or len(rest) >= _SHORTEST * stretches.nunique()):
        yield stretches
    if from_the_start and parameters.shape[1]:
        configs = parameters.groupby(list(parameters), dropna=False, sort=False).ngroup()
        if len(rest) >= _SHORTEST * configs.nunique():
            yield configs


def _jump(parameters: pd.DataFrame, runs: pd.Series) -> bool:
    """Whether some column goes up and down from row to row, as a schedule does not."""
    for _, cells in parameters.items():
        values = (
            cells if cells.dtype.kind in "fi" else pd.Series(pd.factorize(cells)[0], cells.index)
        )
        moves = np.sign(values.dropna().groupby(runs).diff()).replace(0, np.nan).dropna()
        if (moves.diff().abs() == 2).sum() > max(1, len(cells) / 5):
            return True
    return False


def _are_steps(rest: pd.DataFrame, steps: pd.DataFrame, runs: pd.Series) -> bool:
    """They keep their seed and never go back, and no step has two values of one thing."""
    seeds = rest[[column for column in rest if plain_name(short_name(column)) == "seed"]]
    if (seeds.groupby(runs).nunique() > 1).any(axis=None):
        return False
    forward = steps.groupby(runs).ffill().groupby(runs).diff()
    if (forward < 0).any(axis=None) or not (forward > 0).any(axis=None):
        return False
    results = rest.select_dtypes("number")
    clashes = results.groupby([runs, *(steps[c] for c in steps)], dropna=False).nunique() > 1
    # A logger may repeat a step, as when it validates once more at the end.
    return bool(clashes.any(axis=1).mean() <= 0.1)


def reports_in(table: pd.DataFrame, nans: Container[tuple[int, str]]) -> list[dict[str, Any]]:
    """Each row without its gaps. `nans` are the (row, column) at which NaN was logged."""
    return [
        {key: value for key, value in row.items() if not pd.isna(value) or (at, key) in nans}
        for at, row in enumerate(table.to_dict("records"))
    ]


def guessed_parameters(table: pd.DataFrame) -> list[str]:
    return [
        column
        for column, cells in table.items()
        if column not in BOOKKEEPING
        and looks_like_parameter(column, fractions=cells.dtype.kind == "f" and (cells % 1).any())
    ]
