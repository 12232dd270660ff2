"""Running a list of configs as Tune trials, and writing each into the run as it ends."""

import json
import shutil
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol

import numpy as np
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.utils.util import unflatten_dict

from rayx.cluster.supervision import TrialCallback, check_early_failures, error_text
from rayx.cluster.tuning import run_tuner
from rayx.core.device import is_device_fault
from rayx.core.errors import InputError
from rayx.core.location import Location
from rayx.core.summary import strict_json
from rayx.jobs.constants import clear_tune_folder, without
from rayx.runs import Record, RunWriter, layout
from rayx.runs.writer import TrialRecord
from rayx.searchers.listed import ListSearcher
from rayx.tables.frames import flatten
from rayx.tables.names import BOOKKEEPING, CONFIG, MUTATIONS, find_column
from rayx.trainables.crashes import CRASHES_TO_FAIL, blame
from rayx.trainables.resources import Allocation
from rayx.trials.logged_predictions import SPLITS, read_logged

_MOST_EARLY_FAILURES = 12
_WORKER_DIED = (
    "The actor died",
    "ActorDiedError",
    "ActorUnavailableError",
    "OutOfMemoryError: Task was killed",
    "RayActorError",
)


class NumberedSearcher(Protocol):
    """A Tune searcher that numbers its trials."""

    kept: tuple[str, ...]
    """Which of Tune's own results go into the rows."""
    reads: list[str]
    """The metrics that it reads from the reports, and of which it needs the exact names."""

    def given(self, trial_id: str) -> tuple[int, dict[str, Any]]:
        """The trial's number, and its config, flat."""

    def extra_columns(self, trial_id: str) -> dict[str, Any]:
        """Further cells of the trial's row."""


class _Listed(ListSearcher):
    kept: tuple[str, ...] = ()

    def __init__(self, configs: dict[int, dict[str, Any]]) -> None:
        super().__init__([unflatten_dict(config) for config in configs.values()])
        self._numbered, self.reads = list(configs.items()), list[str]()

    def given(self, trial_id: str) -> tuple[int, dict[str, Any]]:
        return self._numbered[self.positions[trial_id]]

    def extra_columns(self, trial_id: str) -> dict[str, Any]:
        return {}


class TrialRows(ABC):
    """Numbers the trials of all stages, and runs those that the run does not hold already."""

    def __init__(self, writer: RunWriter, constants: Collection[str]) -> None:
        """`constants` are the flat names of values that only a trial's weights are to keep."""
        self._writer, self._numbered = writer, 0
        self.rows = {row["trial"]: row for row in Record(writer.root).rows}
        columns = {name for row in self.rows.values() for name in row}  # All rows are to be alike.
        self.constants = {name for name in constants if CONFIG + name not in columns}
        self.succeeded = sum("failure" not in row for row in self.rows.values())

    def run(
        self,
        configs: Sequence[dict[str, Any]],
        stage: str,
        metric: str,
        advance: Callable[[int, str], None],
    ) -> list[float]:
        """Each config's last value of `metric`; NaN if it failed. Configs are flat."""
        numbered = dict(enumerate(configs, self._numbered))
        self._numbered += len(configs)
        advance(len(numbered.keys() & self.rows.keys()), "trials")
        # Trials whose worker died stay unwritten, and so come round again.
        while left := {n: config for n, config in numbered.items() if n not in self.rows}:
            self._run(left, stage, metric, advance)
        return [_value(self.rows[number], metric) for number in numbered]

    @abstractmethod
    def _run(
        self,
        left: dict[int, dict[str, Any]],
        stage: str,
        metric: str,
        advance: Callable[[int, str], None],
    ) -> None: ...

    def row(
        self,
        number: int,
        stage: str,
        config: dict[str, Any],
        results: dict[str, Any],
        failure: str | None,
    ) -> dict[str, Any]:
        config, row = dict(config), {"trial": number, "stage": stage}
        row |= {"contender": config.pop("contender")} if "contender" in config else {}
        columns = flatten(strict_json(without(config, self.constants)), CONFIG)
        row |= columns | {name: value for name, value in results.items() if name not in row}
        return row | ({"failure": failure} if failure else {})

    def store(
        self,
        row: dict[str, Any],
        arrays: dict[str, np.ndarray],
        weights: bytes | None,
        head: bytes | None,
    ) -> None:
        self._writer.add_trials([TrialRecord(row, arrays)], weights, head)
        self.rows[row["trial"]] = row
        self.succeeded += "failure" not in row


