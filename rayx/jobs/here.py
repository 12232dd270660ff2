"""Doing a small search in this process, as one evaluator would, where starting Ray takes longer."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rayx.cluster.evaluations import Evaluation
from rayx.core.location import Location
from rayx.jobs.forecast import as_evaluator
from rayx.models.inference import default_device
from rayx.settings import PoolSettings
from rayx.trainables.resources import Allocation
from rayx.trainables.warm import WarmObjective

if TYPE_CHECKING:
    from rayx.searchers import Rounds

_START_SECONDS = 10
"""About what Ray and its workers take to start and to stop."""
MOST_SECONDS = 40
"""Longer work goes to the pool even if that is no faster, since there it survives a crash."""
LEAST_STEP_SECONDS = 5e-4
"""No step of training is quicker."""
Receiver = Callable[[list[Evaluation]], None]


def asks_for_pool(settings: PoolSettings) -> bool:
    """Whether the user named a cluster, or anything that only evaluators can do."""
    named = settings.address or settings.evaluators or settings.gpus_per_evaluator
    lacks_device = settings.device not in (None, "cpu") and default_device().type == "cpu"
    return bool(named or settings.timeout or lacks_device or os.environ.get("RAY_ADDRESS"))


def is_quicker_here(seconds: float, allocation: Allocation) -> bool:
    """For work that would take one evaluator so many `seconds`."""
    return seconds < min(MOST_SECONDS, _START_SECONDS + seconds / allocation.evaluators)


class RoundsHere:
    """Stands in for a `RoundRunner` and for its pool."""

    def __init__(self, objective: WarmObjective, allocation: Allocation, together: int) -> None:
        self._objective, self._together = objective, together
        self.pool, self.allocation = self, Allocation(0, allocation.cpus, allocation.gpus)

    def call(self, method: str, each: Sequence[tuple[Any, ...]] = ((),)) -> list[Any]:
        return [self._objective.call(method, *arguments) for arguments in each]

    def usage(self) -> dict[str, Any]:
        return {"evaluators": 0, "utilisation": None}

    def run(self, rounds: "Rounds", _: Location, record: Receiver, arrived: Receiver) -> None:
        while isinstance(drawn := rounds.suggest("here"), dict):
            configs, step = drawn["candidates"], self._together
            parts = (configs[at : at + step] for at in range(0, len(configs), step))
            outcomes = [own for part in parts for own in self._objective.evaluate(part)]
            pairs = enumerate(zip(configs, outcomes, strict=True), drawn["first"])
            done = [Evaluation(n, config, own.scores, own.arrays) for n, (config, own) in pairs]
            arrived(done)
            rounds.on_trial_complete("here", {"scores": [own.scores for own in done]})
            record(done)


@contextmanager
def rounds_here(
    objective: Callable[..., Any],
    arguments: Mapping[str, Any],
    allocation: Allocation,
    together: int,
) -> Iterator[RoundsHere]:
    """`objective` is a class that takes the `arguments`, or an instance that has had them."""
    arguments = arguments if isinstance(objective, type) else {}
    with as_evaluator(allocation) as device:
        yield RoundsHere(WarmObjective(objective, arguments, device), allocation, together)
