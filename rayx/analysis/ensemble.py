"""How best to combine an ensemble: chosen on validation data, judged on test data."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from rayx.analysis.labelled import Labelled
from rayx.analysis.means import log_power_mean, member_weights
from rayx.analysis.selection import select
from rayx.analysis.tasks import task_named
from rayx.core.errors import InputError
from rayx.core.feedback import collect_notices, notice
from rayx.core.summary import Summary
from rayx.core.task import Tally, Task

R_GRID = (-math.inf, -8, -4, -2, -1, -0.5, 0, 0.25, 0.5, 0.75, 1, 1.5, 2, 4, 8, math.inf)
_ROUNDING = 1e-5


class _Pass(NamedTuple):
    """What one reading of a split yields."""

    means: Tally
    members: Tally
    guaranteed: np.ndarray
    """For each mean, on how many targets it is as good as the average member, and of how many."""


def analyze_ensemble(
    val: tuple[Any, Any] | None = None,
    test: tuple[Any, Any] | None = None,
    *,
    weights: Any = None,
    r: float | None = None,
    size: int = 10,
    threshold: float | None = None,
    names: Sequence[Any] | None = None,
    task: Task | str = "classification",
) -> Summary:
    """The NLL curve over r, the best r, and a greedy selection, beside the members themselves.

    >>> found = analyze_ensemble((val_log_probs, val_labels), (test_log_probs, test_labels))
    >>> found.r, found.test["ensemble"]["nll"], found.test["best_member"]["nll"]

    Args:
        val, test: (log_probs, labels), with log_probs (members, samples, classes). Given only one,
            choices are made on a random half of it and judged on the other. Memory does not grow
            with the size of a memory-mapped array.
        weights: One for each member. Default: equal.
        r: Use this r, and do not choose one.
        size: The most members in the greedy selection.
        threshold: For two classes, the probability above which class 1 is predicted.
        names: What to call the members. Default: their positions.
        task: For another task, `log_probs` are the outputs that its runs store.
    """
    with collect_notices() as notices:
        task = task_named(task)(threshold=threshold) if isinstance(task, str) else task
        choosing, judging = _two_splits(val, test, task)
        weights = member_weights(weights, choosing.members)
        on_val = _read(choosing, R_GRID, weights)
        best = _best_r(choosing, on_val, weights) if r is None else float(r)
        if not 0 <= best <= 1:
            notice(
                f"r = {best:g} lies outside [0, 1], so the ensemble can be worse than its average "
                "member on some samples."
            )
    chosen = select(choosing, size, barred=np.flatnonzero(weights == 0).tolist())
    names = list(range(choosing.members)) if names is None else list(names)
    if len(names) != choosing.members:
        raise InputError(f"There are {len(names)} names for {choosing.members} members.")
    on_test = _read(judging, (*R_GRID, best), weights, chosen)
    means, members = on_test.means.measures(), on_test.members.measures()
    guaranteed = np.divide(*on_test.guaranteed)
    leader = chosen[0]
    rows = {"ensemble": len(R_GRID), "mixture": R_GRID.index(1), "selection": -1}
    counted = weights > 0
    return Summary(
        members=choosing.members,
        r=best,
        guarantee=float(guaranteed[len(R_GRID)]),
        best_member=names[leader],
        selection=[names[index] for index in chosen],
        test={
            **{name: _row(means, row) for name, row in rows.items()},
            "mean_member": {k: float(v[counted] @ weights[counted]) for k, v in members.items()},
            "best_member": _row(members, leader),
        },
        curve={
            "r": list(R_GRID),
            "val_nll": on_val.means.measures()["nll"].tolist(),
            **{f"test_{name}": values[: len(R_GRID)].tolist() for name, values in means.items()},
            "guarantee": guaranteed[: len(R_GRID)].tolist(),
        },
        reliability={
            "ensemble": on_test.means.reliability(rows["ensemble"]),
            "best_member": on_test.members.reliability(leader),
        },
        notices=notices,
    )


def _two_splits(val: Any, test: Any, task: Task) -> tuple[Labelled, Labelled]:
    given = [Labelled.checked(pair[0], pair[1], task) for pair in (val, test) if pair is not None]
    if not given or (len(given) == 1 and len(given[0].labels) < 2):
        raise InputError("Give val=(log_probs, labels), test=(log_probs, labels), or both.")
    if len(given) == 1:
        notice("There is only one split, so choices are made on half of it and judged on the rest.")
        return given[0].halves()
    if len({(split.members, *split.outputs.shape[2:]) for split in given}) > 1:
        shapes = " and ".join(str(split.outputs.shape) for split in given)
        raise InputError(f"val and test must have the same members and classes, not {shapes}.")
    return given[0], given[1]


def _read(
    data: Labelled, orders: Sequence[float], weights: np.ndarray, chosen: Sequence[int] = ()
) -> _Pass:
    """Tally the mean of each order, then the mixture of `chosen`, and every member."""
    task = data.task

    def of_block(block: np.ndarray, labels: np.ndarray) -> _Pass:
        found = [task.combined(block, orders, weights, labels)]
        if chosen:
            found += [
                task.combined(block[list(chosen)], [1], member_weights(None, len(chosen)), labels)
            ]
        means, likelihood = map(np.concatenate, zip(*found, strict=True))
        own = task.log_likelihood(block, labels)
        average = log_power_mean(own, 0, weights)
        holds = (likelihood >= average - _ROUNDING * (1 + np.abs(average))).reshape(len(means), -1)
        counts = np.stack([holds.sum(1), np.full(len(means), average.size)])
        return _Pass(task.tally(means, likelihood, labels), task.tally(block, own, labels), counts)

    return reduce(lambda total, more: _Pass(*map(add, total, more)), data.map(of_block))


def _best_r(data: Labelled, coarse: _Pass, weights: np.ndarray) -> float:
    """The r of least NLL, on the grid and then between the grid's best and its neighbours."""
    losses = dict(zip(R_GRID, coarse.means.measures()["nll"], strict=True))

    def least() -> float:
        # Of values that only rounding separates, the one nearest the plain mixture is taken.
        limit = min(losses.values()) + 1e-6 * abs(min(losses.values()))
        return min(
            (r for r, loss in losses.items() if loss <= limit), key=lambda r: abs(r - 1), default=1
        )

    at = R_GRID.index(least())
    if 1 < at < len(R_GRID) - 2:
        finer = sorted(
            set(np.linspace(R_GRID[at - 1], R_GRID[at + 1], 11).round(2).tolist()) - set(R_GRID)
        )
        losses |= zip(finer, _read(data, finer, weights).means.measures()["nll"], strict=True)
    return float(least())


def _row(measures: dict[str, np.ndarray], index: int) -> dict[str, float]:
    return {name: float(values[index]) for name, values in measures.items()}
