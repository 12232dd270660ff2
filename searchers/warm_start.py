"""The trials of an earlier search, as points of a new one."""

from typing import Any

import numpy as np
import pandas as pd

from rayx.core.errors import InputError, listing
from rayx.core.feedback import notice
from rayx.core.objectives import Objectives
from rayx.searchers.encoding import ABSENT, Encoding
from rayx.searchers.space import Path, name_of
from rayx.settings import ReadSettings
from rayx.tables.names import plain_name, short_name
from rayx.trials.front import front_rows, in_columns
from rayx.trials.reading import merge, read_logs


def best_first(sources: Any, encoding: Encoding, objectives: Objectives, seed: int) -> np.ndarray:
    """(n, width): the trials that this space could have given, or for several objectives those of
    their front. What they lack is drawn.
    """
    metric, mode = objectives.first
    log = merge(read_logs([sources], ReadSettings.parse(metric=[metric], mode=mode)))
    values = log.numbers(log.column(metric, "metric")) * (1 if mode == "min" else -1)
    named = {plain_name(short_name(column)): column for column in reversed(log.table.columns)}
    lacking = [name for name in map(name_of, encoding.paths) if not _is_among(name, named)]
    if len(lacking) == len(encoding.paths):
        raise InputError(f"{log.name} has none of the hyperparameters {listing(lacking)}.")
    if lacking:
        notice(f"{log.name} does not have {listing(lacking)}, so the warm start leaves that open.")
    usable = np.flatnonzero(np.isfinite(values) & (log.table["status"] != "failed").to_numpy())
    order = usable[np.argsort(values[usable], kind="stable")]
    if not objectives.is_plain and len(front := front_rows(log, in_columns(log, objectives))):
        order = front
    rows = log.table.iloc[order].to_dict("records")
    drawn = encoding.uniform(len(rows), np.random.default_rng([seed, 2]))

    def point_of(row: dict[str, Any], otherwise: np.ndarray) -> np.ndarray | None:
        def value_at(path: Path) -> Any:
            value = row.get(named.get(plain_name(name_of(path)), ""), ABSENT)
            empty = None if path in encoding.may_be_none else ABSENT
            return empty if pd.isna(value) is True else value

        return encoding.point(value_at, otherwise)

    points = [point for point in map(point_of, rows, drawn) if point is not None]
    if not points:
        raise InputError(
            f"No trial of {log.name} both has a {metric} and lies in this search space."
        )
    if len(points) < len(rows):
        notice(
            f"{len(rows) - len(points):,} of the {len(rows):,} trials of {log.name} lie outside "
            "this search space, and the warm start leaves them out."
        )
    return np.array(points)


def _is_among(name: str, columns: dict[str, str]) -> bool:
    """A choice between dicts has a column for each of their keys."""
    return plain_name(name) in columns or any(
        short_name(column).startswith(f"{name}/") for column in columns.values()
    )
