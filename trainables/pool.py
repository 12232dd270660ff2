"""Warm evaluators that take candidates as they come free."""

from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import ray
from ray.exceptions import OutOfMemoryError, RayActorError, RayTaskError

from rayx.errors import InputError, describe
from rayx.settings import PoolSettings
from rayx.trainables.evaluator import Cold, EvaluatorActor, Outcome
from rayx.trainables.resources import allocate, cluster_machines
from rayx.trainables.shipping import Shipment

# A candidate under which this many evaluators died is taken to be the cause.
_DEATHS_TO_FAIL = 3


class EvaluatorPool:
    """Actors that each hold an objective, on CPUs or a fraction of a GPU. Ray must be running.

    >>> with EvaluatorPool(lambda config: {"loss": config["x"] ** 2}, evaluators=2) as pool:
    ...     [outcome.scores["loss"] for outcome in pool.map([{"x": 2}, {"x": 3}])]
    [4, 9]

    Args:
        objective: `objective(config, **arguments)`; or a class, which each evaluator builds once
            as `objective(**arguments)`, with `device` if it takes one, and then calls with each
            config. The result is a number, or a dict of numbers, text and arrays.
        arguments: What the objective needs. NumPy arrays in it are stored once on each node and
            are read-only.
        useful: The most evaluators that would get work, if `evaluators` is not given.
        resources: `evaluators`, `cpus_per_evaluator` and `gpus_per_evaluator`. They default to
            filling the cluster.
    """

    def __init__(
        self,
        objective: Callable[..., Any],
        arguments: Mapping[str, Any] | None = None,
        *,
        useful: int = 10**6,
        **resources: Any,
    ) -> None:
        self.allocation = allocate(PoolSettings.parse(**resources), cluster_machines(), useful)
        self._recipe = Shipment((objective, dict(arguments or {})))
        actor = ray.remote(EvaluatorActor).options(
            num_cpus=self.allocation.cpus, num_gpus=self.allocation.gpus, max_restarts=-1
        )
        self._actors: list[Any] = [
            actor.remote(self.allocation, number) for number in range(len(self))
        ]
        self._warming = [self._warm(actor) for actor in self._actors]

    def __len__(self) -> int:
        return self.allocation.evaluators

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for actor in self._actors:
            ray.kill(actor)

    def wait(self) -> None:
        """Block until every evaluator has built its objective."""
        try:
            ray.get(self._warming)
        except RayTaskError as error:
            raise InputError(f"An evaluator could not start: {describe(error.cause)}") from error
        except RayActorError as error:
            raise InputError(
                "An evaluator died while it started, most often for lack of memory. "
                "Use fewer --evaluators."
            ) from error
        self._warming = []

    def call(self, method: str, each: Sequence[tuple[Any, ...]] = ((),)) -> list[Any]:
        """Call another method of the objective, once for each tuple of arguments."""
        self.wait()
        calls = [
            self._actors[index % len(self)].call.options(max_task_retries=_DEATHS_TO_FAIL)
            for index in range(len(each))
        ]
        return ray.get(
            [
                call.remote(self._recipe, method, *args)
                for call, args in zip(calls, each, strict=True)
            ]
        )

    def map(self, configs: Sequence[Mapping[str, Any]]) -> list[Outcome]:
        """Each config's outcome, in order."""
        return ray.get(self.evaluate(configs))

    def evaluate(self, configs: Sequence[Mapping[str, Any]]) -> list[Any]:
        """The ObjectRefs of the outcomes, once all have reached this node.

        The work of an evaluator that dies is done again.
        """
        self.wait()
        todo = deque(range(len(configs)))
        running: dict[Any, tuple[Any, int | None]] = {}
        outcomes: dict[int, Any] = {}
        deaths: Counter[int] = Counter()

        def feed(actor: Any) -> None:
            if todo:
                index = todo.popleft()
                running[actor.evaluate.remote(configs[index])] = (actor, index)

        for actor in self._actors:
            feed(actor)
        while running:
            (done,), _ = ray.wait(list(running), num_returns=1)
            actor, index = running.pop(done)
            if index is None:  # It has been restarted.
                ray.get(done)
                feed(actor)
                continue
            try:
                ray.get(done)
            except (RayActorError, OutOfMemoryError, Cold):
                running[self._warm(actor, retries=-1)] = (actor, None)
                deaths[index] += 1
                if deaths[index] < _DEATHS_TO_FAIL:
                    todo.append(index)
                    continue
                done = ray.put(Outcome({"failure": f"it crashed {deaths[index]} evaluators"}))
            else:
                feed(actor)
            outcomes[index] = done
        return [outcomes[index] for index in range(len(configs))]

    def _warm(self, actor: Any, retries: int = _DEATHS_TO_FAIL) -> Any:
        return actor.warm.options(max_task_retries=retries).remote(self._recipe)
