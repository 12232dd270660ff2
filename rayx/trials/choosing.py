"""Which trials of a search may be members of its ensemble, and which are."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rayx.analysis.ensemble import analyze_ensemble
from rayx.analysis.labelled import Labelled
from rayx.core.errors import InputError
from rayx.core.feedback import notice
from rayx.core.summary import Summary
from rayx.runs.record import OF_TRIALS
from rayx.trials.joined import member_name
from rayx.trials.log import Predictions, TrialLog

Goal = tuple[str, str] | None
"""A metric and its mode."""


def are_trials(logs: Sequence[TrialLog]) -> bool:
    """As opposed to models that are all meant as members, such as a Rashomon set."""
    return all(log.record is None or log.record.kind in OF_TRIALS for log in logs)


def cut_short(log: TrialLog) -> np.ndarray:
    """Which trials still run, or were stopped by a scheduler. Tune marks as done the report at
    which it stops a trial; a function that returns has no such report.
    """
    table = log.table
    short = table["status"].isin(["pruned", "running"]).to_numpy()
    if log.lengths is None or "done" not in table or log.sets_its_length:
        return short
    return short | (table["done"].eq(True) & (log.lengths < log.lengths.max())).to_numpy()


def finished_trials(logs: Sequence[TrialLog], among: Sequence[Any]) -> list[Any]:
    """All of them, if too few finished to make an ensemble."""
    stopped = {
        member_name(log, logs, trial)
        for log in logs
        for trial in log.table["trial"][cut_short(log)]
    }
    finished = [trial for trial in among if trial not in stopped]
    if len(finished) < min(2, len(among)):
        notice("Fewer than two trials ran to their end, so stopped trials may be members too.")
        return list(among)
    if len(finished) < len(among):
        notice(f"{len(among) - len(finished)} stopped trial(s) are left out of the ensemble.")
    return finished


def best_first(logs: Sequence[TrialLog], among: Sequence[Any], goal: tuple[str, str]) -> list[Any]:
    """Without those that have no value."""
    costs = {
        member_name(log, logs, trial): value if goal[1] == "min" else -value
        for log in logs
        for trial, value in zip(
            log.table["trial"], log.numbers(log.column(goal[0], "metric")), strict=True
        )
    }
    return sorted((trial for trial in among if np.isfinite(costs[trial])), key=costs.__getitem__)


def shortlist(
    logs: Sequence[TrialLog], logged: dict[str, Predictions], top: int | None, goal: Goal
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
    return {split: replace(own, stack=own.stack.of(trials)) for split, own in logged.items()}


def selected_ensemble(logged: dict[str, Predictions]) -> Summary:
    """Its `selection` are the members."""
    first = next(iter(logged.values()))
    splits: Any = {split: (own.stack, own.outcomes) for split, own in logged.items()}
    found = analyze_ensemble(**splits, task=first.task, names=first.stack.ids, selected=True)
    if len(found.selection) == 1 < found.members:
        notice("No ensemble beats the best trial on validation data, so that trial stands alone.")
    return found
