"""A search on the pool, with a Tune trial for each round."""

import gc
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from ray.exceptions import RayTaskError
from ray.tune.experiment import Trial

from rayx.cluster.evaluations import Evaluation
from rayx.cluster.session import workers_for
from rayx.cluster.supervision import DriverCallback
from rayx.cluster.tuning import run_tuner
from rayx.core.errors import InputError
from rayx.core.location import Location
from rayx.searchers import Rounds
from rayx.searchers.state import JsonSearcher, Uncopied
from rayx.settings import PoolSettings
from rayx.trainables import Channel, EvaluatorPool, RoundTrainable
from rayx.trainables.resources import Allocation

Receiver = Callable[[list[Evaluation]], None]
_ROUND = "round"
"""The trial id that `Rounds` is given for every round, which is drawn before Tune has an id."""


class _Starter(Uncopied, JsonSearcher):
    """Starts each round on the pool as it is drawn. Tune copies and logs a config many times over,
    which costs a millisecond for each candidate, so it is given only the round's number.
    """

    def __init__(
        self, rounds: Rounds, pool: EvaluatorPool, channel: Channel, arrived: Receiver
    ) -> None:
        super().__init__(metric=rounds.metric, mode=rounds.mode)
        self._rounds, self._pool, self._channel = rounds, pool, channel
        self._arrived = arrived
        self._pending: Any = None
        self._drawn: Any = None
        self.finished: list[Evaluation] = []

    def suggest(self, trial_id: str) -> Any:
        config, self._drawn = self._drawn or self._draw(), None
        return config

    def _draw(self) -> Any:
        config = self._rounds.suggest(_ROUND)
        if isinstance(config, dict):
            self._first, self._configs = config["first"], config.pop("candidates")
            self._round, self._pending = config["round"], None
            if self.finished:  # The first waits until Tune is up, which is no part of the search.
                self.start()
        return config

    def start(self) -> None:
        if self._pending is None:
            self._pending = self._pool.submit(self._configs)
            self._channel.send(self._round, [self._pending])

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if result and not error:
            pairs = zip(self._configs, self._pool.result(self._pending), strict=True)
            self.finished = [
                Evaluation(n, given, got.scores, got.arrays)
                for n, (given, got) in enumerate(pairs, self._first)
            ]
            self._arrived(self.finished)
            self._rounds.on_trial_complete(
                _ROUND, {"scores": [each.scores for each in self.finished]}
            )
            self._drawn = self._draw()  # The pool works while Tune winds the last trial up.

    def get_state(self) -> dict[str, Any]:
        """A run resumes from its own record."""
        return {}


class _Recorder(DriverCallback):
    """Passes on each round from a thread of its own, so that writing never delays the next."""

    def __init__(self, starter: _Starter, pool: EvaluatorPool, record: Receiver) -> None:
        self._starter, self._pool, self._record = starter, pool, record
        self._thread = ThreadPoolExecutor(1)
        self._last: Future[None] | None = None

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self._starter.start()

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **_: Any
    ) -> None:
        self.flush()
        self._last = self._thread.submit(self._record, self._starter.finished)

    def on_step_end(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        self._pool.watch()

    def flush(self) -> None:
        """Wait for the last round to be written, and raise what that raised."""
        last, self._last = self._last, None
        if last:
            last.result()

    def close(self) -> None:
        self._thread.shutdown()


class RoundRunner:
    """Runs one search on a pool. Make it early: its channel starts while the evaluators do."""

    def __init__(self, pool: EvaluatorPool) -> None:
        self.pool, self._channel = pool, Channel()

    def run(
        self, rounds: Rounds, folder: Location, record: Receiver, arrived: Receiver = lambda _: None
    ) -> None:
        """Give `record` each round in order. `arrived` gets it first, before the searcher is told
        of it. Tune's own folder goes into the run's `folder`.
        """
        starter = _Starter(rounds, self.pool, self._channel, arrived)
        recorder = _Recorder(starter, self.pool, record)
        gc.freeze()  # Searching all that was imported for garbage would stall the evaluators.
        try:
            run_tuner(
                RoundTrainable.on(self.pool, self._channel),
                folder,
                recorder,
                fail_fast=True,
                loggers=False,
                search_alg=starter,
                trial_dirname_creator=lambda trial: f"round-{trial.config['round']:06d}",
            )
            recorder.flush()
        except RayTaskError as error:
            if isinstance(error.cause, InputError):  # The round's trial heard of it first.
                raise error.cause from None
            raise
        finally:
            gc.unfreeze()
            recorder.close()
            self._channel.close()


@contextmanager
def round_runner(
    objective: Callable[..., Any],
    arguments: Mapping[str, Any] | None,
    settings: PoolSettings,
    allocation: Allocation,
    **options: Any,
) -> Iterator[RoundRunner]:
    """Start or join Ray, and a pool on it. The arguments are as for `EvaluatorPool`."""
    with (
        workers_for(settings, allocation) as allocation,
        EvaluatorPool(
            objective, arguments, allocation=allocation, timeout=settings.timeout, **options
        ) as pool,
    ):
        yield RoundRunner(pool)
