"""What is said of one run. Each command has a subclass, in its report.py."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from rayx.analysis.tasks import task_named
from rayx.core.credentials import without_credentials
from rayx.core.summary import Summary, amount
from rayx.deployment.run import Run
from rayx.report.provenance import YOUR_CODE, command, flags_of, inputs_of
from rayx.report.rule import unusual_terms
from rayx.report.section import Answer, Section
from rayx.report.terminal import say, say_next, say_usage
from rayx.settings import AnalyzeSettings, Settings
from rayx.trials.log import TrialLog

Measures = Mapping[str, Any]


class RunReport:
    """By itself it says nothing, and `analyze` then shows what any log of trials supports."""

    settings_class: type[Settings] | None = None
    """Those that go into the command that repeats the run."""
    has_measures = False
    """Whether `analyze --json` has an entry by its command's name."""
    combines = True
    """Whether its members are also analyzed as an ensemble."""
    needs_rates = True
    """Whether --by is a mistake where it gives no rates, since nothing else is by group."""

    def __init__(
        self, run: Run, log: TrialLog | None = None, settings: AnalyzeSettings | None = None
    ) -> None:
        """`log` has the trials that --where has left."""
        self.run, self.record, self.where = run, run.record, without_credentials(str(run.where))
        self.log, self.by = log, settings and settings.by
        self.name = log.name if log else self.record.root.name

    # For `analyze`.

    @property
    def measures(self) -> Measures | None:
        return None

    @property
    def order(self) -> float | None:
        """The order of the mean that combines its members, if `analyze` is not to choose it."""
        return None

    def answer(self, measures: Measures) -> Answer | None:
        """From its `measures`, or from the summary of its command."""
        return None

    def answers(self) -> list[Answer]:
        """Those with which `analyze` leads."""
        return [answer] if (answer := self.answer(self.measures or {})) else []

    def sections(self) -> list[Section]:
        return []

    @classmethod
    def side_by_side(cls, reports: Sequence[Self]) -> list[Section]:
        """The sections on several runs of this command, in place of those on each."""
        return []

    def cases(self) -> dict[str, Any] | None:
        """For the page's explorer, as `rayx.report.cases.explored` makes them."""
        return None

    def samples(self) -> pd.DataFrame | None:
        """For --export-samples."""
        return None

    def rated_outputs(self) -> np.ndarray | None:
        """The test outputs of the one model whose rates --by gives."""
        return self.record.reference("test") if self.record.has_reference else None

    @property
    def member_trials(self) -> list[int]:
        """In the order in which --member counts them, if the report is to use those numbers."""
        return []

    def comparisons(self) -> list[Sequence[Any]]:
        """The pairs of contenders that it was run to compare."""
        return []

    # The commands that it suggests.

    def inputs(self) -> list[str]:
        """The words that give its command the same inputs."""
        return inputs_of(self.record)

    def repeat_command(self) -> str | None:
        if not self.settings_class:
            return None
        flags = flags_of(self.record, self.settings_class)
        return command(self.record.kind, *self.inputs(), *flags, "--out", "NEW")

    def command_on_it(self, name: str, *flags: Any) -> str:
        return command(name, self.where, *["--model", YOUR_CODE] * self.run.needs_model, *flags)

    def export_command(self, stem: str, *flags: Any) -> str:
        task, schema = self.record.task, self.record.about.model.schema_ or {}
        suffix = schema.get("estimator", {}).get("suffix", ".pt2")
        if suffix == ".pt2" and task.takes_logits and task.threshold is not None:
            flags = (*flags, "--flags")  # A plain program returns logits, and applies no threshold.
        return self.command_on_it("export", *flags, "--out", f"{stem}{suffix}")

    @property
    def report_command(self) -> str:
        return command("analyze", self.where, "--report", "report.html")

    # For the terminal.

    @staticmethod
    def forecast(summary: Summary) -> str:
        """What --check found."""
        raise NotImplementedError

    def show(self, summary: Summary) -> None:
        """Print what its command returned."""
        raise NotImplementedError

    def say_end(self, summary: Summary, answer: Answer, *files: str) -> None:
        """Print where the results are, and the next command."""
        for sentence in unusual_terms(self.record):
            say(sentence)
        say_usage(summary)
        for line in (*files, f"Run folder: {self.where}"):
            say(line)
        say(f"For a report: {self.report_command}", "dim")
        say_next(answer.advice, answer.command)


def reference_in_words(summary: Measures) -> str:
    reference, task = summary["reference"], task_named(summary.get("task", "classification"))
    return (
        f"Reference: {task.verdict(reference, 'test_')} on test data, "
        f"validation loss {amount(reference['val_loss'])}."
    )