class Tally:
    """Counts `count` trials as they are stored, and gives up if the first ones all fail."""

    def __init__(self, rows: TrialRows, advance: Callable[[int, str], None], count: int) -> None:
        self._rows, self._advance, self._most = rows, advance, min(_MOST_EARLY_FAILURES, count)
        self._failures: list[str] = []

    def add(self, failure: str | None) -> None:
        self._failures += [failure] if failure else []
        self._advance(1, f"trials, {len(self._failures)} failed" if self._failures else "trials")
        check_early_failures(self._failures, self._rows.succeeded > 0, self._most)


class TrialRunner(TrialRows):
    """Runs them as Tune trials."""

    def __init__(
        self,
        trainable: Any,
        writer: RunWriter,
        allocation: Allocation,
        timeout: float | None,
        constants: Collection[str] = (),
        *,
        keep_weights: bool = False,
    ) -> None:
        super().__init__(writer, constants)
        resources = {"cpu": allocation.place.cpus, "gpu": allocation.gpus}
        self._trainable = tune.with_resources(trainable, resources)
        self._allocation, self._timeout, self._keep_weights = allocation, timeout, keep_weights
        record = Record(writer.root)
        self._labels = {name: record.labels(name) for name in SPLITS if record.has_samples(name)}
        self._shapes: dict[str, tuple[int, ...]] = {}
        self.crashes: defaultdict[int, float] = defaultdict(float)

    def _run(
        self,
        left: dict[int, dict[str, Any]],
        stage: str,
        metric: str,
        advance: Callable[[int, str], None],
    ) -> None:
        self.run_searcher(_Listed(left), stage, metric, advance, len(left))

    def run_searcher(
        self,
        searcher: NumberedSearcher,
        stage: str,
        metric: str,
        advance: Callable[[int, str], None],
        count: int,
        **tune_config: Any,
    ) -> None:
        """Run the `count` trials that `searcher` suggests, in one Tuner."""

        def name(trial: Trial) -> str:
            return layout.trial_folder(searcher.given(trial.trial_id)[0])

        run_tuner(
            self._trainable,
            self._writer.root,
            _Recorder(self, searcher, stage, metric, Tally(self, advance, count)),
            fail_fast=False,
            timeout=self._timeout,
            afterwards=lambda folder: clear_tune_folder(folder, self.constants),
            search_alg=searcher,
            allocation=self._allocation,
            trial_dirname_creator=name,
            trial_name_creator=name,
            **tune_config,
        )

    def write(self, row: dict[str, Any], trial: Trial, config: dict[str, Any]) -> None:
        folder = Location.of(str(trial.path))
        wanted = row["stage"] == "main" and "failure" not in row
        arrays, weights, head = self._predictions(folder) if wanted else {}, None, None
        if self._keep_weights and wanted:
            from rayx.models.trial_models import saved_weights, with_config  # Imports torch.

            weights = with_config(file, config) if (file := saved_weights(folder)) else None
            if (head_file := folder / layout.PREDICTIONS / layout.TRIAL_HEAD).is_file():
                head = head_file.read()
        self.store(row, arrays, weights, head)
        if arrays or row["stage"] != "main":
            shutil.rmtree((folder / layout.PREDICTIONS).path, ignore_errors=True)

    def _predictions(self, folder: Location) -> dict[str, np.ndarray]:
        """What the trial logged, if it is of the run's samples."""
        arrays = read_logged(folder)
        labels = {s: arrays.pop(f"{s}_labels") for s in SPLITS if f"{s}_labels" in arrays}
        for split, given in labels.items():
            if split not in self._labels:
                self._labels[split] = given
                self._writer.add_samples(split, [f"{split}/{n}" for n in range(len(given))], given)
        shaped = all(self._shapes.setdefault(k, v.shape) == v.shape for k, v in arrays.items())
        same = all(np.array_equal(self._labels[split], given) for split, given in labels.items())
        return arrays if shaped and same else {}


