"""`rayx.open_run`."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rayx.commands.alternatives.results import alternatives_in
from rayx.commands.contest.results import Contest
from rayx.commands.equally_good import EquallyGood, reference_metrics
from rayx.commands.nes.results import FoundEnsemble
from rayx.commands.rashomon.results import RashomonSet
from rayx.core.errors import InputError
from rayx.core.feedback import notice
from rayx.core.summary import Summary
from rayx.core.task import Task
from rayx.runs import Record, upgrade
from rayx.runs.record import OF_TRIALS
from rayx.settings import ReadSettings, TrialSettings
from rayx.trials.choosing import selected_ensemble, shortlist
from rayx.trials.joined import joined_predictions
from rayx.trials.reading import objective, read_run

if TYPE_CHECKING:
    from torch import nn

    from rayx.data import Preprocess


@dataclass(frozen=True, eq=False)
class Member:
    """One model of a run. Its metrics, such as `val_loss`, can be read as attributes."""

    run: "Run" = field(repr=False)
    trial: int | None
    """Its row in `run.trials`; None for the reference."""
    metrics: Mapping[str, Any]

    def __getattr__(self, name: str) -> Any:
        if name in self.__dict__.get("metrics", ()):
            return self.metrics[name]
        raise AttributeError(f"a member has no {name!r}")

    @property
    def z(self) -> np.ndarray | None:
        """Its FiLM latent; None for a reference, and for a member that has weights of its own."""
        return self._stored("z") if self.trial is not None and self.run.modulated else None

    def outputs(self, split: str = "test") -> np.ndarray:
        """Its logged outputs on 'val' or 'test', in the form that `run.task` has for them."""
        if self.trial is None:
            return self.run.record.reference(split)
        return self._stored(f"{split}_{self.run.task.array}")

    def log_probs(self, split: str = "test") -> np.ndarray:
        """The same for a classifier, (samples, classes)."""
        if self.run.task.array != "log_probs":
            raise InputError(f"A model for {self.run.task.name} has outputs(), and no log_probs().")
        return self.outputs(split)

    def load(self, build: Any = None) -> "nn.Module":
        """The model, in eval mode on the CPU. It takes what `run.preprocess` returns.

        A run holds weights but no code, so a user's own architecture must be given again: as a
        function that returns the module, the module itself, or 'file.py:function'. So must a
        search space of the user's own. For the user's own trials, the function takes a config.
        """
        from rayx.jobs.loading import load_cell_network, load_model, load_trial, with_own_weights

        if self.trial is not None and self.run.record.kind in OF_TRIALS:
            return load_trial(self.run.record, build, self.trial)
        if self.trial is not None and "cell" in self.metrics:
            return load_cell_network(self.run.record, build, self.trial, self.metrics["cell"])
        model = load_model(self.run.record, build, self.z)
        return (
            model
            if self.trial is None or self.run.modulated
            else with_own_weights(model, self.run.record, self.metrics)
        )

    def estimator(self, build: Any = None) -> Any:
        """For a run on a fitted estimator or Pipeline: the member as one of the same kind.

        `build` is the run's own estimator, or the function that returns it.
        """
        from rayx.deployment.own_kind import as_estimator

        return as_estimator(self, build)

    def _stored(self, name: str) -> np.ndarray:
        stack = self.run.record.stack(name)
        if self.trial not in stack.ids:
            raise InputError(
                f"The run holds no {name} of trial {self.trial}: --keep limits how many members' "
                "outputs are stored. load() the member and run it."
            )
        return stack[stack.ids.index(self.trial)]


class Run:
    """A run folder, as `open_run` returns it."""

    def __init__(self, record: Record, choosing: TrialSettings | None = None) -> None:
        self._choosing = choosing or TrialSettings()
        self.record = record
        """Its files as arrays: `record.stack('test_log_probs')`, `record.labels('test')`."""

    def __repr__(self) -> str:
        return f"<rayx {self.record.kind} run of {len(self.trials)} trials at {self.record.root}>"

    def _repr_html_(self) -> str:
        return f"<p><b>{html.escape(repr(self)[1:-1])}</b></p>{self.summary._repr_html_()}"

    @property
    def task(self) -> Task:
        """What its models predict: `task.name`, and the `task.names` of the classes or targets."""
        return self.record.task

    @property
    def manifest(self) -> dict[str, Any]:
        return self.record.manifest

    @property
    def trials(self) -> Any:
        """A pandas table with a row for each evaluated candidate."""
        return self.record.trials

    @cached_property
    def summary(self) -> Summary:
        """What the command returned. For an unfinished search, the measures of what it found."""
        if self.record.summary is None and self.equally_good:
            return Summary(self.equally_good.measures())
        if isinstance(self.equally_good, Contest):  # An older summary may claim too much.
            return Summary(self.record.summary or {}, exact=self.equally_good.exact)
        return Summary(self.record.summary or {})

    @cached_property
    def equally_good(self) -> EquallyGood | None:
        """What a search among equally good models found."""
        kinds: dict[str, Any] = {"rashomon": RashomonSet, "contest": Contest}
        kinds["alternatives"] = alternatives_in
        return kinds[self.record.kind](self.record) if self.record.search else None

    @property
    def cases(self) -> Any:
        """A contest's cases.csv, as a pandas table."""
        if not isinstance(self.equally_good, Contest):
            raise InputError(f"A run of `{self.record.kind}` has no cases. `rayx contest` has.")
        return self.equally_good.written

    @cached_property
    def reference(self) -> Member:
        """The model that was trained, or that the search started from."""
        if not (self.record.kind == "train" or self.record.search):
            raise InputError(f"A run of `{self.record.kind}` holds no model of that kind.")
        return Member(self, None, reference_metrics(self.record))

    @cached_property
    def members(self) -> list[Member]:
        """The Rashomon set or a contest's witnesses in the order in which they were found, the
        members of an ensemble search, the selected trials of a sweep or a search, or the one
        trained model.
        """
        if self.record.kind == "nes":
            rows = FoundEnsemble(self.record).members.to_dict("records")
            return [Member(self, row["trial"], row) for row in rows]
        if self.record.kind in OF_TRIALS:
            by_trial = {row["trial"]: row for row in self.record.rows}
            return [Member(self, trial, by_trial[trial]) for trial in self._selected["selection"]]
        if not self.equally_good:
            return [self.reference]
        rows = self.equally_good.models.to_dict("records")
        return [Member(self, row["trial"], row) for row in rows]

    @cached_property
    def _selected(self) -> Mapping[str, Any]:
        record, choosing = self.record, self._choosing
        if "selection" in self.summary and not choosing.top:
            return self.summary
        if not record.weighted:
            raise InputError(
                f"{record.root} keeps no weights. Run the sweep with --keep-weights; a trainable "
                "of your own must also call rayx.log_weights(model) or save a checkpoint."
            )
        logs = [read_run(record.root)]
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
    def ranked_by(self) -> str | None:
        """The metric by which `--top` picked the trials."""
        return self._choosing.metric if self._choosing.top else None

    @cached_property
    def modulated(self) -> bool:
        """Whether its members are FiLM latents on the reference."""
        return self.record.search is not None and self.record.search.modulates

    @cached_property
    def r(self) -> float:
        """The order of the mean that a search chose; for other runs 1, the mixture."""
        return float(
            (self._selected if self.record.kind in OF_TRIALS else self.summary).get("r", 1)
        )

    def ensemble(
        self, build: Any = None, *, r: float | None = None, members: Sequence[int] | None = None
    ) -> "nn.Module":
        """The members as one module, which returns their mean of order r, in logs for classes.

        `members` are positions in `run.members`, by default all. `build` is as for `Member.load`.
        """
        from rayx.models.ensemble import Ensemble

        loaded = (member.load(build) for member in self.some(members))
        return Ensemble(loaded, self.r if r is None else r, self.task).eval()

    @property
    def chosen(self) -> tuple[int] | None:
        """What `predict` and `export` take for --member: the alternative, if the run chose one."""
        found = self.equally_good
        if upgrade.ignored_threshold(self.record.about):
            notice(upgrade.RUN_AGAIN)
        return None if found is None or found.chosen is None else (found.chosen,)

    def some(self, positions: Sequence[int] | None) -> list[Member]:
        """The members at those positions, or all."""
        if not self.members:
            raise InputError(f"The search in {self.record.root} found no member.")
        for at in positions or ():
            if not 0 <= at < len(self.members):
                raise InputError(
                    f"There is no member {at}: they run from 0 to {len(self.members) - 1}."
                )
        return self.members if positions is None else [self.members[at] for at in positions]

    @property
    def preprocess(self) -> "Preprocess":
        """From stored samples, such as uint8 N × C × H × W images, to a model's inputs."""
        from rayx.data import Preprocess

        return Preprocess(**self.record.about.model.preprocess)


def open_run(path: str | Path) -> Run:
    """Open a run folder, finished or not. No code in it is run.

    >>> run = rayx.open_run("runs/a")
    >>> model = run.members[0].load()
    """
    return Run(Record(path))
