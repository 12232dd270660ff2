"""What is said of a contest."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rayx.commands.contest.run import ContestRun
from rayx.commands.contest.sections import (
    cautions_of,
    contest_sections,
    main_chart,
    terminal_section,
)
from rayx.commands.contest.settings import ContestSettings
from rayx.core.errors import plural
from rayx.core.summary import Summary
from rayx.report.cases import explored
from rayx.report.chances import case_sentence, churn_sentence
from rayx.report.equally_good import meaning_of_bounds
from rayx.report.groups import between
from rayx.report.provenance import command, flags_of, inputs_of
from rayx.report.run_report import Measures, RunReport, reference_in_words
from rayx.report.section import Answer, Section, cell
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
        found = self.run.found
        few = found.answers() if self.record.shows_samples else []
        if few:
            lines = [f"{case_sentence(case)} {_verdict(case)}" for case in few]
        else:
            lines = [*([] if churn is None else [churn_sentence(measures)]), _worst_case(measures)]
        lines += filter(None, [self.record.task.wording.change])
        certainty = "This run does not say how likely retraining is to change a decision."
        certainty *= churn is None
        if contested:
            if cases >= 20:
                size = measures.get("effective_cases", cases)
                interval = between(contested / cases * size, size)
                certainty += (
                    f" Of other cases like these, expect {interval} to be flipped by aiming."
                )
            certainty += (
                f" {measures['holds_on_test']:.0%} of the aimed models are equally good on test "
                "data too."
            )
        else:
            certainty += (
                " The model is linear, and the closest one on train data that decides otherwise is "
                "outside the bound. One that is further away may still pass on validation data."
                if measures["exact"]
                else " That no aimed model was found does not show that there is none."
            )
        certainty += f" {meaning_of_bounds(self.record)}"
        flags = flags_of(self.record, TrainSettings, but=["post_hoc"])
        measure = command("stability", *inputs_of(self.record), *flags, "--out", "runs/stability")
        advice = "Review the cases by their chance, or by their margin. To measure it by refitting:"
        chart, cautions = None if few else main_chart(found, measures), cautions_of(found, measures)
        return Answer(
            question, "\n".join(lines), certainty.strip(), advice, measure, chart, cautions
        )

    def sections(self) -> list[Section]:
        return contest_sections(self.run.found, self.measures, self._groups)

    def cases(self) -> dict[str, Any] | None:
        found = self.run.found
        if found.table.empty:
            return None
        shown = found.table.filter(
            ["sample", "label", "prediction", "chance", "rival", "member"]
        ).dropna(axis=1, how="all")
        shown, rank = (
            shown.rename(columns={"prediction": "reference"}),
            found.ranked.index.argsort(),
        )
        cells, pictures = found.cases.cells(), found.cases.thumbnails()
        return explored(shown, cells, self._groups, pictures, found.case_slider, rank)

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
            say_answer(answer, summary.get("notices", ()))
            say(f"Equally good means validation {summary.within}.")
        section = terminal_section(self.record.task, summary)
        show_sections([section], brief=True, findings=bool(summary.answers), said=answer.cautions)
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


def _verdict(case: Measures) -> str:
    if not case["contested"]:
        return "No equally good model was found that decides otherwise."
    return f"An equally good model that was aimed at it says {cell(case['rival'])}."


def _worst_case(measures: Measures) -> str:
    if not (contested := measures["contested"]):
        return "Even by aiming, no equally good model was found that decides otherwise."
    stable = measures.get("contested_but_stable")
    return (
        f"In the worst case, with a model aimed at each one, {contested:,} of "
        f"{measures['cases']:,} ({measures['ambiguity']:.1%}) can be flipped within the bound."
    ) + (f" Of those, {stable:,} would rarely change by retraining." if stable else "")
