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
from rayx.analysis.temperature import best_temperature
from rayx.core.errors import InputError
from rayx.core.feedback import collect_notices, notice
from rayx.core.outcomes import Outcomes
from rayx.core.summary import Summary
from rayx.core.task import Tally, Task

R_GRID = (-math.inf, -8, -4, -2, -1, -0.5, 0, 0.25, 0.5, 0.75, 1, 1.5, 2, 4, 8, math.inf)
_ROUNDING = 1e-5
_TO_LEAVE_THE_MIXTURE, _TO_LEAVE_THE_GUARANTEE = 1, 3
"""By how many standard errors another r must be better on validation data."""


class _Pass(NamedTuple):
    """What one pass over a split yields."""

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
    selected: bool = False,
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
        selected: Take the greedy selection as the ensemble, and not all members.
    """
    with collect_notices() as notices:
        task = task_named(task)(threshold=threshold) if isinstance(task, str) else task
        choosing, judging = _two_splits(val, test, task)
        weights = member_weights(weights, choosing.members)
        chosen = select(choosing, size, barred=np.flatnonzero(weights == 0).tolist())
        of_chosen = member_weights(np.isin(range(choosing.members), chosen), choosing.members)
        shares = of_chosen if selected else weights
        on_val = _read(choosing, R_GRID, shares)
        best = _best_r(choosing, on_val, shares) if r is None else float(r)
        if not 0 <= best <= 1:
            notice(
                f"r = {best:g} lies outside [0, 1], so the ensemble can be worse than its average "
                "member on some samples."
            )
    names = list(range(choosing.members)) if names is None else list(names)
    if len(names) != choosing.members:
        raise InputError(f"There are {len(names)} names for {choosing.members} members.")
    on_test = _read(judging, (*R_GRID, best), shares, [weights, of_chosen])
    means, members = on_test.means.measures(), on_test.members.measures()
    guaranteed = np.divide(*on_test.guaranteed)
    leader = chosen[0]
    rows = {"ensemble": len(R_GRID), "mixture": -2, "selection": -1}
    counted = weights > 0
    temperature = best_temperature(task, *choosing.mean(best, shares))
    mean, outcomes = judging.mean(best, shares)
    tempered = task.tempered(mean, temperature)[None]
    tally = task.tally(tempered, task.log_likelihood(tempered, outcomes.labels), outcomes)
    return Summary(
        members=choosing.members,
        selected=selected,
        r=best,
        temperature=temperature,
        guarantee=float(guaranteed[len(R_GRID)]),
        gain_interval=_gain_interval(judging, best, shares, leader),
        best_member=names[leader],
        selection=[names[index] for index in chosen],
        test={
            **{name: _row(means, row) for name, row in rows.items()},
            "tempered": _row(tally.measures(), 0),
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
    data: Labelled,
    orders: Sequence[float],
    weights: np.ndarray,
    mixtures: Sequence[np.ndarray] = (),
) -> _Pass:
    """Tally the mean of each order, then the `mixtures` with other weights, and every member."""
    task = data.task

    def of_block(block: np.ndarray, outcomes: Outcomes) -> _Pass:
        labels = outcomes.labels
        found = [task.combined(block, orders, weights, labels)]
        found += [task.combined(block, [1], other, labels) for other in mixtures]
        means, likelihood = map(np.concatenate, zip(*found, strict=True))
        own = task.log_likelihood(block, labels)
        average = log_power_mean(own, 0, weights)
        holds = likelihood >= average - _ROUNDING * (1 + np.abs(average))
        counts = np.stack([outcomes.total(holds), outcomes.total(np.ones_like(holds))])
        tallies = task.tally(means, likelihood, outcomes), task.tally(block, own, outcomes)
        return _Pass(*tallies, counts)

    return reduce(lambda total, more: _Pass(*map(add, total, more)), data.map(of_block))


def chosen_r(data: Labelled, weights: np.ndarray, *, guaranteed: bool = False) -> float:
    """The order r that suits validation data best. If `guaranteed`, it lies in [0, 1]."""
    orders = [r for r in R_GRID if 0 <= r <= 1] if guaranteed else R_GRID
    return _best_r(data, _read(data, orders, weights), weights, orders)


def _best_r(
    data: Labelled, coarse: _Pass, weights: np.ndarray, grid: Sequence[float] = R_GRID
) -> float:
    """The r of least NLL is often a quirk of a few samples. So the mixture stands unless another r
    is clearly better, and one outside [0, 1] must be very clearly better.
    """
    losses = dict(zip(grid, coarse.means.measures()["nll"], strict=True))
    at = grid.index(_least(losses))
    ends = grid[max(at - 1, 0)], grid[min(at + 1, len(grid) - 1)]
    if np.isfinite(ends).all():
        finer = sorted(set(np.linspace(*ends, 11).round(2).tolist()) - set(grid))
        losses |= zip(finer, _read(data, finer, weights).means.measures()["nll"], strict=True)
    orders = [1, _least({r: loss for r, loss in losses.items() if 0 <= r <= 1}), _least(losses)]
    blocks = data.map(lambda block, own: data.task.combined(block, orders, weights, own.labels)[1])
    likelihood = np.concatenate(list(blocks), 1, dtype=float).clip(-1e4, None)
    each, best = likelihood.reshape(*likelihood.shape[:2], -1).sum(2), 0
    outcomes = data.outcomes
    unbiased = math.sqrt(outcomes.rows / max(1, outcomes.rows - 1))
    for rival, errors in ((1, _TO_LEAVE_THE_MIXTURE), (2, _TO_LEAVE_THE_GUARANTEE)):
        gain = each[rival] - each[best]
        if outcomes.mean(gain) > errors * outcomes.error(gain) * unbiased:
            best = rival
    return float(orders[best])


def _least(losses: dict[float, float]) -> float:
    """The r of least loss. Of those that only rounding separates, the one nearest to 1."""
    limit = min(losses.values()) + 1e-6 * abs(min(losses.values()))
    tied = (r for r, loss in losses.items() if loss <= limit)
    return min(tied, key=lambda r: abs(r - 1), default=1)


def _gain_interval(data: Labelled, r: float, weights: np.ndarray, rival: int) -> list[float]:
    """The 95% interval of how much lower the ensemble's NLL is than one member's."""

    def of_block(block: np.ndarray, outcomes: Outcomes) -> np.ndarray:
        labels = outcomes.labels
        own = data.task.combined(block, [r], weights, labels)[1][0]
        pair = np.stack([own, data.task.log_likelihood(block[rival], labels)]).clip(-1e4, None)
        return np.subtract(*pair).reshape(len(labels), math.prod(own.shape[1:])).mean(1)

    gains = np.concatenate(list(data.map(of_block)), dtype=float)
    mean, error = data.outcomes.mean(gains), data.outcomes.error(gains)
    return [mean + side * 1.96 * error for side in (-1, 1)]


def _row(measures: dict[str, np.ndarray], index: int) -> dict[str, float]:
    return {name: float(values[index]) for name, values in measures.items()}
