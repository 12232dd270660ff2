"""Where a list of work is done: in this process, or on the pool through Tune."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from rayx.core.location import Location
from rayx.jobs.objective import Objective
from rayx.models.inference import default_device
from rayx.settings.pool import PoolSettings

Solved = tuple[int, dict[str, Any], dict[str, Any], dict[str, np.ndarray]]
"""A batch's number, config, scores and arrays."""
Configs = Sequence[dict[str, Any]]

_MOST_BATCHES_HERE = 4
_BATCHES_IN_A_ROUND = 4


class Listed(Protocol):
    """A problem whose configs are all known beforehand."""

    metric: ClassVar[str]
    """The score to show in Tune's folder."""

    @property
    def objective(self) -> Callable[..., Objective[Any]]: ...

    @property
    def settings(self) -> PoolSettings: ...


class Workers(NamedTuple):
    start: dict[str, Any]
    """What `Objective.reference` returns."""
    pool: dict[str, Any]
    solve: Callable[[Location, Callable[[list[Solved]], None]], dict[str, Any]]
    """Passes on the solved batches in order, and returns how busy the evaluators were."""


def needs_pool(problem: Listed, configs: Configs) -> bool:
    """A few batches are solved in less time than Ray takes to start."""
    settings = problem.settings
    asked = settings.address or settings.evaluators or settings.gpus_per_evaluator
    asked = asked or (settings.device not in (None, "cpu") and default_device().type == "cpu")
    return bool(
        configs and (asked or os.environ.get("RAY_ADDRESS") or len(configs) > _MOST_BATCHES_HERE)
    )


def started(problem: Listed, configs: Configs) -> AbstractContextManager[Workers]:
    return (_on_the_pool if needs_pool(problem, configs) else _in_this_process)(problem, configs)


def objective_here(problem: Listed) -> Objective[Any]:
    device = "cpu" if problem.settings.gpus_per_evaluator == 0 else str(default_device())
    return problem.objective(problem, device)


@contextmanager
def _in_this_process(problem: Listed, configs: Configs) -> Iterator[Workers]:
    objective = objective_here(problem)

    def solve(_: Location, record: Callable[[list[Solved]], None]) -> dict[str, Any]:
        for number, config in enumerate(configs):
            began, result = time.time(), objective(config)
            timing = {"eval_started": began, "eval_seconds": time.time() - began}
            arrays = {name: own for name, own in result.items() if np.ndim(own)}
            record([(number, config, timing, arrays)])
        return {"evaluators": 0, "utilisation": None}

    yield Workers(objective.reference(), {"evaluators": 0}, solve)


@contextmanager
def _on_the_pool(problem: Listed, configs: Configs) -> Iterator[Workers]:
    # Importing Ray takes longer than one case does.
    from rayx.cluster.rounds import run_rounds
    from rayx.cluster.session import allocated, workers_for
    from rayx.searchers import Rounds
    from rayx.searchers.listed import ListSearcher
    from rayx.trainables import Channel, EvaluatorPool

    settings = problem.settings
    with (
        allocated(settings, len(configs)) as allocation,
        workers_for(settings, allocation) as allocation,
        EvaluatorPool(
            problem.objective, {"problem": problem}, allocation=allocation, timeout=settings.timeout
        ) as pool,
    ):
        channel = Channel()

        def solve(root: Location, record: Callable[[list[Solved]], None]) -> dict[str, Any]:
            listed = ListSearcher(configs, metric=problem.metric, mode="max")
            rounds = Rounds(listed, size=_BATCHES_IN_A_ROUND * allocation.at_once)
            run_rounds(rounds, pool, channel, root, record)
            return pool.usage()

        yield Workers(pool.call("reference")[0], asdict(allocation), solve)
