"""What is said of a search on the user's own trainable."""

from rayx.core.errors import plural
from rayx.core.summary import Summary, amount
from rayx.report.answers import of_the_best
from rayx.report.ensemble import ensemble_finding
from rayx.report.front import front_table
from rayx.report.provenance import YOUR_CODE
from rayx.report.run_report import RunReport
from rayx.report.section import Section, cell
from rayx.report.terminal import say, say_answer, say_next, say_usage, show_sections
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
        traded = of_the_best(summary, self.command_on_it) if _is_a_trade_off(summary) else None
        if traded:
            say_answer(traded)
            show_sections(
                [Section("", parts=[front_table(summary)])] if summary.get("front") else []
            )
        elif best := summary["best"]:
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
        if traded and traded.advice and (self.record.weighted or not traded.command):
            say_next(traded.advice, traded.command)
        elif summary.get("selection"):
            what = "model" if traded else "ensemble"
            say_next(f"Keep the {what}:", self.command_on_it("export", "--out", f"{what}.pt2"))
        else:
            say_next("See the trials:", self.report_command)


def _is_a_trade_off(summary: Summary) -> bool:
    return "front" in summary or "constraints" in summary
