"""Running a Tuner inside a run folder, quietly."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import ray
from ray import tune
from ray.tune.experiment import Trial

from rayx.jobs.cluster import quiet_ray
from rayx.runs import layout
from rayx.searchers import Rounds
from rayx.trainables import Channel, EvaluatorPool, RoundTrainable
from rayx.trainables.resources import Allocation

_ENVIRONMENT = {
    # With Tune's handler, an interrupted search would return as if it had finished.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
}

Candidate = tuple[int, dict[str, Any], dict[str, Any], dict[str, np.ndarray]]
"""Its number, config, scores and arrays."""


def pool_for(
    objective: Callable[..., Any], arguments: Mapping[str, Any] | None, allocation: Allocation
) -> EvaluatorPool:
    return EvaluatorPool(
        objective,
        arguments,
        evaluators=allocation.evaluators,
        cpus_per_evaluator=allocation.cpus,
        gpus_per_evaluator=allocation.gpus,
    )


def search_seconds(trials: pd.DataFrame) -> float:
    """From the start of the first candidate to the end of the last."""
    if "eval_started" not in trials:
        return 0
    return float(
        (trials["eval_started"] + trials["eval_seconds"]).max() - trials["eval_started"].min()
    )


def run_tuner(
    trainable: Any,
    run_folder: Path,
    callback: tune.Callback,
    *,
    fail_fast: bool,
    retries: int = 0,
    **tune_config: Any,
) -> None:
    """Run to the searcher's end, with Tune's own folder in `run_folder`."""
    parent = run_folder / layout.TUNE
    attempt = len(list(parent.glob("attempt-*"))) + 1
    with patch.dict(os.environ, _ENVIRONMENT), quiet_ray():
        tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(num_samples=-1, reuse_actors=True, **tune_config),
            run_config=tune.RunConfig(
                name=f"attempt-{attempt}",
                storage_path=str(parent),
                callbacks=[callback],
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                failure_config=tune.FailureConfig(
                    max_failures=retries, fail_fast="raise" if fail_fast else False
                ),
            ),
        ).fit()


class DriverCallback(tune.Callback):
    """A callback that may hold threads and files: Tune's snapshots get an empty one."""

    def __reduce__(self) -> tuple[Any, ...]:
        return tune.Callback, ()

    def __deepcopy__(self, _: Any) -> "DriverCallback":
        return self


class _Recorder(DriverCallback):
    """Passes on each round from a thread of its own, so that writing never delays the next."""

    def __init__(self, channel: Channel, record: Callable[[list[Candidate]], None]) -> None:
        self._channel, self._record = channel, record
        self._thread = ThreadPoolExecutor(1)
        self._last: Future[None] | None = None

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **_: Any
    ) -> None:
        self.flush()
        config = trial.config
        outcomes = ray.get(self._channel.receive(config["round"]))
        pairs = enumerate(zip(config["candidates"], outcomes, strict=True), config["first"])
        candidates = [(number, given, got.scores, got.arrays) for number, (given, got) in pairs]
        self._last = self._thread.submit(self._record, candidates)

    def flush(self) -> None:
        """Wait for the last round to be written, and raise what that raised."""
        last, self._last = self._last, None
        if last:
            last.result()

    def close(self) -> None:
        self._thread.shutdown()
        self._channel.close()


def run_rounds(
    rounds: Rounds,
    pool: EvaluatorPool,
    channel: Channel,
    run_folder: Path,
    record: Callable[[list[Candidate]], None],
) -> None:
    """Search on `pool`, and give `record` each round in order."""
    recorder = _Recorder(channel, record)
    try:
        run_tuner(
            RoundTrainable.on(pool, channel),
            run_folder,
            recorder,
            fail_fast=True,
            search_alg=rounds,
            trial_dirname_creator=lambda trial: f"round-{trial.config['round']:06d}",
        )
        recorder.flush()
    finally:
        recorder.close()
