"""Whether two contenders' trials are independent, as a test over trials needs them to be."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from rayx.analysis import adaptivity
from rayx.tables.names import POINT, implied_mode
from rayx.trials.defense.contenders import Contender, Pair

_MOST_TRIALS = 150
"""More would show every slight departure from a textbook distribution."""
_SIGNS = {
    "later trials are better or worse than earlier ones": 3.3,
    "trials that ran close in time have similar configs": 3.2,
    "their configs crowd around the best ones": 2.5,
}
"""With the z-score from which each counts. About 1% of random searches show one."""


def dependence(pair: Pair, mode: str, worst: float) -> list[str]:
    """Why the trials are not independent, from what the logs say or else from the trials."""
    if stated := [reason for side in pair for reason in _stated(side)]:
        return list(dict.fromkeys(stated))
    a, b = (_signs(side, mode, worst) for side in pair)
    strongest = np.max([a, b, (a + b) / math.sqrt(2)], axis=0)
    return [
        f"{sign}, as in an adaptive search"
        for (sign, limit), z in zip(_SIGNS.items(), strongest, strict=True)
        if z > limit
    ]


def repeated_configs(side: Contender) -> np.ndarray | None:
    """Each trial's config as a number, if all were run equally often, and more than once."""
    if not side.parameters:
        return None
    configs = pd.DataFrame(dict(side.parameters))
    numbers = configs.groupby(list(configs), dropna=False).ngroup().to_numpy()
    counts = np.bincount(numbers)
    return numbers if counts.min() == counts.max() > 1 else None


def is_a_grid(side: Contender) -> bool:
    """Whether all combinations of the hyperparameters were tried equally often. One hyperparameter
    makes a grid if it has few values or evenly spaced ones.
    """
    configs = pd.DataFrame(dict(side.parameters)).drop_duplicates()
    varying = configs.loc[:, configs.nunique(dropna=False) > 1]
    sides = varying.nunique(dropna=False).tolist()
    if not sides or math.prod(sides) != len(configs):
        return False
    if len(configs) < len(side.values) and repeated_configs(side) is None:
        return False
    if len(sides) > 1 or len(configs) < 4 or varying.dtypes.iloc[0].kind != "f":
        return True
    values = np.sort(varying.iloc[:, 0].to_numpy())
    steps = [np.diff(values), *([np.diff(np.log(values))] if values[0] > 0 else [])]
    return any(np.allclose(step, step[0], rtol=0.15, atol=0) for step in steps)


def _stated(side: Contender) -> Iterator[str]:
    table = side.log.table
    yield from side.log.dependence
    if POINT in table:
        yield "they come from an adaptive search"
    if table["trial"].duplicated().any() and not (is_a_grid(side) or "seed" in table):
        yield "several rows have one id, as if they were epochs of one trial"


def _signs(side: Contender, mode: str, worst: float) -> np.ndarray:
    """The z-scores of the `_SIGNS`."""
    if side.log.not_adaptive or is_a_grid(side):
        return np.zeros(len(_SIGNS))
    rows, stated = _in_order(side)
    ordered, random = not _is_sorted(side, rows), np.random.default_rng(0)
    if (numbers := repeated_configs(side)) is not None:
        rows = rows[~pd.Series(numbers[rows]).duplicated()]
    rows = rows[np.sort(random.permutation(len(rows))[:_MOST_TRIALS])]
    scores = np.nan_to_num(side.values, nan=worst)[rows] * (1 if mode == "max" else -1)
    columns = (
        own if own.dtype.kind == "f" else pd.factorize(own, sort=True)[0].astype(float)
        for own in side.parameters.values()
        if own.dtype.kind == "f" or len(set(own)) <= len(own) / 2  # Other text names the trial.
    )
    configs = [own[rows] for own in columns]
    configs = [own for own in configs if len(np.unique(own[np.isfinite(own)])) > 1]
    return np.array(
        [
            abs(adaptivity.trend(scores)) if ordered else 0,
            adaptivity.drift(configs, random) if ordered else 0,
            # Without a sure order, a bell cannot be told from a search that closed in on its peak.
            adaptivity.crowding(configs, scores, random, bells=ordered and stated),
        ]
    )


def _in_order(side: Contender) -> tuple[np.ndarray, bool]:
    """The rows in the order in which they ran, and whether the log says so. If it does not, they
    are in the order of the table.
    """
    table = side.log.table
    for name in ("started", "datetime_start", "Created", "start_time", "timestamp", "trial"):
        cells = table.get(name)
        if cells is None or cells.isna().any() or cells.nunique() < len(cells) / 2:
            continue
        if name != "trial" or (side.log.has_ids and pd.api.types.is_numeric_dtype(cells)):
            return np.argsort(cells.to_numpy(), kind="stable"), True
    return np.arange(len(table)), False


def _is_sorted(side: Contender, rows: np.ndarray) -> bool:
    """Whether the `rows` go by a result or a hyperparameter, and so not by time."""
    results = [side.log.numbers(name) for name in side.log.metrics if implied_mode(name)]
    columns = (
        pd.Series(own[rows]).dropna() for own in (side.values, *results, *side.parameters.values())
    )
    return any(
        own.is_monotonic_increasing or own.is_monotonic_decreasing
        for own in columns
        if own.nunique() > 1 and (own.dtype.kind == "f" or not own.is_unique)
    )
