"""What is said of a search for alternatives."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.fairness import GAPS
from rayx.commands.alternatives.results import Alternatives
from rayx.commands.alternatives.run import AlternativesRun
from rayx.commands.alternatives.sections import alternatives_section, overview
from rayx.commands.alternatives.settings import AlternativesSettings
from rayx.core.summary import Summary
from rayx.report.cases import explored
from rayx.report.equally_good import meaning_of_bounds
from rayx.report.groups import percent, points
from rayx.report.run_report import Measures, RunReport
from rayx.report.section import Answer, Section, sentence_list
from rayx.report.terminal import duration, say, say_answer, show_sections
from rayx.runs.grouping import groups_of_test
from rayx.runs.upgrade import RUN_AGAIN

_GAPS = {
    "parity": "in how often they are predicted as {}",
    "opportunity": "in how often those who are {0} are predicted as {0}",
    "odds": "in their rates of error",
}


class AlternativesReport(RunReport):
    run: AlternativesRun
    settings_class = AlternativesSettings
    has_measures, combines = True, False

    @cached_property
    def measures(self) -> Measures:
        return self.run.found.measures()

    def answer(self, measures: Measures) -> Answer:
        if "reliance" in measures:
            *findings, _ = overview(measures).findings
            certainty = "A longer search might find a model that needs a column less."
            return Answer(
                "Which columns does every good model need?",
                " ".join(findings),
                certainty,
                "reliance.csv has every column.",
            )
        question, key = "Is an equally good model fairer?", f"{measures['gap']}_gap"
        own, other, change = (
            measures["reference"],
            measures["alternative"],
            measures["changes"][key],
        )
        left_out = set.intersection(
            *(set(measures["unjudged"][rate]) for rate in GAPS[measures["gap"]])
        )
        judged = [str(row["group"]) for row in own["groups"] if row["group"] not in left_out]
        groups = sentence_list(judged) if len(judged) < 5 else ""
        gap = (
            f"The groups {groups}{' ' * bool(groups)}differ "
            f"{_GAPS[measures['gap']].format(measures['positive'])} by {points(own[key])} "
            "points under your model"
        )
        low, high = (points(end, "+") for end in change["interval"]) if change else ("–", "–")
        certainty = (
            f"The gap changes by {low} to {high} points (95% interval), on "
            f"{measures['test_samples']:,} test samples that played no part in the choice. "
            f"{meaning_of_bounds(self.record)}"
        )
        if measures.get("outdated"):
            return Answer(
                question,
                f"That cannot be told from this run. {gap}.",
                RUN_AGAIN,
                "To run it again:",
                self.repeat_command() or "",
            )
        if not measures["holds_on_test"]:
            certainty += " The alternative meets that on validation data, but not on test data."
        if not measures["improved"]:
            finding = (
                f"None was shown to be. {gap}, and by {points(other[key])} under the best "
                "alternative."
            )
            return Answer(
                question,
                finding,
                f"{certainty} A fairer model may still exist.",
                "More test data, or wider bounds (--within), may show one.",
            )
        yes = (
            "Yes" if measures["holds_on_test"] else "Yes, but on test data it is not quite as good"
        )
        return Answer(
            question,
            f"{yes}. {gap}, and by {points(other[key])} under an alternative. Its accuracy is "
            f"{percent(other['accuracy'])}, against your {percent(own['accuracy'])}.",
            certainty,
            "Check each group's rates before you adopt it. To keep it:",
            self.export_command("alternative"),
        )

    def sections(self) -> list[Section]:
        return [alternatives_section(self.measures)]

    def cases(self) -> dict[str, Any] | None:
        found, record, task = self.run.found, self.record, self.record.task
        if not isinstance(found, Alternatives):
            return None
        own = task.decide(record.reference("test"))
        other = task.decide(self.run.members[found.chosen].outputs("test"))
        columns = {
            "sample": record.samples("test")["id"],
            "label": task.text(record.labels("test")),
        }
        columns |= {"your model": task.text(own), "alternative": task.text(other)}
        shown = pd.DataFrame(columns | {"differs": np.where(own != other, "yes", "no")})
        groups = np.array(found.groups.names)[found.groups.of["test"]]
        groups = groups if self.by is None else groups_of_test(record, self.by)
        return explored(
            shown, record.cells("test"), groups, record.thumbnails(), None, own == other
        )

    def inputs(self) -> list[str]:
        protected = self.record.about.search.get("protected")
        return [*super().inputs(), *(["--protected", ",".join(protected)] if protected else [])]

    @staticmethod
    def forecast(summary: Summary) -> str:
        return f"One evaluator would take at most about {duration(summary.estimated_seconds)}."

    def show(self, summary: Summary) -> None:
        say_answer(answer := self.answer(summary))
        section, reliance = overview(summary), "reliance" in summary
        for finding in section.findings[-1:] if reliance else section.findings[2:]:
            say(finding)
        show_sections([section], brief=True, findings=False)
        what = (
            "Every column, with the member at each end"
            if reliance
            else "The frontier of gap against accuracy"
        )
        self.say_end(summary, answer, f"{what}: {self.where}/{self.run.found.table_name}")
