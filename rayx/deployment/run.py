"""A run folder as models. torch is imported only when one is loaded."""

import html
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rayx.core.errors import InputError, plural
from rayx.core.location import Location
from rayx.core.summary import Summary
from rayx.core.task import Task
from rayx.runs import Record
from rayx.settings import CheckpointSettings
from rayx.trials.log import StandsFor, TrialLog
from rayx.trials.reading import log_of

if TYPE_CHECKING:
    from torch import nn

    from rayx.data import Preprocess


Columns = Callable[[Any, np.ndarray], dict[str, np.ndarray]]
"""From some samples, as a `Split`, and the reference's outputs on them."""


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
        return self.run.load(self, build)

    def estimator(self, build: Any = None) -> Any:
        """For a run on a fitted estimator or Pipeline: the member as one of the same kind.

        `build` is the run's own estimator, or the function that returns it.
        """
        return self.run.estimator(self, build)

    def _stored(self, name: str) -> np.ndarray:
        stack = self.run.record.stack(name)
        if self.trial not in stack.ids:
            raise InputError(
                f"The run holds no {name} of trial {self.trial}: --keep limits how many members' "
                "outputs are stored. load() the member and run it."
            )
        return stack[stack.ids.index(self.trial)]


class Run:
    """A run folder, as `open_run` returns it. Each command has a subclass."""

    tables: tuple[str, ...] = ()
    """The files of results that it writes for people to read, such as cases.csv."""
    selects_trials = False
    """Whether its members are a selection of its trials, which --top and --metric can change."""
    varies_reference = False
    """Whether its members are variants of its reference, which then says what is unfamiliar."""
    has_own_networks = False
    """Whether its members are networks that only rayx can build."""

    def __init__(self, where: str | Path | Location) -> None:
        self.where, self.choosing = where, CheckpointSettings()
        self.record = Record(where)
        """Its files as arrays: `record.stack('test_log_probs')`, `record.labels('test')`."""

    def __repr__(self) -> str:
        trials = plural(len(self.trials), "trial")
        return f"<rayx {self.record.kind} run of {trials} at {self.record.root}>"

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
        """What the command returned."""
        return Summary(self.record.summary or {})

    def _lacks(self, what: str) -> InputError:
        return InputError(f"{self.where} is a run of `{self.record.kind}`, which has no {what}.")

    @property
    def cases(self) -> Any:
        """Its cases.csv, as a pandas table."""
        raise self._lacks("cases")

    @cached_property
    def reference(self) -> Member:
        """The model that was trained, or that the search started from."""
        if not self.record.has_reference:
            raise self._lacks("reference model")
        return Member(self, None, self.record.reference_metrics)

    @cached_property
    def members(self) -> list[Member]:
        """The models that it found, in the order in which --member counts them."""
        return [self.reference]

    def members_of(self, trials: Any) -> list[Member]:
        """A member for each row of a table of trials."""
        return [Member(self, row["trial"], row) for row in trials.to_dict("records")]

    def load(self, member: Member, build: Any) -> "nn.Module":
        """What `Member.load` returns."""
        from rayx.jobs.loading import load_model

        return load_model(self.record, build, member.z)

    def estimator(self, member: Member, build: Any) -> Any:
        """What `Member.estimator` returns."""
        raise InputError("This run's model is a torch module. load() gives its members.")

    @property
    def r(self) -> float:
        """The order of the mean that combines its members. 1 is their mixture."""
        return 1.0

    @property
    def chosen(self) -> tuple[int] | None:
        """The member that it recommends, which `predict` and `export` take without --member."""
        return None

    @property
    def test_is_spent(self) -> str | None:
        """Why its test data cannot calibrate a guarantee, if it cannot."""
        return None

    @property
    def has_only_test(self) -> bool:
        """Whether its test data stands in for the other splits, on which nothing was fitted."""
        return False

    @property
    def modulated(self) -> bool:
        """Whether its members are FiLM latents on the reference."""
        return False

    @property
    def shares_head(self) -> bool:
        """Whether its members use the reference's HCM head."""
        return False

    @property
    def within_bounds(self) -> set[int] | None:
        """The trials that are as good as the reference, if it is a search for such."""
        return None

    @property
    def needs_model(self) -> bool:
        """Whether its model is the user's own code, which commands on it must be given again."""
        return self.record.about.model.family == "user" and not self.record.has_model_file

    def more_columns(self, build: Any) -> Columns | None:
        """What it adds to the table of `rayx predict`. Those of yes and no are also counted."""
        return None

    @property
    def stands_for(self) -> StandsFor | None:
        """The one model or ensemble that `defend` compares, or None if it compares the trials."""
        if not self.record.has_reference:
            return None
        return StandsFor("model", lambda: self.record.reference("test"))

    def log(self, name: str = "the run") -> TrialLog:
        """Its trials, for `analyze` and `defend`."""
        return replace(log_of(self.record, name), stands_for=self.stands_for)

    def with_folders(self, name: str) -> TrialLog:
        """Its `log`, with each trial's own Tune folder among the `tune_trials`."""
        raise self._lacks("trials with checkpoints")

    def choose(self, settings: CheckpointSettings) -> None:
        """From here on, its members are as `settings` say."""
        if settings.chooses_anew and not self.selects_trials:
            raise InputError(
                f"--top, --metric and --where choose among trials, and {self.where} is a run of "
                f"`{self.record.kind}`. Name its members with --member."
            )
        self.choosing = settings
        self.prepare_images(settings)

    def prepare_images(self, settings: CheckpointSettings) -> None:
        """A user's own trials do not record how."""
        if not (settings.mean or settings.std):
            return
        if self.record.about.model.family:
            raise InputError(
                f"{self.where} knows how its inputs are prepared. Omit --mean and --std."
            )
        self.record.with_model(preprocess={"mean": settings.mean, "std": settings.std})

    def resume(self, **given: Any) -> Summary:
        """Continue it, with what the user gave to `rayx.resume`."""
        raise InputError(f"{self.where} is a run of `{self.record.kind}`, which does not resume.")

    def ensemble(
        self, build: Any = None, *, r: float | None = None, members: Sequence[int] | None = None
    ) -> "nn.Module":
        """The members as one module, which returns their mean of order r, in logs for classes.

        `members` are positions in `run.members`, by default all. `build` is as for `Member.load`.
        """
        from rayx.models.ensemble import Ensemble

        loaded = (member.load(build) for member in self.some(members))
        return Ensemble(loaded, self.r if r is None else r, self.task).eval()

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
