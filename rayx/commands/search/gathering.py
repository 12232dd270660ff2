"""Anyone's Tune folder, opened like a run: its ensemble is copied into a passing run folder."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from rayx.analysis.tasks import Classification
from rayx.analysis.uncertainty import FROM_FEATURES
from rayx.commands.run import open_run
from rayx.core.errors import InputError, blaming, plural
from rayx.core.feedback import notice
from rayx.core.location import Location
from rayx.data import Preprocess, Split
from rayx.deployment.boosters import saved_booster
from rayx.deployment.inputs import validation_split
from rayx.deployment.run import Run
from rayx.jobs.loading import load_head
from rayx.models.checkpoints import from_safetensors
from rayx.models.predictor import Predictor
from rayx.models.trial_models import (
    builder_of,
    constant_sigma,
    load_trial_model,
    saved_weights,
    with_config,
)
from rayx.runs import Record, RunWriter, layout
from rayx.runs.arrays import HeldArray, Stack
from rayx.settings import CheckpointSettings, ReadSettings, TrialSettings
from rayx.trials.checkpointed import CHECKPOINT, at_best_checkpoints
from rayx.trials.choosing import best_first, finished_trials, selected_ensemble, shortlist
from rayx.trials.joined import joined_predictions
from rayx.trials.log import Predictions, TrialLog
from rayx.trials.logged_predictions import write_logged
from rayx.trials.logged_scores import logged_scores
from rayx.trials.reading import objective, read_logs

_SPLITS = ("val", "test", "ood")
_SCORES = ("hcm", "energy", *FROM_FEATURES)


@contextmanager
def opened(
    where: str | Path,
    build: Any,
    settings: CheckpointSettings,
    held_out: Mapping[str, Split] | None = None,
    *,
    val: Any = None,
) -> Iterator[Run]:
    """`held_out` samples, or those that --val names, serve to choose among trials that logged no
    predictions.
    """
    if _is_a_run(where):
        run = open_run(where)
        run.choose(settings)
        if not settings.other_weights:
            yield run
            return
    with tempfile.TemporaryDirectory(prefix="rayx-") as folder:
        gathering = _Gathering(trials_in(where, settings), build, settings)
        if val is not None and not gathering.logged:
            held_out = {"val": validation_split(val, gathering.task)}
        gathering.write(folder, held_out or {})
        (run := open_run(folder)).prepare_images(settings)
        yield run


def has_own_trials(where: str | Path) -> bool:
    """Whether it is a Tune folder, or a run whose trials were trainings."""
    return not _is_a_run(where) or open_run(where).selects_trials


def _is_a_run(where: str | Path) -> bool:
    place = Location.of(where)
    return Record.is_at(where) or not place.is_dir() or (place / layout.LOCK).is_file()


def trials_in(where: str | Path, settings: TrialSettings) -> TrialLog:
    """Those of a Tune folder or a run of trainings that --where leaves, with their folders."""
    (log,) = read_logs([where], settings.reading, lambda at, name: open_run(at).with_folders(name))
    return log


def hand_back(run: Run, where: str | Path) -> None:
    """Write the heads and arrays of a passing run into its members' own Tune folders."""
    record, (log,) = Record(run.record.root), read_logs([where], ReadSettings())
    names = [f"{split}_{name}" for split in _SPLITS for name in (record.task.array, *_SCORES)]
    for number, trial in enumerate(run.summary.tune_trials):
        folder = log.tune_trials[trial].folder
        arrays = {name: own[0] for name in names if len(own := record.stack(name).of([number]))}
        arrays |= {f"{s}_labels": record.labels(s) for s in _SPLITS if record.has_samples(s)}
        with blaming(f"{folder} cannot be written"):
            write_logged(folder, arrays)
            if head := load_head(record, number):
                (folder / layout.PREDICTIONS / layout.TRIAL_HEAD).write(head.to_bytes())


