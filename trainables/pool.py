"""Warm evaluators that take candidates as they come free."""

import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError

from rayx.core.errors import InputError, plural
from rayx.core.feedback import Waiting
from rayx.settings import PoolSettings
from rayx.trainables.channel import this_node
from rayx.trainables.dispatcher import Broken, Dispatcher, free_places
from rayx.trainables.resources import Allocation
from rayx.trainables.shipping import Shipment
from rayx.trainables.warm import Outcome
from rayx.trainables.workers import allocate_on_cluster, once_there_is_room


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
        alike: Candidates take about the same time, and give the same result when run again. A late
            one then gets a second copy on an idle evaluator, and `timeout` has a default.
        together: Give the objective's method `many` this many configs at a time.
        allocation: In place of `useful` and `resources`, if those have been worked out.
        resources: `evaluators`, `cpus_per_evaluator` and `gpus_per_evaluator`, which default to
            filling the cluster, also as it grows; `timeout`, in seconds for a candidate; and
            `wait`, in seconds for a place.
    """

    def __init__(
        self,
        objective: Callable[..., Any],
        arguments: Mapping[str, Any] | None = None,
        *,
        useful: int = 10**6,
        alike: bool = False,
        together: int = 1,
        allocation: Allocation | None = None,
        **resources: Any,
    ) -> None:
        settings = PoolSettings.parse(**resources)
        self.allocation = allocation or once_there_is_room(
            settings, allocate_on_cluster(settings, useful)
        )
        self._waiting, self._asked = Waiting(), time.monotonic()
        self._together = together
        self._recipe = Shipment((objective, dict(arguments or {})))
        here: Any = ray.remote(Dispatcher).options(num_cpus=0, scheduling_strategy=this_node())
        self._name = f"rayx-{secrets.token_hex(8)}"
        self._dispatcher: Any = here.remote(
            self._name, self._recipe, self.allocation, settings.timeout, alike
        )
        self._dispatcher.start.remote()

    def __len__(self) -> int:
        return self.allocation.evaluators

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        try:
            ray.get(self._dispatcher.stop.remote(), timeout=5)
        except RayError:
            free_places(self._name)
        ray.kill(self._dispatcher)

    def wait(self, count: int | None = None) -> None:
        """Block until `count` evaluators, by default all that fit, have built their objective."""
        wanted = len(self) if count is None else count
        self._await(
            self._dispatcher.wait.remote(wanted), f"{plural(wanted, 'evaluator')} to be ready"
        )

    def watch(self, otherwise: str | None = None) -> None:
        """Say what the pool is waiting for, and raise if it has given up. Call it often."""
        if time.monotonic() - self._asked >= 1:
            self._asked = time.monotonic()
            self._waiting.on(_get(self._dispatcher.awaited.remote()) or otherwise)

    def _await(self, ref: Any, what: str | None = None) -> Any:
        while not ray.wait([ref], timeout=1, fetch_local=False)[0]:
            self.watch(what)
        return _get(ref)

    def call(self, method: str, each: Sequence[tuple[Any, ...]] = ((),)) -> list[Any]:
        """Call another method of the objective, once for each tuple of arguments."""
        self.wait(1)
        return self._await(self._dispatcher.call.remote(method, each))

    def map(self, configs: Sequence[Mapping[str, Any]]) -> list[Outcome]:
        """Each config's outcome, in order. Work that an evaluator loses is done again."""
        return self.result(self.submit(configs))

    def submit(self, configs: Sequence[Mapping[str, Any]]) -> Any:
        """Start `map`, and return the ObjectRef of its result."""
        return self._dispatcher.evaluate.remote(list(configs), self._together)

    def result(self, submitted: Any) -> list[Outcome]:
        return self._await(submitted)

    def evaluate(self, configs: Sequence[Mapping[str, Any]]) -> list[Any]:
        """The ObjectRefs of the outcomes, once all have reached this node."""
        return [ray.put(outcome) for outcome in self.map(configs)]

    def usage(self) -> dict[str, Any]:
        """The most `evaluators` that ran at once, and their `utilisation`: the share of their time,
        from the first candidate to the last, that went into results.
        """
        return ray.get(self._dispatcher.usage.remote())


def _get(ref: Any) -> Any:
    try:
        return ray.get(ref)
    except RayTaskError as error:
        if isinstance(error.cause, Broken):
            raise InputError(str(error.cause)) from None
        raise
    except RayActorError as error:
        raise InputError(
            "The pool's dispatcher died, most often for lack of memory on this node. "
            "`rayx resume` continues a search."
        ) from error
