"""Running a Tuner inside a run folder, quietly."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

from pyarrow import fs
from ray import tune
from ray.tune.logger import JsonLoggerCallback

from rayx.cluster import internals
from rayx.cluster.schedulers import Unlimited, pauses_trials
from rayx.cluster.session import quiet_ray
from rayx.cluster.supervision import Supervisor
from rayx.core.location import Location
from rayx.runs import layout
from rayx.trainables.resources import Allocation

_ENVIRONMENT = {
    # With Tune's handler, an interrupted search would return as if it had finished.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "2",
}


def run_tuner(
    trainable: Any,
    run_folder: Location,
    callback: tune.Callback,
    *,
    fail_fast: bool,
    retries: int = 0,
    timeout: float | None = None,
    allocation: Allocation | None = None,
    callbacks: Sequence[tune.Callback] = (),
    loggers: bool = True,
    afterwards: Callable[[Path], None] = lambda _: None,
    **tune_config: Any,
) -> None:
    """Run to the searcher's end, with Tune's own folder in `run_folder`. `allocation` is for
    trials that each need a place. `afterwards` gets that folder, however the Tuner ends.
    `callbacks` are a user's. Without `loggers`, trials get no files for TensorBoard.
    """
    parent, name = run_folder / layout.TUNE, layout.next_attempt(run_folder)
    if pauses_trials(tune_config.get("scheduler")):
        tune_config["search_alg"] = Unlimited(tune_config["search_alg"])
    elif allocation:
        tune_config["max_concurrent_trials"] = allocation.at_once
    environment = _ENVIRONMENT | ({} if loggers else {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1"})
    with (
        _local_copy(parent, name) as storage,
        ExitStack() as at_the_end,
        patch.dict(os.environ, environment),
        quiet_ray(),
        Supervisor(callback, timeout, allocation) as supervisor,
    ):
        at_the_end.callback(afterwards, Path(storage) / name)
        if retries:
            internals.retry_after_idle_worker_died(at_the_end)
        tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(num_samples=-1, reuse_actors=True, **tune_config),
            run_config=tune.RunConfig(
                name=name,
                storage_path=storage,
                callbacks=[supervisor, *callbacks, *([] if loggers else [JsonLoggerCallback()])],
                stop=supervisor.stopper,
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
