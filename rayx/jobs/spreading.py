"""Running a large model's fixed layers on the evaluators, and not in the driver."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any

import numpy as np
import torch

from rayx.core.errors import InputError
from rayx.data import Inputs
from rayx.data.split import map_inputs
from rayx.jobs.attempt import Attempt
from rayx.jobs.here import asks_for_pool
from rayx.models.passes import Pass, spreader
from rayx.settings import PoolSettings

_BATCHES_EACH = 4
"""In a wave. Two waves are under way, so that no evaluator waits for the end of one."""


@contextmanager
def spread_passes(settings: PoolSettings, attempt: Attempt, *, check: bool) -> Iterator[None]:
    """If the user asked for a pool, the passes in this block run on one. It starts with the first,
    and makes room at the end of the block. Ray then stays up for the rest of the `attempt`.
    """
    with ExitStack() as block:
        if asks_for_pool(settings) and not check:
            on_the_pool = _OnThePool(settings, attempt, block.enter_context(ExitStack()))
            block.callback(spreader.reset, spreader.set(on_the_pool))
        yield


class Passing:
    """An evaluator's objective."""

    def __init__(self, work: Pass, device: str) -> None:
        self._work = work.on(device if torch.cuda.is_available() else "cpu")

    def __call__(self, config: Mapping[str, Any]) -> dict[str, np.ndarray]:
        return {"features": self._work(config["batch"])}


class _OnThePool:
    def __init__(self, settings: PoolSettings, attempt: Attempt, pools: ExitStack) -> None:
        self._settings, self._attempt, self._pools = settings, attempt, pools
        self._work: Pass | None = None

    def __call__(self, work: Pass, batches: Iterable[Inputs], count: int) -> Iterator[np.ndarray]:
        if work is not self._work:
            self._start(work, count)
        configs = ({"batch": map_inputs(np.asarray, batch)} for batch in batches)
        waves: deque[Any] = deque()
        while (wave := list(islice(configs, _BATCHES_EACH * len(self._pool)))) or waves:
            waves += [self._pool.submit(wave)] if wave else []
            for outcome in self._pool.result(waves.popleft()) if len(waves) > 1 or not wave else ():
                if failure := outcome.scores.get("failure"):
                    raise InputError(f"The model failed on an evaluator. {failure}")
                yield outcome.arrays["features"]

    def _start(self, work: Pass, count: int) -> None:
        import ray

        from rayx.cluster.session import allocated, ray_session, workers_for
        from rayx.trainables import EvaluatorPool

        self._pools.close()
        if not ray.is_initialized():
            self._attempt.hold(ray_session(self._settings))
        allocation = self._pools.enter_context(allocated(self._settings, max(1, count // 2)))
        allocation = self._pools.enter_context(workers_for(self._settings, allocation))
        pool = EvaluatorPool(Passing, {"work": work.on("cpu")}, allocation=allocation)
        self._pool, self._work = self._pools.enter_context(pool), work
