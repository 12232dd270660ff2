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
from rayx.deployment.inputs import validation_split
from rayx.deployment.run import Run
from rayx.jobs.loading import load_head
from rayx.models.checkpoints import from_safetensors
from rayx.models.predictor import Predictor
from rayx.models.trial_models import builder_of, load_trial_model, saved_weights, with_config
from rayx.runs import Record, RunWriter, layout
from rayx.runs.arrays import HeldArray, Stack
from rayx.settings import ReadSettings, TrialSettings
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
    settings: TrialSettings,
    held_out: Mapping[str, Split] | None = None,
    *,
    val: Any = None,
) -> Iterator[Run]:
    """`held_out` samples, or those that --val names, serve to choose among trials that logged no
    predictions.
    """
    place = Location.of(where)
    if Record.is_at(where) or not place.is_dir() or (place / layout.LOCK).is_file():
        run = open_run(where)
        if not run.selects_trials and (settings.top or settings.metric):
            raise InputError(
                f"--top and --metric choose among trials, and {where} is a run of "
                f"`{run.record.kind}`."
            )
        run.choosing = settings
        yield run
        return
    with tempfile.TemporaryDirectory(prefix="rayx-") as folder:
        reading = ReadSettings.parse(metric=settings.metric, mode=settings.mode)
        (log,) = read_logs([where], reading)
        gathering = _Gathering(log, builder_of(build))
        if val is not None and not gathering.logged:
            held_out = {"val": validation_split(val, Classification())}
        gathering.write(folder, settings.top, objective([log], reading), held_out or {})
        yield open_run(folder)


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
    def __init__(self, log: TrialLog, build: Any) -> None:
        self._log, self._build = log, build
        sound = log.table["trial"][log.table["status"] != "failed"]
        files = {trial: saved_weights(log.tune_trials[trial].folder) for trial in sound}
        self._files = {trial: file for trial, file in files.items() if file}
        if not self._files:
            raise InputError(
                f"No trial of {log.name} saved its weights. Report a Tune checkpoint that holds "
                "torch.save(model.state_dict(), …), or call rayx.log_weights(model)."
            )
        self.logged = joined_predictions([log])

    def _weights(self, trial: Any) -> bytes:
        return with_config(self._files[trial], self._log.tune_trials[trial].last_config)

    def write(
        self, out: str, top: int | None, goal: tuple[str, str] | None, held_out: Mapping[str, Split]
    ) -> None:
        log, logged = self._log, self._predictions(held_out)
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
            for split in _SPLITS:
                for name in (task.array, *_SCORES):
                    stacks.setdefault(f"{split}_{name}", log.arrays(f"{split}_{name}"))
            for number, trial in enumerate(members):
                self._check_latest(trial)
                folder = log.tune_trials[trial].folder
                own_rows = {name: stack.of([trial]) for name, stack in stacks.items()}
                arrays = {name: {number: row[0]} for name, row in own_rows.items() if len(row)}
                row = {"trial": number, "tune_trial": trial, **self._scores(trial)}
                writer.add_shard([row], arrays, self._weights(trial))
                if (head := folder / layout.PREDICTIONS / layout.TRIAL_HEAD).is_file():
                    writer.add_file(layout.head_file(number), head.read())
            chosen = {"selection": list(range(len(members))), "r": r, "tune_trials": members}
            writer.finish(chosen | {"logged_predictions": bool(self.logged)})

    def _scores(self, trial: Any) -> dict[str, float]:
        """As logged with the checkpoint that has its weights, or else at its end."""
        own, folder = self._log.tune_trials[trial], self._files[trial].parent.name
        saved = [r for r in own.reports if r.get("checkpoint_dir_name") == folder]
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
            task = Classification.of_logged(stack.shape[2])
            computed[name] = Predictions(stack, task.targets(split.labels, name), task)
        return computed

    def _outputs(self, trial: Any, held_out: Mapping[str, Split]) -> dict[str, np.ndarray]:
        checkpoint = from_safetensors(f"trial {trial}", self._weights(trial))
        task = Classification()
        model = load_trial_model(self._build, checkpoint, task, None)
        predictor = Predictor(model, Preprocess(), task)
        with blaming(f"The model of trial {trial} cannot be run on the validation data"):
            return {name: predictor.outputs(split.inputs) for name, split in held_out.items()}

    def _best(self, top: int | None, goal: tuple[str, str] | None) -> list[Any]:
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
        last = reports[-1].get("checkpoint_dir_name", folder) if reports else folder
        if folder.startswith("checkpoint_") and last != folder:
            notice(
                f"The weights of trial {trial} are in {folder}, which is not of its last report. "
                "They may predict otherwise than the trial's log says."
            )
