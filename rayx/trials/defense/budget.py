"""Comparing contenders on equal terms: at one point of a trial, and for one total cost."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.budgets import best_within
from rayx.core.errors import InputError
from rayx.tables.cells import parse_number
from rayx.tables.names import plain_name
from rayx.trials.defense.contenders import Contender, Pair
from rayx.trials.log import SURVIVORS

_COLUMNS = {
    "iterations": ("lastiteration", "trainingiteration", "epoch", "step", "globalstep"),
    "seconds": ("timetotals", "evalseconds", "runtime", "seconds"),
}
_POINTS = 25


@dataclass(frozen=True)
class Progress:
    amount: float
    unit: str

    @classmethod
    def parse(cls, text: str) -> "Progress":
        """'9' is nine iterations, and '60s' a minute."""
        amount = parse_number(text.strip().removesuffix("s"))
        if amount is None or not amount >= 0:
            raise InputError(
                f"--at takes iterations as in 9, seconds as in 60s, or last; not {text!r}."
            )
        return cls(amount, "seconds" if text.strip().endswith("s") else "iterations")

    def __str__(self) -> str:
        return f"{self.amount:g} {self.unit.removesuffix('s' * (self.amount == 1))}"


def _column(names: Any, unit: str) -> str | None:
    by_name = {plain_name(name): name for name in names}
    return next((by_name[name] for name in _COLUMNS[unit] if name in by_name), None)


def _spent(side: Contender, unit: str) -> np.ndarray | None:
    column = _column(side.log.table, unit)
    if column is None:
        return None
    return pd.to_numeric(side.log.table[column], errors="coerce").to_numpy(float, na_value=np.nan)


def _were_stopped(side: Contender) -> np.ndarray:
    """Tune marks as done the report at which it stops a trial; a function that returns has none."""
    table = side.log.table
    marked = table["done"].eq(True) if "done" in table and not side.log.sets_its_length else False
    return np.asarray(marked | table["status"].isin(["pruned", "running"]), bool)


def common_progress(pair: Pair) -> Progress | None:
    """How far all trials got, if a scheduler stopped some sooner than others."""
    lengths, stops = [], []
    for side in pair:
        spent = _spent(side, "iterations")
        if spent is None or side.log.reports is None:
            return None
        ended = (side.log.table["status"] != "running").to_numpy() & ~np.isnan(side.values + spent)
        lengths.append(spent[ended])
        stops.append(spent[ended & _were_stopped(side)])
    # Contenders that each ran all their trials to a length of their own were meant to.
    if all(len(set(own)) <= 1 for own in lengths):
        return None
    first = min(np.concatenate(stops), default=np.inf)
    return Progress(float(first), "iterations") if first < np.concatenate(lengths).max() else None


def at_progress(side: Contender, progress: Progress, *, best: str | None = None) -> Contender:
    """Each trial as it stood at `progress`, without those that were stopped before it. With `best`,
    a mode, its value is the best up to then.
    """
    spent, table = _spent(side, progress.unit), side.log.table
    if spent is None or side.log.reports is None:
        raise InputError(
            f"--at needs the {progress.unit} of each report, and {side.log.name} lacks them. "
            "Give a Tune folder, a sweep, or a table with a row for each epoch."
        )
    metric, clock = side.log.column(side.metric, "metric"), ""
    values = []
    for reports in map(side.log.reports, table["trial"]):
        steps = pd.DataFrame(reports)
        clock = _column(steps, progress.unit) or ""
        if metric not in steps or not clock:
            values.append(np.nan)
            continue
        due = pd.to_numeric(steps[clock], errors="coerce").ffill() <= progress.amount
        seen = pd.to_numeric(
            steps[metric][due & np.array([metric in each for each in reports])], errors="coerce"
        )
        values.append(np.nan if seen.empty else seen.agg(best) if best else seen.iloc[-1])
    kept = ~(_were_stopped(side) & (spent < progress.amount) & ~np.isnan(side.values))
    if np.isnan(np.array(values)[kept]).all():
        raise InputError(f"No trial of {side.name} has a value of {metric} at {progress}.")
    lengths = [name for name in table if plain_name(name) in _COLUMNS["iterations"]]
    table = table.drop(columns=lengths).assign(**{metric: values})[kept]
    table = table.replace({"status": {"pruned": "finished"}})
    stopped = ~kept & (side.log.table["status"] != "running").to_numpy()
    dependence = side.log.dependence + [SURVIVORS] * bool(stopped.any())
    return replace(side, log=replace(side.log, table=table, dependence=dependence))


def budget_curves(pair: Pair, mode: str, worst: float, seed: int) -> Iterator[dict[str, Any]]:
    """For each cost that was logged, or else by the number of trials: the best result against the
    total spent, up to what the cheaper contender had.
    """
    costs = {unit: [_spent(side, unit) for side in pair] for unit in _COLUMNS}
    known = {
        unit: [np.nan_to_num(own, nan=np.nanmedian(own)) for own in both if own is not None]
        for unit, both in costs.items()
        if all(own is not None and np.nansum(own) > 0 and np.nanmin(own) >= 0 for own in both)
    }
    sign = 1 if mode == "max" else -1
    for unit, both in (known or {"trials": [np.ones(len(side.values)) for side in pair]}).items():
        most = min(own.sum() for own in both)
        budgets = np.geomspace(
            min(most, max(np.quantile(own, 0.95) for own in both)), most, _POINTS
        )
        random = np.random.default_rng([seed, 4])
        a, b = (
            np.maximum(
                best_within(sign * np.nan_to_num(side.values, nan=worst), own, budgets, random),
                sign * worst,
            )
            for side, own in zip(pair, both, strict=True)
        )
        count = min(len(a), len(b))
        yield {
            "unit": unit,
            "spent": [float(own.sum()) for own in both],
            "budget": budgets.tolist(),
            "best": [
                np.quantile(sign * own, [0.1, 0.5, 0.9], axis=0, method="nearest").tolist()
                for own in (a, b)
            ],
            "share": np.mean((a[:count] > b[:count]) + (a[:count] == b[:count]) / 2, 0).tolist(),
        }