class _Gathering:
    def __init__(self, log: TrialLog, build: Any, settings: CheckpointSettings) -> None:
        self._goal, at = objective([log], settings.reading), {}
        if settings.scope == "best":
            if not self._goal:
                raise InputError("--scope best needs --metric, to know what is best.")
            log = at_best_checkpoints(log, *self._goal)
            at = dict(zip(log.table["trial"], log.table[CHECKPOINT], strict=True))
        self._log, self._settings = log, settings
        files = {
            trial: saved_weights(log.tune_trials[trial].folder, at.get(trial), ema=settings.ema)
            for trial in log.table["trial"][log.table["status"] != "failed"]
        }
        self._files = {trial: file for trial, file in files.items() if file}
        if not self._files and any(map(saved_booster, log.tune_trials.values())):
            raise InputError(
                f"The trials of {log.name} are boosted trees. Export one, with an --out that ends "
                "in .json or .ubj for XGBoost, or .txt for LightGBM. Any command takes that file "
                "as its --model."
            )
        if not self._files:
            raise InputError(
                f"No trial of {log.name} saved its weights. Report a Tune checkpoint that holds "
                "torch.save(model.state_dict(), …), or call rayx.log_weights(model)."
            )
        self._build = builder_of(build)
        self._known = joined_predictions([log])
        self.task = next((own.task for own in self._known.values()), Classification())
        self.logged = {} if settings.other_weights else self._known

    def _weights(self, trial: Any) -> bytes:
        config = self._log.tune_trials[trial].last_config
        return with_config(self._files[trial], config, ema=self._settings.ema)

    def write(self, out: str, held_out: Mapping[str, Split]) -> None:
        log, logged, top, goal = (
            self._log,
            self._predictions(held_out),
            self._settings.top,
            self._goal,
        )
        if logged:
            found = selected_ensemble(logged := shortlist([log], logged, top, goal))
            members, r, task = found.selection, found.r, next(iter(logged.values())).task
        else:
            members, r, task = self._best(top, goal), 1, Classification()
        with RunWriter(out) as writer:
            for split, own in logged.items():
                ids = [f"{split}/{n}" for n in range(len(own.labels))]
                writer.add_samples(split, ids, own.labels)
            writer.begin("search", {"settings": {"metric": goal and goal[0]}})
            stacks = {f"{split}_{task.array}": own.stack for split, own in logged.items()}
            for split in () if self._settings.other_weights else _SPLITS:
                for name in (task.array, *_SCORES):
                    stacks.setdefault(f"{split}_{name}", log.arrays(f"{split}_{name}"))
            for number, trial in enumerate(members):
                self._check_latest(trial)
                folder = log.tune_trials[trial].folder
                own_rows = {name: stack.of([trial]) for name, stack in stacks.items()}
                arrays = {name: {number: row[0]} for name, row in own_rows.items() if len(row)}
                row = {"trial": number, "tune_trial": trial, **self._scores(trial)}
                writer.add_shard([row], arrays, self._weights(trial))
                head = folder / layout.PREDICTIONS / layout.TRIAL_HEAD
                if head.is_file() and not self._settings.other_weights:
                    writer.add_file(layout.head_file(number), head.read())
            chosen = {"selection": list(range(len(members))), "r": r, "tune_trials": members}
            writer.finish(chosen | {"logged_predictions": bool(self.logged)})

    def _scores(self, trial: Any) -> dict[str, float]:
        """As logged with the checkpoint that has its weights, or else at its end."""
        own, folder = self._log.tune_trials[trial], self._files[trial].parent.name
        saved = [r for r in own.reports if r.get(CHECKPOINT) == folder]
        return (logged_scores(saved[0]) if saved else {}) or logged_scores(own.row())

    def _predictions(self, held_out: Mapping[str, Split]) -> dict[str, Predictions]:
        """By split, the outputs of the trials that have weights: as logged, or else computed."""
        if logged := self.logged:
            ids = next(iter(logged.values())).stack.ids
            trials = [trial for trial in ids if trial in self._files]
            if not trials:
                raise InputError("No trial both saved its weights and logged its predictions.")
            return {split: own.of_trials(trials) for split, own in logged.items()}
        trials = finished_trials([self._log], list(self._files)) if held_out else []
        each = [self._outputs(trial, held_out) for trial in trials]
        computed = {}
        for name, split in held_out.items():
            held = HeldArray(np.stack([own[name] for own in each]))
            stack = Stack(trials, [(held, row) for row in range(len(trials))])
            task = self.task.of_logged(stack.shape[2])
            computed[name] = Predictions(stack, task.targets(split.labels, name), task)
        return computed

    def _outputs(self, trial: Any, held_out: Mapping[str, Split]) -> dict[str, np.ndarray]:
        checkpoint = from_safetensors(f"trial {trial}", self._weights(trial))
        task, logged = self.task, [own.stack.of([trial]) for own in self._known.values()]
        sigma = constant_sigma(task, logged[0]) if logged else None
        model = load_trial_model(self._build, checkpoint, task, sigma)
        predictor = Predictor(model, Preprocess(self._settings.mean, self._settings.std), task)
        with blaming(f"The model of trial {trial} cannot be run on the validation data"):
            return {name: predictor.outputs(split.inputs) for name, split in held_out.items()}

    def _best(self, top: int | None, goal: tuple[str, str] | None) -> list[Any]:
        if not self.task.has_classes:
            raise InputError(f"For {self.task.name}, --scope best and --ema need --val.")
        if len(self._files) == 1:
            return list(self._files)
        if goal is None:
            raise InputError(
                f"The trials of {self._log.name} logged no predictions to choose an ensemble by. "
                "Give validation data with --val, or take the best trials by --metric and --top."
            )
        notice(
            f"Without validation data, rayx takes the best {plural(top or 1, 'trial')} by "
            f"{goal[0]}, unchecked and as classifiers. With --val, rayx selects an ensemble and "
            "flags predictions."
        )
        order = best_first([self._log], list(self._files), goal)
        return list(dict.fromkeys([*order[:1], *finished_trials([self._log], order)]))[: top or 1]

    def _check_latest(self, trial: Any) -> None:
        """Weights from an earlier report would not give the predictions that chose the trial."""
        reports, folder = self._log.tune_trials[trial].reports, self._files[trial].parent.name
        last = reports[-1].get(CHECKPOINT, folder) if reports else folder
        if folder.startswith("checkpoint_") and last != folder and self._settings.scope == "last":
            notice(
                f"The weights of trial {trial} are in {folder}, which is not of its last report. "
                "They may predict otherwise than the trial's log says."
            )
