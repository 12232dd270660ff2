"""Which answers, sections and cases a study's report has, and in what order."""

from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from rayx.report import answers
from rayx.report.cases import of_predictions
from rayx.report.defense import defense_section
from rayx.report.ensemble import ensemble_section
from rayx.report.groups import accuracy_section, rates_section
from rayx.report.provenance import YOUR_CODE, audited, command
from rayx.report.search import failures_section, search_section
from rayx.report.section import Answer, Report, Section, Table
from rayx.report.study import Study
from rayx.report.uncertainty import uncertainty_section
from rayx.runs.grouping import groups_of_test
from rayx.tables.exports import save
from rayx.trials.log import TrialLog


def sections_of(study: Study) -> list[Section]:
    settings, log, column, rates = study.settings, study.log, study.column, study.rates
    sections = [
        (rates_section if "positive" in rates else accuracy_section)(rates) if rates else None
    ]
    for _, alike in groupby(study.measured, type):
        first, *others = alike
        sections += first.side_by_side([first, *others]) if others else first.sections()
    if column or len(study.measured) < len(study.logs):
        sections.append(search_section(log, column, study.group, settings.scope))
    uncertainty = study.scored, study.measures["uncertainty"], study.logs[0].record
    sections += [
        *(list(map(defense_section, study.defenses)) or [defense_section(None)]),
        ensemble_section(study.ensemble) if settings.ensemble else None,
        uncertainty_section(*uncertainty) if settings.uncertainty else None,
        failures_section(log, column[0] if column else None),
    ]
    return [section for section in sections if section]


def answers_of(study: Study, folder: str | None) -> list[Answer]:
    """`folder` is the one source as the user named it, for the commands to run next."""
    found = [answer for report in study.measured for answer in report.answers()]
    found += map(answers.of_defense, study.defenses)
    measures, suggest = study.measures, _suggesting(study, folder)
    if measures.get("best"):
        found.append(answers.of_best_trial(measures))
    if study.ensemble and not any(report.combines for report in study.measured):
        found.append(answers.of_ensemble(study.ensemble, suggest))
    if measures["uncertainty"]:
        found.append(answers.of_uncertainty(measures["uncertainty"], suggest))
    return found


def _suggesting(study: Study, folder: str | None) -> answers.Suggest | None:
    """None where there are no models to run a command on."""
    if report := study.alone:
        has_models = report.record.has_reference or report.record.weighted
        return report.command_on_it if has_models else None
    if folder is None:
        return None
    return lambda name, *flags: command(name, folder, "--model", YOUR_CODE, *flags)


def cases_of(study: Study) -> dict[str, Any] | None:
    """For the explorer, if a single run is analyzed that knows its samples."""
    report, by, scored = study.alone, study.settings.by, study.scored
    if not (report and report.record.about.data.splits and report.record.shows_samples):
        return None
    if (own := report.cases()) or not (scored and "test" in scored.splits):
        return own
    score = study.measures["uncertainty"]["recommended"] or scored.task.plain_score
    groups = None if by is None else groups_of_test(report.record, by)
    return of_predictions(scored, score, report.record, groups)


def _audited(log: TrialLog, study: Study) -> Table:
    for report in study.reports:
        if report.log is log:
            return audited(log, (report.measures or {}).get("within"), report.repeat_command())
    return audited(log)


def write_report(path: str | Path, report: Report) -> None:
    from rayx.report.page import render

    save(path, render(report).encode(errors="replace"))


def page_of(study: Study, folder: str | None, notices: list[str]) -> Report:
    """`folder` is as for `answers_of`, and `notices` are those of the analysis itself."""
    sections, found = sections_of(study), answers_of(study, folder)
    of_runs = [own for log in study.logs if log.record for own in log.record.about.notices]
    tables, cases = [_audited(log, study) for log in study.logs], partial(cases_of, study)
    return Report(study.log.name, found, tables, sections, [*of_runs, *notices], cases)
