"""What a sweep and a search share: each trial is a training, and the members are a selection."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rayx.commands.run import ResumableRun
from rayx.core.errors import InputError
from rayx.deployment.run import Member
from rayx.runs import layout
from rayx.trials.choosing import best_first, selected_ensemble, shortlist
from rayx.trials.joined import joined_predictions
from rayx.trials.log import TrialLog
from rayx.trials.reading import objective, read_logs
from rayx.trials.tune_trial import TuneTrial, read_trial

if TYPE_CHECKING:
    from torch import nn


class TrainingsRun(ResumableRun):
    selects_trials = True

    @property
    def searched_by(self) -> str | None:
        """The metric by which its configs were chosen, if any was."""
        return None

    @cached_property
    def members(self) -> list[Member]:
        by_trial = {row["trial"]: row for row in self.record.rows}
        return [Member(self, trial, by_trial[trial]) for trial in self._selected["selection"]]

    @property
    def r(self) -> float:
        return float(self._selected.get("r", 1))

    @cached_property
    def _selected(self) -> Mapping[str, Any]:
        record, choosing = self.record, self.choosing
        if "selection" in self.summary and not choosing.chooses_anew:
            return self.summary
        if not record.weighted:
            raise InputError(
                f"{record.root} keeps no weights. Run the sweep with --keep-weights; a trainable "
                "of your own must also call rayx.log_weights(model) or save a checkpoint."
            )
        logs = read_logs([self.where], choosing.reading, lambda _, name: self.log(name))
        trials, goal = (
            [t for t in logs[0].table["trial"] if t in record.weighted],
            objective(logs, choosing.reading),
        )
        if not trials:
            raise InputError(f"None of those trials of {self.where} has its weights kept.")
        logged = {
            split: own.of_trials([trial for trial in own.stack.ids if trial in record.weighted])
            for split, own in joined_predictions(logs).items()
        }
        if logged:
            return selected_ensemble(
                shortlist(logs, logged, choosing.top, goal if choosing.metric else None)
            )
        if len(trials) > 1 and goal is None:
            raise InputError(f"The trials in {record.root} did not call rayx.log_predictions.")
        return {
            "selection": (best_first(logs, trials, goal) if goal else trials)[: choosing.top or 1]
        }

    @property
    def test_is_spent(self) -> str | None:
        for metric in (self.searched_by, self.choosing.metric):
            if re.search("(?<![a-z])test", metric or "", re.I):
                return f"the models were chosen by {metric}"
        return None

    @property
    def needs_model(self) -> bool:
        return super().needs_model or not self.record.about.model.family

    def load(self, member: Member, build: Any) -> "nn.Module":
        from rayx.jobs.loading import load_trial

        return load_trial(self.record, build, member.metrics["trial"])

    def log(self, name: str = "the run") -> TrialLog:
        return replace(
            super().log(name),
            reports=lambda trial: self._in_tune_folder(trial).reports,
            selects=True,
            hcm="each trial's own",
        )

    def with_folders(self, name: str) -> TrialLog:
        """A run keeps a config's constants only with the weights, so they are put back."""
        from rayx.jobs.loading import load_checkpoint

        log, record = self.log(name), self.record
        for number in log.table["trial"]:
            log.tune_trials[number] = trial = self._in_tune_folder(number)
            if number in record.weighted:
                config = load_checkpoint(record, record.weights_name(number)).origin.get("config")
                trial.reports = [own | {"config": config} for own in trial.reports]
        return log

    def _in_tune_folder(self, trial: int) -> TuneTrial:
        """Of the last attempt at it."""
        tune = self.record.root / layout.TUNE
        for attempt in sorted(tune.entries()[0], key=lambda name: (len(name), name), reverse=True):
            if (folder := tune / attempt / layout.trial_folder(trial)).is_dir():
                return read_trial(folder, folder.entries()[1])
        return TuneTrial(tune / layout.trial_folder(trial))
