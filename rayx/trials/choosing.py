"""Which trials of a search may be members of its ensemble, and which are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.ensemble import analyze_ensemble
from rayx.analysis.labelled import Labelled
from rayx.core.errors import InputError
from rayx.core.feedback import notice
from rayx.core.summary import Summary
from rayx.trials.joined import member_name
from rayx.trials.log import Predictions, TrialLog

MetricAndMode = tuple[str, str] | None
"""A metric and its mode."""


def cut_short(log: TrialLog) -> np.ndarray:
    """Which trials still run, or were stopped by a scheduler. Tune marks as done the report at
    which it stops a trial; a function that returns has no such report.
    """
    table = log.table
    short = table["status"].isin(["pruned", "running"]).to_numpy()
    if log.lengths is None or "done" not in table or log.sets_its_length:
        return short
    lengths = pd.to_numeric(log.lengths, errors="coerce").where(table["status"] != "failed")
    searches = [table[c] for c in ("source", "experiment", "contender") if c in table]
    longest = (
        lengths.groupby(searches, dropna=False).transform("max") if searches else lengths.max()
    )
    return short | (table["done"].eq(True) & (lengths < longest)).to_numpy()


def standings(log: TrialLog, metric: str, mode: str) -> np.ndarray:
    """0 for each trial that finished, 1 if it was stopped or still runs, and 2 if it failed.

    Tune also stops a trial that has reached its goal. That one has finished, and is known by being
    ahead of all that went on, as a trial that a scheduler stops never is.
    """
    status, costs = log.table["status"], log.numbers(metric) * (1 if mode == "min" else -1)
    found = np.where(status == "failed", 2, cut_short(log))
    ahead = costs < np.min(costs[(found == 0) & np.isfinite(costs)], initial=np.inf)
    rows = np.flatnonzero((found == 1) & (status == "finished") & ahead)
    if not len(rows) or log.reports is None or log.lengths is None:
        return found
    lengths = pd.to_numeric(log.lengths, errors="coerce").to_numpy(float)
    curves = pd.DataFrame(
        {
            row: {own.get("training_iteration"): own.get(metric) for own in log.reports(trial)}
            for row, trial in enumerate(log.table["trial"])
            if lengths[row] >= lengths[rows].min()
        }
    ).apply(pd.to_numeric, errors="coerce") * (1 if mode == "min" else -1)
    for row in rows:
        if lengths[row] in curves.index:
            then = curves.loc[lengths[row]]
            found[row] = not then[row] < then[lengths[then.index] > lengths[row]].min()
    return found


def ranked(log: TrialLog, metric: str, mode: str) -> np.ndarray:
    """The rows that have a finite value: by their `standings`, and then from the best down."""
    costs = log.numbers(metric) * (1 if mode == "min" else -1)
    rows = np.flatnonzero(np.isfinite(costs))
    return rows[np.lexsort((costs[rows], standings(log, metric, mode)[rows]))]


def finished_trials(logs: Sequence[TrialLog], among: Sequence[Any]) -> list[Any]:
    """The trials of `among` that finished, or all of them if none did."""
    stopped = set()
    for log in logs:
        stopped |= {member_name(log, logs, trial) for trial in log.table["trial"][cut_short(log)]}
    finished = [trial for trial in among if trial not in stopped]
    if among and not finished:
        notice("No trial ran to its end, so the members are trials that were stopped.")
    return finished or list(among)


def best_first(logs: Sequence[TrialLog], among: Sequence[Any], goal: tuple[str, str]) -> list[Any]:
    """The trials of `among` that have a value: finished ones first, then from the best down."""
    places = {}
    for log in logs:
        metric = log.column(goal[0], "metric")
        costs = log.numbers(metric) * (1 if goal[1] == "min" else -1)
        standing = standings(log, metric, goal[1])
        for trial, *place in zip(log.table["trial"], standing, costs, strict=True):
            places[member_name(log, logs, trial)] = place
    valued = [trial for trial in among if np.isfinite(places[trial][1])]
    return sorted(valued, key=places.__getitem__)


def shortlist(
    logs: Sequence[TrialLog], logged: dict[str, Predictions], top: int | None, goal: MetricAndMode
) -> dict[str, Predictions]:
    """The predictions of the trials that finished, or of the `top` best of those."""
    first = next(iter(logged.values()))
    trials = finished_trials(logs, first.stack.ids)
    if top and goal:
        trials = best_first(logs, trials, goal)[:top]
    elif top:
        data = Labelled(first.stack.of(trials), first.labels, first.task, None, first.weights)
        sums = data.map(lambda block, own: own.total(first.task.log_likelihood(block, own.labels)))
        trials = [trials[at] for at in np.argsort(-sum(sums), kind="stable")[:top]]
    if not trials:
        raise InputError(f"No trial that logged predictions has a value of {goal and goal[0]}.")
    return {split: own.of_trials(trials) for split, own in logged.items()}


def selected_ensemble(logged: dict[str, Predictions]) -> Summary:
    """The analysis of an ensemble selected from the trials; `selection` lists its members."""
    first = next(iter(logged.values()))
    splits: Any = {split: (own.stack, own.outcomes) for split, own in logged.items()}
    found = analyze_ensemble(**splits, task=first.task, names=first.stack.ids, selected=True)
    if len(found.selection) == 1 < found.members:
        notice("No ensemble beats the best trial on validation data, so that trial stands alone.")
    return found
