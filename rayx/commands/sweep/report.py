"""What is said of a sweep."""

from collections.abc import Sequence
from typing import Any

from rayx.core.errors import plural
from rayx.core.summary import Summary
from rayx.report.defense import defense_section
from rayx.report.provenance import command
from rayx.report.run_report import RunReport
from rayx.report.terminal import (
    say,
    say_next,
    say_usage,
    show_sections,
)


class SweepReport(RunReport):
    def comparisons(self) -> list[Sequence[Any]]:
        return self.record.about.settings["compare"]

    def repeat_command(self) -> str:
        seed = self.record.about.settings.get("seed", 0)
        return command("sweep", "SPEC.yaml", "--seed", seed, "--out", "NEW")

    @staticmethod
    def forecast(summary: Summary) -> str:
        return (
            f"The sweep is valid: {plural(summary.trials, 'trial')} after at most "
            f"{summary.most_coarse_trials:,} coarse ones, {summary.evaluators} at a time."
        )

    def show(self, summary: Summary) -> None:
        show_sections([defense_section(found) for found in summary.defenses], brief=True)
        say_usage(summary)
        say(f"Run folder: {self.where}")
        say_next("See the ranges, the budgets and the ensemble:", self.report_command)
