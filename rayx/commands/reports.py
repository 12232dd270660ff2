"""The report of a run, as its command writes it."""

from typing import Any

from rayx.commands import COMMANDS, part
from rayx.deployment.run import Run
from rayx.report.run_report import RunReport
from rayx.settings import AnalyzeSettings
from rayx.trials.log import TrialLog


def report_of(
    run: Run, log: TrialLog | None = None, settings: AnalyzeSettings | None = None
) -> RunReport:
    kind = run.record.kind
    return (part(kind, "report") if kind in COMMANDS else RunReport)(run, log, settings)


def reports_of(
    logs: list[TrialLog], runs: dict[str, Run], settings: AnalyzeSettings
) -> list[RunReport]:
    """Of those logs that have a run by their name, in the order of the commands."""
    order = {name: at for at, name in enumerate(COMMANDS)}
    reports = [report_of(runs[log.name], log, settings) for log in logs if log.name in runs]
    return sorted(reports, key=lambda report: order.get(report.record.kind, 0))


def measures_by_command(reports: list[RunReport]) -> dict[str, Any]:
    """For `analyze --json`: a run's measures, or a list of several runs', or None."""
    found: dict[str, Any] = {}
    for name in (name for name in COMMANDS if part(name, "report").has_measures):
        each = [own.measures for own in reports if own.record.kind == name and own.measures]
        found[name] = each[0] if len(each) == 1 else each or None
    return found
