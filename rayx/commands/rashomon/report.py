"""What is said of a Rashomon search."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from rayx.commands.equally_good import small_validation_warning
from rayx.commands.rashomon.details import detail_sections, witnesses_of
from rayx.commands.rashomon.results import RashomonSet, by_sample_group
from rayx.commands.rashomon.run import RashomonRun
from rayx.commands.rashomon.sections import (
    TITLE,
    main_chart,
    main_sections,
    measure_rows,
    sample_table,
)
from rayx.commands.rashomon.settings import RashomonSettings
from rayx.core.errors import plural
from rayx.core.summary import Summary
from rayx.report.cases import explored
from rayx.report.equally_good import meaning_of_bounds, range_findings
from rayx.report.groups import between
from rayx.report.provenance import command, flags_of, inputs_of
from rayx.report.run_report import Measures, RunReport, reference_in_words
from rayx.report.section import Answer, Section, side_by_side
from rayx.report.terminal import (
    duration,
    say,
    say_answer,
    table,
)
from rayx.runs.grouping import groups_of_test
from rayx.settings import BoundSettings, TrainSettings


class RashomonReport(RunReport):
    run: RashomonRun
    settings_class = RashomonSettings
    has_measures, needs_rates = True, False

    @cached_property
    def _found(self) -> RashomonSet:
        return RashomonSet(self.record, self.log.table["trial"] if self.log else None)

    @cached_property
    def measures(self) -> Measures:
        groups = None if self.by is None else by_sample_group(self._found, self.by)
        return self._found.measures() | {"witnesses": witnesses_of(self._found), "groups": groups}

    def answer(self, measures: Measures) -> Answer:
        question = "Do equally good models disagree with yours?"
        usual = list(flags_of(self.record, TrainSettings, but=["post_hoc"]))
        flags = [*usual, *flags_of(self.record, BoundSettings)]
        aim = command("contest", *inputs_of(self.record), *flags, "--out", "runs/contest")
        test, share = self.record.outcomes("test"), measures["ambiguity"]
        samples, size = test.rows, measures.get("effective_samples", test.independent_size)
        changed = measures.get("ambiguous", round(share * samples))
        found, decision = self._found, self.record.task.wording.decision
        models = plural(measures["members"], "equally good model")
        change = f" {own}" if (own := self.record.task.wording.change) else ""
        cautions = list(filter(None, [small_validation_warning(found)]))
        if not changed:
            finding = f"None was found to, among the {models} that the search found.{change}"
            certainty, advice = (
                "That does not show that there is none.",
                "Aim a search at each case:",
            )
            return Answer(question, finding, certainty, advice, aim, cautions=cautions)
        by_weight = " by weight" * (test.weights is not None)
        return Answer(
            question,
            f"Yes. For {changed:,} of {samples:,} test samples ({share:.1%}{by_weight}), an "
            f"equally good model gives another {decision}.{change}",
            f"That is among {models}, and a longer search would find more. On other samples like "
            f"these, expect {between(share * size, size)}. {measures['holds_on_test']:.0%} of the "
            f"models are equally good on test data too. {meaning_of_bounds(self.record)}",
            "For the chance that retraining changes a decision:",
            command("stability", *inputs_of(self.record), *usual, "--out", "runs/stability"),
            main_chart(found),
            cautions,
        )

    def sections(self) -> list[Section]:
        found, measures = self._found, self.measures
        details = detail_sections(found, measures["witnesses"], measures["groups"])
        return [*main_sections(found, measures), *details]

    @classmethod
    def side_by_side(cls, reports: Sequence[Self]) -> list[Section]:
        columns = ("evaluations", "members", "holds_on_test", "ambiguity", "discrepancy", "vpr")
        runs = [(report.name, report.measures) for report in reports]
        return [side_by_side(TITLE, runs, (*columns, "capacity"), "its samples and classes")]

    def cases(self) -> dict[str, Any]:
        """A sample's cost is that of the member with the least loss among those that change it."""
        found, record, costs = self._found, self.record, np.full(len(self._found.labels), np.nan)
        if len(found.members):
            losses, own = found.members["val_loss"].to_numpy(), found.reference["val_loss"]
            order = np.argsort(losses)
            epsilons = np.array([found.loss.epsilon_for(loss, own) for loss in losses[order]])
            costs = np.where(found.changed.any(0), epsilons[found.changed[order].argmax(0)], np.nan)
        shown = self.samples()[["sample", "label", "reference", "rival", "disagreeing"]]
        groups = None if self.by is None else groups_of_test(record, self.by)
        cells, pictures = record.cells("test"), record.thumbnails()
        slider = found.slider(costs, *[np.isfinite(costs)] * 2)
        return explored(shown, cells, groups, pictures, slider, costs, found.weights)

    def samples(self) -> pd.DataFrame:
        return sample_table(self._found)

    @property
    def member_trials(self) -> list[int]:
        return self.run.found.models["trial"].tolist()

    @staticmethod
    def forecast(summary: Summary) -> str:
        return (
            f"{plural(summary.evaluations, 'evaluation')} of "
            f"{duration(summary.seconds_per_evaluation)} at {plural(summary.sites, 'site')}, on "
            f"{plural(summary.evaluators, 'evaluator')}, would take about "
            f"{duration(summary.estimated_seconds)}, {summary.estimated_memory_bytes / 1e9:.1f} "
            f"GB of memory and up to {summary.estimated_disk_bytes / 1e9:.2f} GB of disk."
        )

    def show(self, summary: Summary) -> None:
        say_answer(answer := self.answer(summary), summary.get("notices", ()))
        say(reference_in_words(summary))
        within = summary.get("within") or f"loss at most {summary.val_loss_limit:.4f}"
        say(
            f"{summary.members:,} of {plural(summary.evaluations, 'candidate')} "
            f"{'is' if summary.members == 1 else 'are'} equally good (validation {within}), found "
            f"in {duration(summary.search_seconds)}."
        )
        if summary.members:
            table(measure_rows(self.record.task, summary))
            for line in range_findings(summary):
                say(line)
        if summary.failed:
            say(
                f"{plural(summary.failed, 'candidate')} failed; the run's trials have their "
                "errors.",
                "yellow",
            )
        if summary.advice:
            say(summary.advice, "yellow")
        self.say_end(summary, answer)
