"""Running a Tuner inside a run folder, quietly."""

import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from pyarrow import fs
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from rayx.jobs.cluster import quiet_ray
from rayx.jobs.supervision import DriverCallback, Supervisor
from rayx.runs import layout
from rayx.runs.location import Location
from rayx.searchers import Rounds
from rayx.searchers.state import JsonSearcher
from rayx.trainables import Channel, EvaluatorPool, RoundTrainable

_ENVIRONMENT = {
    # With Tune's handler, an interrupted search would return as if it had finished.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "2",
}

Candidate = tuple[int, dict[str, Any], dict[str, Any], dict[str, np.ndarray]]
"""Its number, config, scores and arrays."""
Receiver = Callable[[list[Candidate]], None]


def search_seconds(trials: pd.DataFrame) -> float:
    """From the start of the first candidate to the end of the last, summed over the attempts."""
    if "eval_started" not in trials:
        return 0
    attempt = trials.get("attempt", trials["trial"] * 0).fillna(1)
    starts, ends = trials["eval_started"], trials["eval_started"] + trials["eval_seconds"]
    return float((ends.groupby(attempt).max() - starts.groupby(attempt).min()).sum())


def usage_of(trials: pd.DataFrame) -> dict[str, Any]:
    """For searches with a trial a candidate: the most that ran at once, and how full those were."""
    timed = trials.dropna(subset="eval_seconds") if "eval_seconds" in trials else trials[:0]
    if not search_seconds(timed):
        return {"evaluators": 0, "utilisation": None, "search_seconds": 0}
    starts = np.sort(timed["eval_started"])
    ended = np.sort(timed["eval_started"] + timed["eval_seconds"]).searchsorted(starts, "right")
    most, seconds = (
        max(1, int((np.arange(1, len(starts) + 1) - ended).max())),
        search_seconds(timed),
    )
    utilisation = float(timed["eval_seconds"].sum() / (most * seconds))
    return {"evaluators": most, "utilisation": utilisation, "search_seconds": seconds}


def run_tuner(
    trainable: Any,
    run_folder: Path | Location,
    callback: tune.Callback,
    *,
    fail_fast: bool,
    retries: int = 0,
    timeout: float | None = None,
    **tune_config: Any,
) -> None:
    """Run to the searcher's end, with Tune's own folder in `run_folder`."""
    parent = Location.of(run_folder) / layout.TUNE
    name = f"attempt-{len(parent.entries()[0]) + 1}"
    with (
        _local_copy(parent, name) as storage,
        patch.dict(os.environ, _ENVIRONMENT),
        quiet_ray(),
        Supervisor(callback, timeout) as supervisor,
    ):
        tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(num_samples=-1, reuse_actors=True, **tune_config),
            run_config=tune.RunConfig(
                name=name,
                storage_path=storage,
                callbacks=[supervisor],
                stop=supervisor.brake,
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                failure_config=tune.FailureConfig(
                    retries, fail_fast="raise" if fail_fast else False
                ),
            ),
        ).fit()


@contextmanager
def _local_copy(parent: Location, name: str) -> Iterator[str]:
    """Tune writes to this machine, and a remote run gets the folder afterwards. So only the driver
    needs the bucket's credentials.
    """
    if parent.filesystem is None:
        yield parent.path
        return
    with tempfile.TemporaryDirectory(prefix="rayx-") as local:
        try:
            yield local
        finally:
            with suppress(OSError):
                fs.copy_files(
                    f"{local}/{name}",
                    (parent / name).path,
                    destination_filesystem=parent.filesystem,
                )


class _Starter(JsonSearcher):
    """Starts each round on the pool as it is drawn. Tune copies and logs a config many times over,
    which costs a millisecond for each candidate, so it is given only the round's number.
    """

    def __init__(self, rounds: Rounds, pool: EvaluatorPool, channel: Channel) -> None:
        super().__init__(metric=rounds.metric, mode=rounds.mode)
        self._rounds, self._pool, self._channel = rounds, pool, channel
        self._pending: Any = None
        self.finished: list[Candidate] = []

    def suggest(self, trial_id: str) -> Any:
        config = self._rounds.suggest(trial_id)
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
                (n, given, got.scores, got.arrays)
                for n, (given, got) in enumerate(pairs, self._first)
            ]
            self._rounds.on_trial_complete(
                trial_id, {"scores": [each[2] for each in self.finished]}
            )

    def get_state(self) -> dict[str, Any]:
        """A run resumes from its own record."""
        return {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Searcher, ()

    def __deepcopy__(self, _: Any) -> "_Starter":
        return self


class _Recorder(DriverCallback):
    """Passes on each round from a thread of its own, so that writing never delays the next."""

    def __init__(self, starter: _Starter, record: Receiver, arrived: Receiver | None) -> None:
        self._starter, self._record, self._arrived = starter, record, arrived
        self._thread = ThreadPoolExecutor(1)
        self._last: Future[None] | None = None

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self._starter.start()

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **_: Any
    ) -> None:
        self.flush()
        if self._arrived:
            self._arrived(self._starter.finished)
        self._last = self._thread.submit(self._record, self._starter.finished)

    def flush(self) -> None:
        """Wait for the last round to be written, and raise what that raised."""
        last, self._last = self._last, None
        if last:
            last.result()

    def close(self) -> None:
        self._thread.shutdown()


def run_rounds(
    rounds: Rounds,
    pool: EvaluatorPool,
    channel: Channel,
    run_folder: Path | Location,
    record: Receiver,
    arrived: Receiver | None = None,
) -> None:
    """Search on `pool`, and give `record` each round in order. `arrived` gets it first, before the
    searcher is asked for the next.
    """
    starter = _Starter(rounds, pool, channel)
    recorder = _Recorder(starter, record, arrived)
    try:
        run_tuner(
            RoundTrainable.on(pool, channel),
            run_folder,
            recorder,
            fail_fast=True,
            search_alg=starter,
            trial_dirname_creator=lambda trial: f"round-{trial.config['round']:06d}",
        )
        recorder.flush()
    finally:
        recorder.close()
        channel.close()