class _Recorder(TrialCallback):
    """Gathers each trial's reports, and has the runner write the trial when it ends."""

    def __init__(
        self, runner: TrialRunner, searcher: NumberedSearcher, stage: str, metric: str, tally: Tally
    ) -> None:
        super().__init__()
        self._runner, self._searcher, self._stage, self._metric = runner, searcher, stage, metric
        self._tally = tally
        self._reported: dict[str, dict[str, Any]] = {}
        self._configs: dict[str, Any] = {}
        """As of each trial's latest report. PBT may change one even after that."""
        self._names, self._checked = set[str](), runner.succeeded > 0

    def on_trial_start(self, trial: Trial, **_: Any) -> None:  # type: ignore[override]
        """TensorBoard's files get these, and they must not hold a constant such as a token."""
        flat = flatten(trial.evaluated_params)
        trial.evaluated_params = {k: v for k, v in flat.items() if k not in self._runner.constants}

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **_: Any
    ) -> None:
        own = {key: value for key, value in result.items() if key != "config"}
        reported, seconds = self._reported.setdefault(trial.trial_id, {}), result["time_total_s"]
        kept, self._configs[trial.trial_id] = self._searcher.kept, result.get("config")
        reported |= {k: v for k, v in _scalars(own).items() if k not in BOOKKEEPING or k in kept}
        reported |= {"eval_started": time.time() - seconds, "eval_seconds": seconds}

    def ended(self, trial: Trial, failure: str | None) -> None:
        number, config = self._searcher.given(trial.trial_id)
        results = self._reported.pop(trial.trial_id, {})
        latest = self._configs.pop(trial.trial_id, None) or trial.config
        if failure and _crashed(trial, failure):
            self._runner.crashes[number] += blame(error_text(trial))
            if self._runner.crashes[number] < CRASHES_TO_FAIL:
                return
            cause = f": {failure}" if is_device_fault(failure) else ""
            failure = f"it crashed {CRASHES_TO_FAIL} workers{cause}"
        changes, more = _mutations(config, latest), self._searcher.extra_columns(trial.trial_id)
        more |= {MUTATIONS: json.dumps(changes)} if changes else {}
        row = self._runner.row(number, self._stage, config | changes, results | more, failure)
        self._runner.write(row, trial, latest)
        self._tally.add(failure)
        self._names.update(results)
        if not failure and not self._checked and not self._is_outrun(results):
            self._checked = True
            self._check_names()

    def _is_outrun(self, results: dict[str, Any]) -> bool:
        """Whether a scheduler may have stopped a trial, behind one that still runs."""
        reached = [own.get("training_iteration", 0) for own in self._reported.values()]
        return (
            bool(results.get("done")) and max(reached, default=0) >= results["training_iteration"]
        )

    def _check_names(self) -> None:
        for name in self._searcher.reads or [self._metric]:
            meant = find_column(name, sorted(self._names), "metric", "the trainable's reports")
            if self._searcher.reads and meant != name:
                raise InputError(
                    f"The trainable reports no {name}. Name it {meant}, and give a new --out."
                )


def _mutations(config: dict[str, Any], latest: dict[str, Any]) -> dict[str, Any]:
    """The numbers and words that a scheduler has changed in a flat config."""
    now = _scalars(latest)
    return {k: now[k] for k, own in config.items() if k in now and str(now[k]) != str(own)}


def _crashed(trial: Trial, failure: str) -> bool:
    """Whether the worker or its GPU failed, which need not be the config's fault."""
    died = any(sign in error_text(trial) for sign in _WORKER_DIED)
    return "timed out after" not in failure and (died or is_device_fault(failure))


def _value(row: dict[str, Any], metric: str) -> float:
    try:
        value = row[find_column(metric, list(row), "metric")]
    except InputError:
        return np.nan
    return value if isinstance(value, int | float) and "failure" not in row else np.nan


def _scalars(result: dict[str, Any]) -> dict[str, Any]:
    flat = flatten(result)
    plain = {k: v.item() if hasattr(v, "item") and np.ndim(v) == 0 else v for k, v in flat.items()}
    return {key: value for key, value in plain.items() if isinstance(value, int | float | str)}
