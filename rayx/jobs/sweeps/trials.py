"""Running a list of configs as Tune trials, and writing each into the run as it ends."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ray.tune.experiment import Trial
from ray.tune.utils.util import unflatten_dict

from rayx.errors import InputError
from rayx.jobs.tuning import DriverCallback, run_tuner
from rayx.runs import RunWriter, layout
from rayx.runs.location import Location
from rayx.runs.logged_predictions import read_logged
from rayx.runs.names import BOOKKEEPING, CONFIG, find_column
from rayx.runs.tables import flatten
from rayx.runs.tune_trial import cause_of
from rayx.searchers.listed import ListSearcher
from rayx.summary import strict_json

# When this many trials fail before any succeeds, the trainable is taken to be broken.
_HOPELESS = 12


class TrialRunner(DriverCallback):
    def __init__(
        self, trainable: Any, writer: RunWriter, at_once: int, labels: dict[str, np.ndarray]
    ) -> None:
        """`labels` has those of the splits whose samples the run holds already."""
        self._trainable, self._writer, self._at_once, self._labels = (
            trainable,
            writer,
            at_once,
            labels,
        )
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._ended: list[tuple[Trial, bool]] = []
        self._numbered = self._succeeded = self._failed = 0

    def run(
        self,
        configs: Sequence[dict[str, Any]],
        stage: str,
        metric: str,
        advance: Callable[[int, str], None],
    ) -> list[float]:
        """Each config's last value of `metric`; NaN if it failed. Configs are flat."""
        self._configs, self._stage, self._metric, self._advance = configs, stage, metric, advance
        self._values = [np.nan] * len(configs)
        self._reported: dict[str, dict[str, Any]] = {}
        self._searcher = ListSearcher([unflatten_dict(config) for config in configs])
        run_tuner(
            self._trainable,
            self._writer.path,
            self,
            fail_fast=False,
            search_alg=self._searcher,
            max_concurrent_trials=self._at_once,
            trial_dirname_creator=lambda trial: f"trial-{self._number(trial):06d}",
        )
        self._numbered += len(configs)
        return self._values

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **_: Any
    ) -> None:
        own = {key: value for key, value in result.items() if key != "config"}
        self._reported.setdefault(trial.trial_id, {}).update(_scalars(own))

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **_: Any
    ) -> None:
        self._ended.append((trial, False))

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self._ended.append((trial, True))

    def on_step_end(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        """Only by now has Tune stored a trial's error, and only from here do ours get out whole."""
        while self._ended:
            trial, failed = self._ended.pop(0)
            if not failed:
                self._succeeded += 1
                self._write(trial, {})
                continue
            cause = cause_of(Path(trial.error_file).read_text("utf-8") if trial.error_file else "")
            self._failed += 1
            self._write(trial, {"failure": cause})
            if self._failed >= min(_HOPELESS, len(self._configs)) and not self._succeeded:
                raise InputError(
                    f"The first {self._failed} trials all failed, the last with {cause}"
                )

    def _number(self, trial: Trial) -> int:
        return self._numbered + self._searcher.positions[trial.trial_id]

    def _write(self, trial: Trial, failure: dict[str, str]) -> None:
        number, position = self._number(trial), self._searcher.positions[trial.trial_id]
        config = dict(self._configs[position])
        reported = self._reported.pop(trial.trial_id, {})
        results = {key: value for key, value in reported.items() if key not in BOOKKEEPING}
        row = {"trial": number, "stage": self._stage, "contender": config.pop("contender")}
        row |= (
            flatten(strict_json(config), CONFIG)
            | {k: v for k, v in results.items() if k not in row}
            | failure
        )
        folder = Location.of(str(trial.path))
        arrays = self._predictions(number, folder) if self._stage == "main" and not failure else {}
        self._writer.add_shard([row], arrays)
        if arrays or self._stage != "main":
            shutil.rmtree((folder / layout.PREDICTIONS).path, ignore_errors=True)
        self._advance(1, f"trials, {self._failed} failed" if self._failed else "trials")
        if not failure and (self._metric in results or self._succeeded == 1):
            value = results[find_column(self._metric, list(results), "metric")]
            self._values[position] = value if isinstance(value, int | float) else np.nan

    def _predictions(self, number: int, folder: Location) -> dict[str, dict[int, np.ndarray]]:
        """What the trial logged, if it is of the run's samples."""
        arrays = read_logged(folder)
        labels = {
            name.removesuffix("_labels"): arrays.pop(name)
            for name in list(arrays)
            if name.endswith("_labels")
        }
        for split, given in labels.items():
            if split not in self._labels:
                self._labels[split] = given
                self._writer.add_samples(split, [f"{split}/{n}" for n in range(len(given))], given)
        alike = all(
            self._shapes.setdefault(name, values.shape) == values.shape
            for name, values in arrays.items()
        )
        if not alike or not all(
            np.array_equal(self._labels[split], given) for split, given in labels.items()
        ):
            return {}
        return {name: {number: values} for name, values in arrays.items()}


def _scalars(result: dict[str, Any]) -> dict[str, Any]:
    flat = flatten(result)
    plain = {k: v.item() if hasattr(v, "item") and np.ndim(v) == 0 else v for k, v in flat.items()}
    return {key: value for key, value in plain.items() if isinstance(value, int | float | str)}
