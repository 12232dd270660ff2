"""What is said of a contest."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rayx.commands.contest.run import ContestRun
from rayx.commands.contest.sections import contest_sections, terminal_section
from rayx.commands.contest.settings import ContestSettings
from rayx.core.errors import plural
from rayx.core.summary import Summary
from rayx.report.cases import explored
from rayx.report.chances import churn_sentence
from rayx.report.equally_good import meaning_of_bounds
from rayx.report.groups import between
from rayx.report.provenance import command, flags_of, inputs_of
from rayx.report.run_report import Measures, RunReport, reference_in_words
from rayx.report.section import Answer, Section
from rayx.report.terminal import duration, say, say_answer, show_sections
from rayx.runs.grouping import groups_of_cases
from rayx.settings import TrainSettings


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
        cases, contested, churn = measures["cases"], measures["contested"], measures.get("churn")
        which = "this decision" if cases == 1 else "these decisions"
        question = f"Would retraining change {which}, and could an equally good model?"
        if not cases:
            return Answer(question, "No case has been solved yet.", "`rayx resume` goes on.")
        if churn is None:
            finding, certainty = "", "This run does not say how likely retraining is to do so."
        else:
            finding, certainty = (
                churn_sentence(measures),
                f"The chances are an estimate from the one model. {measures['caveat']}",
            )
        if contested:
            size = measures.get("effective_cases", cases)
            worst = (
                f"In the worst case, with a model aimed at each one, {contested:,} of {cases:,} "
                f"({measures['ambiguity']:.1%}) can be flipped within the bound."
            )
            if stable := measures.get("contested_but_stable"):
                worst += f" Of those, {stable:,} would rarely change by retraining."
            if cases >= 20:
                interval = between(contested / cases * size, size)
                certainty += (
                    f" Of other cases like these, expect {interval} to be flipped by aiming."
                )
            certainty += (
                f" {measures['holds_on_test']:.0%} of the aimed models are equally good on test "
                f"data too. {meaning_of_bounds(self.record)}"
            )
        else:
            worst = "Even by aiming, no equally good model was found that decides otherwise."
            certainty += (
                " The model is linear, and the closest one on train data that decides otherwise is "
                "outside the bound. One that is further away may still pass on validation data."
                if measures["exact"]
                else " That no aimed model was found does not show that there is none."
            )
        flags = flags_of(self.record, TrainSettings, but=["post_hoc"])
        measure = command("stability", *inputs_of(self.record), *flags, "--out", "runs/stability")
        advice = "Review the cases by their chance, or by their margin. To measure it by refitting:"
        return Answer(question, f"{finding} {worst}".strip(), certainty, advice, measure)

    def sections(self) -> list[Section]:
        return contest_sections(self.run.found, self.measures, self._groups)

    def cases(self) -> dict[str, Any] | None:
        found = self.run.found
        if found.table.empty:
            return None
        shown = found.table.filter(
            ["sample", "label", "prediction", "chance", "rival", "member"]
        ).dropna(axis=1, how="all")
        shown = shown.rename(columns={"prediction": "reference"}).round({"chance": 3})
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
            f"{plural(summary.cases, 'distinct case')} of {duration(summary.seconds_per_case)} "
            f"each, on {plural(summary.evaluators, 'evaluator')}, would take about "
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
        self.say_end(
            summary, answer, f"Every case: {self.where}/cases.csv", *self._keeping(summary)
        )

    def _keeping(self, summary: Summary) -> list[str]:
        cases = summary.answers or summary.get("least_stable", ())
        member = next((case["member"] for case in cases if case["contested"]), None)
        if member is None:
            return []
        return [f"To keep a witness: {self.export_command('witness', '--member', member)}"]
