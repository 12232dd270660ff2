"""What is said of a search for alternatives."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rayx.commands.alternatives.aims import AIMS
from rayx.commands.alternatives.results import Alternatives
from rayx.commands.alternatives.run import AlternativesRun
from rayx.commands.alternatives.sections import (
    alternatives_section,
    cautions_of,
    has_bolder,
    main_chart,
    overview,
)
from rayx.commands.alternatives.settings import AlternativesSettings
from rayx.core.summary import Summary
from rayx.report.cases import explored
from rayx.report.equally_good import meaning_of_bounds
from rayx.report.groups import percent
from rayx.report.run_report import Measures, RunReport
from rayx.report.section import Answer, Section
from rayx.report.terminal import duration, say, say_answer, show_sections
from rayx.runs.grouping import groups_of_test
from rayx.runs.upgrade import RUN_AGAIN

_MEANINGS = {
    "parity": "how far the groups differ in how often they are predicted as {}",
    "opportunity": "how far the groups differ in how often those who are {0} are predicted as {0}",
    "odds": "how far the groups differ in their rates of error",
    "ratio": "the lowest group's rate of being predicted as {}, over the highest",
}


def _of_reliance(measures: Measures) -> Answer:
    *findings, _ = overview(measures).findings
    return Answer(
        "Which columns does every good model need?",
        " ".join(findings[:2]),
        " ".join([*findings[2:], "A longer search might find a model that needs a column less."]),
        "reliance.csv has every column.",
    )


class AlternativesReport(RunReport):
    run: AlternativesRun
    settings_class = AlternativesSettings
    has_measures, combines = True, False

    @cached_property
    def measures(self) -> Measures:
        return self.run.found.measures()

    def answer(self, measures: Measures) -> Answer:
        answer = _of_reliance(measures) if "reliance" in measures else self._of_gap(measures)
        return replace(answer, chart=main_chart(measures), cautions=cautions_of(measures))

    def _of_gap(self, measures: Measures) -> Answer:
        question, aim = "Is an equally good model fairer?", AIMS[measures["gap"]]
        own, other = measures["reference"], measures["alternative"]
        before, after = aim.text(own[aim.key]), aim.text(other[aim.key]) + aim.unit
        change = measures["changes"][aim.key]
        meaning = _MEANINGS[measures["gap"]].format(measures["positive"])
        low, high = (aim.text(end, "+") for end in (change["interval"] if change else [None] * 2))
        certainty = (
            f"The {aim.label} is {meaning}. It changes by "
            f"{low} to {high}{aim.unit} (95% interval), on {measures['test_samples']:,} test "
            f"samples that played no part in the choice. {meaning_of_bounds(self.record)}"
        )
        if measures.get("outdated"):
            finding = f"That cannot be told from this run. Your {aim.label} is {before}{aim.unit}."
            return Answer(
                question, finding, RUN_AGAIN, "To run it again:", self.repeat_command() or ""
            )
        if not measures["improved"]:
            more = "validation" if has_bolder(measures) else "test"
            return Answer(
                question,
                f"None was shown to be. The {aim.label} is {before}{aim.unit} under your model, "
                f"and {after} under the best alternative that is likely to stay as good.",
                f"{certainty} A fairer model may still exist.",
                f"More {more} data, or wider bounds (--within), may show one.",
            )
        yes = (
            "Yes" if measures["holds_on_test"] else "Yes, but on test data it is not quite as good"
        )
        return Answer(
            question,
            f"{yes}. An alternative {aim.verb} the {aim.label} from {before} to {after}, with an "
            f"accuracy of {percent(other['accuracy'])} against your {percent(own['accuracy'])}.",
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
        show_sections([section], brief=True, findings=False, said=answer.cautions)
        what = (
            "Every column, with the member at each end"
            if reliance
            else "The frontier of gap against accuracy"
        )
        self.say_end(summary, answer, f"{what}: {self.where}/{self.run.found.table_name}")
