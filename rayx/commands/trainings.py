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
from rayx.settings import ReadSettings
from rayx.trials.choosing import selected_ensemble, shortlist
from rayx.trials.joined import joined_predictions
from rayx.trials.log import TrialLog
from rayx.trials.reading import objective
from rayx.trials.tune_trial import read_trial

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
        if "selection" in self.summary and not choosing.top:
            return self.summary
        if not record.weighted:
            raise InputError(
                f"{record.root} keeps no weights. Run the sweep with --keep-weights; a trainable "
                "of your own must also call rayx.log_weights(model) or save a checkpoint."
            )
        logs = [self.log()]
        logged = {
            split: replace(
                own, stack=own.stack.of(t for t in own.stack.ids if t in record.weighted)
            )
            for split, own in joined_predictions(logs).items()
        }
        if not logged:
            raise InputError(f"The trials in {record.root} did not call rayx.log_predictions.")
        goal = objective(logs, ReadSettings.parse(metric=choosing.metric, mode=choosing.mode))
        return selected_ensemble(
            shortlist(logs, logged, choosing.top, (choosing.metric and goal) or None)
        )

    @property
    def test_is_spent(self) -> str | None:
        for metric in (self.searched_by, self.choosing.metric if self.choosing.top else None):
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
            super().log(name), reports=self._reports, selects=True, hcm="each trial's own"
        )

    def _reports(self, trial: int) -> list[dict[str, Any]]:
        """All that a trial reported, from Tune's folder of the last attempt at it."""
        tune = self.record.root / layout.TUNE
        for attempt in sorted(tune.entries()[0], key=lambda name: (len(name), name), reverse=True):
            if (folder := tune / attempt / layout.trial_folder(trial)).is_dir():
                return read_trial(folder, folder.entries()[1]).reports
        return []
