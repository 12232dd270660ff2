"""MLflow's folders and SQLite files, through its own client. Artifacts are never opened."""

import logging
import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from rayx.core.errors import blaming
from rayx.core.location import Location
from rayx.trials.log import TrialLog
from rayx.trials.trainings import BestOf, Training, copied_database, library, log_of_trainings

_META = "meta.yaml"
_UNREAD = ("artifacts", "traces", "models", "datasets", "inputs", "outputs")
_STATUS = {"FINISHED": "finished", "FAILED": "failed", "KILLED": "failed"}
_ENVIRONMENT = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ALLOW_FILE_STORE": "true"}


def is_mlflow_folder(folder: Location) -> bool:
    """Whether it is a store such as mlruns, or that of one experiment in it."""
    inner = (folder / name for name in folder.entries()[0] if name.isdecimal())
    return any(
        (own / _META).is_file() and b"artifact_location:" in (own / _META).read()
        for own in (folder, *inner)
    )


def read_mlflow(store: Location, name: str, best_of: BestOf) -> TrialLog:
    folder = tempfile.TemporaryDirectory(prefix="rayx-")
    with _reading(name) as mlflow:
        client = mlflow.MlflowClient(_copied(store, folder.name))
        names = {own.experiment_id: own.name for own in _all(client.search_experiments)}
        runs = list(_all(partial(client.search_runs, list(names), order_by=["start_time"])))

    def reports(run: Any, kept: object = folder) -> list[dict[str, Any]]:
        """A metric that was logged again and again without a step counts its own."""
        by_step: dict[tuple[int, int], dict[str, Any]] = defaultdict(dict)
        with _reading(name):
            for key in run.data.metrics:
                history, seen = client.get_metric_history(run.info.run_id, key), Counter[int]()
                for own in sorted(history, key=lambda own: (own.step, own.timestamp)):
                    by_step[own.step, seen[own.step]][key] = own.value
                    seen[own.step] += 1
        ordered = enumerate(sorted(by_step), 1)
        return [{"training_iteration": count} | by_step[step] for count, step in ordered]

    are_named = len({run.info.run_name for run in runs} - {None, ""}) == len(runs)
    parents = {run.data.tags.get("mlflow.parentRunId") for run in runs}
    trainings = [
        Training(
            run.info.run_name if are_named else run.info.run_id,
            _STATUS.get(run.info.status, "running"),
            {key: _unquoted(value) for key, value in run.data.params.items()},
            run.data.metrics and run.data.metrics | {"started": run.info.start_time / 1000},
            partial(reports, run),
            names[run.info.experiment_id],
        )
        for run in runs
        if run.info.run_id not in parents
    ]
    log = log_of_trainings(name, trainings, best_of)
    log.skipped += {"runs that are the parents of others": len(runs) - len(trainings)}
    return log


@contextmanager
def _reading(name: str) -> Iterator[Any]:
    with patch.dict(os.environ, _ENVIRONMENT), blaming(f"MLflow cannot read {name}"):
        mlflow, logger = library("mlflow", name), logging.getLogger("mlflow")
        with patch.object(logger, "handlers", [logging.NullHandler()]):
            yield mlflow


def _copied(store: Location, folder: str) -> str:
    """The URI of a copy in `folder`. MLflow writes into any store that it opens."""
    if store.is_file():
        return copied_database(store, folder)
    is_one = (store / _META).is_file()
    _copy(store, Location(folder) / "mlruns" / (store.name if is_one else ""))
    return f"file://{folder}/mlruns"


def _copy(source: Location, target: Location, *, of_values: bool = False) -> None:
    folders, files = source.entries()
    for name in files:
        (target / name).write((source / name).read())
    for name in (own for own in folders if of_values or own not in _UNREAD):
        _copy(source / name, target / name, of_values=of_values or name in ("metrics", "params"))
    if _META in files and b"artifact_uri:" in (source / _META).read():
        for name in ("artifacts", "metrics", "params"):  # MLflow passes over a run without one.
            Path(target.path, name).mkdir(exist_ok=True)


def _all(search: Any) -> Iterator[Any]:
    page = search()
    yield from page
    while page.token:
        yield from (page := search(page_token=page.token))


def _unquoted(value: str) -> str | None:
    """MLflow stores every parameter as text."""
    return None if value == "None" else value
