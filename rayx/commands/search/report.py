"""What is said of a search on the user's own trainable."""

from rayx.core.errors import plural
from rayx.core.summary import Summary, amount
from rayx.report.ensemble import ensemble_finding
from rayx.report.provenance import YOUR_CODE
from rayx.report.run_report import RunReport
from rayx.report.section import cell
from rayx.report.terminal import say, say_next, say_usage
from rayx.settings.pool import TuningSettings


class SearchReport(RunReport):
    settings_class = TuningSettings

    def inputs(self) -> list[str]:
        return ["--trainable", YOUR_CODE, "--space", YOUR_CODE]

    @staticmethod
    def forecast(summary: Summary) -> str:
        trials = plural(summary.trials, "trial")
        return f"The search is valid: {trials}, {summary.evaluators} at a time."

    def show(self, summary: Summary) -> None:
        if best := summary["best"]:
            config = ", ".join(f"{name} = {cell(value)}" for name, value in best["config"].items())
            say(
                f"The best of {plural(summary.trials, 'trial')} has {summary.metric} "
                f"{amount(best['value'])}: {config}.",
                "bold",
            )
        if summary.ensemble:
            say(ensemble_finding(summary.ensemble))
        say_usage(summary)
        say(f"Run folder: {self.where}")
        if "selection" in summary:
            say_next("Keep the ensemble:", self.command_on_it("export", "--out", "ensemble.pt2"))
        else:
            say_next("See the trials:", self.report_command)
