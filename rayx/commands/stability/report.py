"""What is said of a model's stability."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rayx.commands.stability.results import Stability
from rayx.commands.stability.run import StabilityRun
from rayx.commands.stability.sections import (
    cautions_of,
    main_chart,
    main_section,
    stability_sections,
)
from rayx.commands.stability.settings import StabilitySettings
from rayx.core.errors import plural
from rayx.core.summary import Summary
from rayx.report.cases import explored
from rayx.report.chances import case_sentence, churn_sentence, span
from rayx.report.run_report import Measures, RunReport, reference_in_words
from rayx.report.section import Answer, Section
from rayx.report.terminal import duration, say, say_answer, show_sections
from rayx.runs.grouping import groups_of_cases

_VARIED = {
    ("data", "seed"): "on bootstrap samples of the training data, with other seeds",
    ("data",): "on bootstrap samples of the training data, with one seed",
    ("seed",): "on the same training data, with other seeds",
}
_ENOUGH_CASES = 20


class StabilityReport(RunReport):
    run: StabilityRun
    settings_class = StabilitySettings
    has_measures, combines, needs_rates = True, False, False

    @cached_property
    def _groups(self) -> np.ndarray | None:
        return None if self.by is None else groups_of_cases(self.run.found.cases, self.by)

    @cached_property
    def measures(self) -> Measures:
        return self.run.found.measures(self._groups)

    def answer(self, measures: Measures) -> Answer:
        return self.answer_for(self.run.found, measures)

    def answer_for(self, found: Stability, measures: Measures) -> Answer:
        """For those cases of the run."""
        cases = measures["cases"]
        if measures["answers"] and self.record.shows_samples:
            finding = "\n".join(
                case_sentence(case, measures["refits"]) for case in measures["answers"]
            )
        else:
            finding = churn_sentence(measures)
        finding = "\n".join(filter(None, [finding, self.record.task.wording.change]))
        if measures["estimated"]:
            certainty = "That is an estimate from the one model, which was not trained again."
        else:
            varied = _VARIED[tuple(sorted(set(measures["vary"])))]
            certainty = f"That is from {plural(measures['refits'], 'refit')} {varied}."
            if cases >= _ENOUGH_CASES:
                certainty += (
                    f" On other cases like these, expect {span(measures['churn_interval'])} to "
                    f"change, and {span(measures['unstable_interval'])} to be unstable."
                )
        question = (
            f"Would retraining change {'this decision' if cases == 1 else 'these decisions'}?"
        )
        chart = None if measures["answers"] else main_chart(found)
        return Answer(
            question, finding, certainty, *self._next(measures), chart, cautions_of(measures)
        )

    def _next(self, measures: Measures) -> tuple[str, str]:
        review = "Have a person look at the unstable cases." if measures["unstable"] else ""
        if measures["kept"]:
            flags = "--data", "NEW", "--out", "predictions.csv"
            return f"{review} To give new cases their chance:".strip(), self.command_on_it(
                "predict", *flags
            )
        if measures["estimated"]:
            cure = "add --fit file.py:function" if measures["obstacle"] else "leave out --refits 0"
            return f"{review} To measure the chances by refitting, {cure}.".strip(), ""
        return review or "No case needs a second look for this reason.", ""

    def sections(self) -> list[Section]:
        return stability_sections(self.run.found, self.measures)

    def cases(self) -> dict[str, Any]:
        found = self.run.found
        shown = found.table.filter(
            ["sample", "label", "prediction", "chance", "output", "low", "high"]
        )
        shown = shown.rename(columns={"prediction": "reference"})
        groups = found.table.get("group") if self._groups is None else self._groups
        return explored(
            shown, found.cases.cells(), groups, found.cases.thumbnails(), None, -found.chance
        )

    def samples(self) -> pd.DataFrame:
        return self.run.cases

    @staticmethod
    def forecast(summary: Summary) -> str:
        if not summary.refits:
            return "There is nothing to refit, so this would take seconds."
        return (
            f"{plural(summary.refits, 'refit')} of {duration(summary.seconds_per_refit)} each, on "
            f"{plural(summary.evaluators, 'evaluator')}, would take about "
            f"{duration(summary.estimated_seconds)}."
        )

    def show(self, summary: Summary) -> None:
        say_answer(answer := self.answer(summary))
        show_sections([main_section(self.record.task, summary)], brief=True, said=answer.cautions)
        say(reference_in_words(summary))
        self.say_end(summary, answer, f"Every case: {self.where}/cases.csv")
