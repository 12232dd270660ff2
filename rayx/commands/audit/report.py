"""The audit's report: its own findings, and those of the runs inside it."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rayx.commands.alternatives.report import AlternativesReport
from rayx.commands.audit import findings
from rayx.commands.audit.run import REPORT, AuditRun
from rayx.commands.audit.settings import AuditSettings
from rayx.commands.stability.report import StabilityReport
from rayx.commands.stability.sections import stability_sections
from rayx.core.summary import Summary
from rayx.report.cases import explored
from rayx.report.contents import page_of, write_report
from rayx.report.groups import accuracy_section, rates_section
from rayx.report.run_report import Measures, RunReport
from rayx.report.section import Answer, Section
from rayx.report.study import Study
from rayx.report.terminal import say, say_answer, say_next
from rayx.settings import AnalyzeSettings


class AuditReport(RunReport):
    run: AuditRun
    settings_class = AuditSettings
    has_measures = True

    @cached_property
    def measures(self) -> Measures:
        return self.record.summary or self.run.measures(
            {"stability": "The audit has not finished."}
        )

    def answers(self) -> list[Answer]:
        run, measures = self.run, self.measures
        found = [findings.of_requirements(measures), *findings.of_performance(run, measures)]
        if run.stability and run.on_test:
            stable = StabilityReport(run.stability)
            answer = stable.answer_for(run.on_test, measures["stability"])
            found.append(
                replace(
                    answer, question="Would retraining change its decisions?", advice="", command=""
                )
            )
            if measures["cases"]:
                answer = stable.answer_for(run.stability.found, run.stability.summary)
                question = "Would it change the cases that you asked about?"
                found.append(replace(answer, question=question, advice="", command="", cautions=()))
        found.append(findings.of_groups(measures))
        found += AlternativesReport(run.alternatives).answers() if run.alternatives else []
        found += [findings.of_drift(run, measures), findings.of_what_is_left_out(measures)]
        return [answer for answer in found if answer]

    def sections(self) -> list[Section]:
        run, measures, reference = self.run, self.measures, self.measures["reference"]
        found = [findings.performance_section(run, measures)]
        found += stability_sections(run.on_test, measures["stability"]) if run.on_test else []
        if "groups" in reference:
            found.append(
                (rates_section if "positive" in reference else accuracy_section)(reference)
            )
        return [
            *found,
            *(AlternativesReport(run.alternatives).sections() if run.alternatives else ()),
        ]

    def cases(self) -> dict[str, Any]:
        run, record, task = self.run, self.record, self.record.task
        columns = {
            "sample": record.samples("test")["id"],
            "label": task.text(record.labels("test")),
        }
        columns["reference"] = task.text(task.decide(record.reference("test")))
        columns["output"], rank = run.scores("test"), np.arange(len(columns["sample"]))
        if run.on_test:
            columns["chance"], rank = run.on_test.chance, -run.on_test.chance
        if run.alternatives and (chosen := run.alternatives.chosen):
            columns["alternative"] = task.text(
                task.decide(run.alternatives.members[chosen[0]].outputs())
            )
        return explored(
            pd.DataFrame(columns), record.cells("test"), run.groups, record.thumbnails(), None, rank
        )

    def inputs(self) -> list[str]:
        words, about = super().inputs(), self.record.about
        words = ["--scores", about.model.name, *words[2:]] if self.run.has_only_test else words
        protected = about.groups.get("protected")
        return [*words, *(["--protected", ",".join(protected)] if protected else [])]

    @staticmethod
    def forecast(summary: Summary) -> str:
        return "The model and the data can be audited. `rayx stability --check` times the refits."

    def show(self, summary: Summary) -> None:
        for answer in self.answers()["requirements" in summary :]:
            say_answer(answer)
            say()
        say(f"Report: {summary.report}", "bold")
        flags = "--data", "NEW", "--coverage", 0.9, "--out", "predictions.csv"
        say_next(
            "Read the report. To decide new cases, with a guarantee:",
            self.command_on_it("predict", *flags),
        )


def write_page(run: AuditRun) -> str:
    """Write the report into the run's folder, and return where it is."""
    settings, log = AnalyzeSettings(), run.log(run.record.root.name)
    study = Study([log], [AuditReport(run, log, settings)], settings, None)
    page = page_of(study, None, list(run.summary["notices"]))
    write_report(
        file := f"{run.where}/{REPORT}", replace(page, title=f"Audit: {page.title}", signed=True)
    )
    return file
