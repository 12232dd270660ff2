"""What is said of a contest."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rayx.commands.contest.run import ContestRun
from rayx.commands.contest.sections import contest_sections, terminal_section
from rayx.commands.contest.settings import ContestSettings
from rayx.core.summary import Summary
from rayx.report.cases import explored
from rayx.report.equally_good import meaning_of_bounds
from rayx.report.groups import between
from rayx.report.run_report import Measures, RunReport, reference_in_words
from rayx.report.section import Answer, Section, cell
from rayx.report.terminal import duration, say, say_answer, show_sections
from rayx.runs.grouping import groups_of_cases


class ContestReport(RunReport):
    run: ContestRun
    settings_class = ContestSettings
    has_measures, combines, needs_rates = True, False, False

    @cached_property
    def _groups(self) -> np.ndarray | None:
        return None if self.by is None else groups_of_cases(self.run.found.cases, self.by)

    @cached_property
    def measures(self) -> Measures:
        found, groups = self.run.found, self._groups
        return found.measures() | {"groups": None if groups is None else found.by(groups)}

    def answer(self, measures: Measures) -> Answer:
        question = "Can an equally good model decide these cases otherwise?"
        contested, cases = measures["contested"], measures["cases"]
        if not contested:
            certainty = (
                "The model is linear, and the closest one on train data that decides otherwise is "
                "outside the bound. One that is further away may still pass on validation data."
                if measures["exact"]
                else "That does not show that there is none."
            )
            which = f"any of the {cases:,} cases" if cases > 1 else "this case"
            finding = f"No such model was found for {which}."
            return Answer(
                question,
                finding,
                certainty,
                "cases.csv says how much worse a model would have to be.",
            )
        case = next((row for row in measures["cheapest"] if row["contested"]), None)
        example = case and (
            f" For example, your model says {cell(case['prediction'])} for {case['sample']}, and "
            f"an equally good one says {cell(case['rival'])}."
        )
        size = measures.get("effective_cases", cases)
        interval = between(contested / cases * size, size)
        spread = f"On other cases like these, expect {interval}. " * (cases >= 20)
        share = f", for {contested:,} of {cases:,} cases ({measures['ambiguity']:.1%})"
        return Answer(
            question,
            f"Yes{share if cases > 1 else ''}.{example or ''}",
            f"{spread}The model differs from case to case. For {measures['holds_on_test']:.0%} of "
            f"them, it is equally good on test data too. {meaning_of_bounds(self.record)}",
            "Review the cases that are cheapest to flip first."
            + " To keep the example's model:" * bool(case),
            self.export_command("witness", "--member", case["member"]) if case else "",
        )

    def sections(self) -> list[Section]:
        return contest_sections(self.run.found, self.measures, self._groups)

    def cases(self) -> dict[str, Any] | None:
        found = self.run.found
        if found.table.empty:
            return None
        shown = found.table.filter(["sample", "label", "prediction", "rival", "member"])
        shown = shown.rename(columns={"prediction": "reference"})
        costs = found.table["flip_cost"]
        return (
            explored(shown, found.cases.cells(), self._groups, found.cases.thumbnails(), costs)
            | found.slider
        )

    def samples(self) -> pd.DataFrame:
        return self.run.cases

    @staticmethod
    def forecast(summary: Summary) -> str:
        return (
            f"{summary.cases:,} distinct cases of {duration(summary.seconds_per_case)} each, on "
            f"{summary.evaluators} evaluator(s), would take about "
            f"{duration(summary.estimated_seconds)}."
        )

    def show(self, summary: Summary) -> None:
        answer = self.answer(summary)
        if not summary.answers:
            say_answer(answer)
            say(f"Equally good means validation {summary.within}.")
        section = terminal_section(self.record.task, summary)
        show_sections([section], brief=True, findings=bool(summary.answers))
        say(reference_in_words(summary))
        self.say_end(summary, answer, f"Every case: {self.where}/cases.csv")
