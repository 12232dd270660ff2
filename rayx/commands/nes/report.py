"""What is said of an ensemble search."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from rayx.analysis.tasks import task_named
from rayx.commands.nes.results import FoundEnsemble
from rayx.commands.nes.run import NesRun
from rayx.commands.nes.sections import TITLE, architectures_section, main_chart, member_rows
from rayx.commands.nes.settings import NESSettings
from rayx.core.errors import plural
from rayx.core.summary import Summary
from rayx.report.groups import between
from rayx.report.provenance import YOUR_CODE
from rayx.report.run_report import Measures, RunReport
from rayx.report.section import Answer, Section, side_by_side
from rayx.report.terminal import (
    duration,
    say,
    say_answer,
    table,
)


class NesReport(RunReport):
    """A search that has not finished has no ensemble, and is reported as any log of trials."""

    run: NesRun
    settings_class = NESSettings
    has_measures = True

    @cached_property
    def measures(self) -> Measures | None:
        return self.run.found.measures() if FoundEnsemble.is_in(self.record) else None

    @property
    def order(self) -> float | None:
        return self.run.found.combined.r if self.measures else None

    def answer(self, measures: Measures) -> Answer:
        task, samples = (
            task_named(measures.get("task", "classification")),
            len(self.record.samples("test")),
        )
        certainty = (
            f"That is on {plural(samples, 'test sample')}, from one search of "
            f"{plural(measures['trainings'], 'training')}."
        )
        if self.record.task.has_classes:
            right = round(measures["test_accuracy"] * samples)
            certainty += f" On others like them, expect {between(right, samples)} correct."
        if (
            (gain := measures.get("gain_interval"))
            and gain[0] <= 0
            and len(measures["members"]) > 1
        ):
            certainty += (
                " It is not clearly better than its best network alone, which may be enough."
            )
        return Answer(
            "Which ensemble should I train?",
            f"{plural(len(measures['members']), 'network')} with "
            f"{task.verdict(measures, 'test_')} together, against "
            f"{task.verdict(measures['mean_member'])} for the average one alone.",
            certainty,
            "It is trained already. To keep it:",
            self.export_command("ensemble"),
            main_chart(measures),
            self.run.found.caveats(),
        )

    def sections(self) -> list[Section]:
        return [architectures_section(self.run.found, self.measures)] if self.measures else []

    @classmethod
    def side_by_side(cls, reports: Sequence[Self]) -> list[Section]:
        runs = [(report.name, report.measures or {}) for report in reports]
        on_test = [key for key in runs[0][1] if key.startswith("test_")]
        columns = ["method", "trainings", *on_test, "oracle_nll", "disagreement"]
        return [side_by_side(TITLE, runs, columns, "its cells")]

    def rated_outputs(self) -> np.ndarray | None:
        return self.run.found.test_outputs() if self.measures else None

    @property
    def member_trials(self) -> list[int]:
        return self.run.found.trials if self.measures else []

    def inputs(self) -> list[str]:
        space = self.record.about.search["space"]
        return [*super().inputs(), "--space", YOUR_CODE if space.startswith("user:") else space]

    @staticmethod
    def forecast(summary: Summary) -> str:
        return (
            f"{plural(summary.trainings, 'training')} on "
            f"{plural(summary.evaluators, 'evaluator')} would take about "
            f"{duration(summary.estimated_seconds)}: {duration(summary.seconds_per_proxy)} for a "
            f"proxy and {duration(summary.seconds_per_member)} for a member."
        )

    def show(self, summary: Summary) -> None:
        say_answer(answer := self.answer(summary), summary.get("notices", ()))
        table(*member_rows(summary)[::-1])
        if summary.failed:
            say(
                f"{plural(summary.failed, 'training')} failed; the run's trials have their errors.",
                "yellow",
            )
        self.say_end(summary, answer)
