"""Which answers, sections and cases a study's report has, and in what order."""

from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from rayx.report import answers
from rayx.report.cases import of_predictions
from rayx.report.defense import defense_section
from rayx.report.ensemble import ensemble_section
from rayx.report.front import front_section
from rayx.report.groups import accuracy_section, rates_section
from rayx.report.provenance import YOUR_CODE, audited, command, model_name
from rayx.report.reasons import by_metric, of_reasons, reasons_section
from rayx.report.run_report import RunReport
from rayx.report.search import failures_section, search_section
from rayx.report.section import Answer, Report, Section, Table, chart_of
from rayx.report.study import Study
from rayx.report.uncertainty import uncertainty_section
from rayx.runs.grouping import groups_of_test
from rayx.settings import AnalyzeSettings
from rayx.tables.exports import save
from rayx.trials.choosing import cut_short
from rayx.trials.log import TrialLog


def _run_name(study: Study, report: RunReport) -> str:
    """What tells a run from the others that are analyzed, and its model from theirs."""
    if study.alone:
        return ""
    model = model_name(report.record)
    return f"run {report.name}" + f", where your model is {model}" * bool(model)


def _of_runs(study: Study) -> tuple[list[Answer], list[Section]]:
    """What the runs' own commands say of them."""
    found, sections = [], []
    for _, each in groupby(study.measured, type):
        alike = list(each)
        together = alike[0].side_by_side(alike) if len(alike) > 1 else []
        sections += together
        for report in alike:
            run = _run_name(study, report)
            found += [replace(own, run=run) for own in report.answers()]
            sections += [] if together else [replace(own, run=run) for own in report.sections()]
    return found, sections


def _of_logs(study: Study, folder: str | None) -> tuple[list[Answer], list[Section]]:
    """What any log of trials supports. `folder` is the one source as the user named it, for the
    commands to run next.
    """
    settings, log, measures = study.settings, study.log, study.measures
    found, suggest = list(map(answers.of_defense, study.defenses)), _suggesting(study, folder)
    best, sections = _of_the_search(study, suggest)
    found += [] if any("data_sets" in own for own in study.defenses) else best
    sections += list(map(defense_section, study.defenses)) or [defense_section(None)]
    combined = [_run_name(study, report) for report in study.reports if report.combines]
    run = combined[0] if len(combined) == 1 and len(study.reports) == len(study.logs) else ""
    if settings.ensemble:
        sections.append(replace(ensemble_section(study.ensemble), run=run))
        if study.ensemble and not any(report.combines for report in study.measured):
            answer = answers.of_ensemble(study.ensemble, suggest)
            found.append(replace(answer, chart=chart_of(sections[-1]), run=run))
    if settings.uncertainty:
        own = uncertainty_section(study.scored, measures["uncertainty"], study.logs[0].record)
        sections.append(replace(own, run=run))
        if measures["uncertainty"]:
            answer = answers.of_uncertainty(measures["uncertainty"], suggest)
            found.append(replace(answer, chart=chart_of(own), cautions=own.warnings, run=run))
    failures = failures_section(log, measures.get("metric"))
    return found, [*sections, *filter(None, [failures])]


def _of_the_search(
    study: Study, suggest: answers.Suggest | None
) -> tuple[list[Answer], list[Section]]:
    """The best trial or the front, and the hyperparameters that mattered."""
    log, objectives, measures = study.log, study.objectives, study.measures
    if not objectives and len(study.measured) >= len(study.logs):
        return [], []
    sections = [search_section(log, objectives, study.group, study.settings.scope)]
    if not objectives:
        return [], sections
    sections += [] if objectives.is_plain else [front_section(log, objectives, measures)]
    best = answers.of_the_best(measures, suggest)
    found = [replace(best, chart=chart_of(sections[-1]))] if best else []
    sound, stopped = measures["trials"] - measures["failed"], int(cut_short(log).sum())
    found += [
        of_reasons(own, sound, stopped, edges=not at)
        for at, own in enumerate(by_metric(study.importance))
    ]
    return found, sections + [reasons_section(study.importance)] * study.settings.importance


def _suggesting(study: Study, folder: str | None) -> answers.Suggest | None:
    """None where there are no models to run a command on."""
    if report := study.alone:
        has_models = report.record.has_reference or report.record.weighted
        return report.command_on_it if has_models else None
    if folder is None or not study.logs[0].tune_trials:
        return None
    return lambda name, *flags: command(name, folder, "--model", YOUR_CODE, *flags)


def _cases_of(study: Study) -> list[dict[str, Any]]:
    """For the explorer of each run that knows its samples."""
    return [
        own | {"run": _run_name(study, report)}
        for report in study.reports
        if report.record.about.data.splits and report.record.shows_samples
        if (own := report.cases() or _predictions_of(study, report))
    ]


def _predictions_of(study: Study, report: RunReport) -> dict[str, Any] | None:
    """The cases of a run whose command has none of its own."""
    if report.log and not study.alone:
        study = Study([report.log], [report], AnalyzeSettings(), None)
    if not ((scored := study.scored) and "test" in scored.splits):
        return None
    score, by = study.measures["uncertainty"]["recommended"], study.settings.by
    groups = None if by is None else groups_of_test(report.record, by)
    return of_predictions(scored, score or scored.task.plain_score, report.record, groups)


def _audited(log: TrialLog, study: Study) -> Table:
    for report in study.reports:
        if report.log is log:
            return audited(log, (report.measures or {}).get("within"), report.repeat_command())
    return audited(log)


def write_report(path: str | Path, report: Report) -> None:
    from rayx.report.page import render

    save(path, render(report).encode(errors="replace"))


def page_of(study: Study, folder: str | None, notices: list[str]) -> Report:
    """`folder` is the one source as the user named it, and `notices` are the analysis's own."""
    (found, sections), (more, details) = _of_runs(study), _of_logs(study, folder)
    if study.models:  # The comparison that was asked for leads.
        found, more = more, found
    if rates := study.rates:
        sections.insert(0, (rates_section if "positive" in rates else accuracy_section)(rates))
    of_runs = [
        own if study.alone else f"{log.name}: {own}"
        for log in study.logs
        if log.record
        for own in log.record.about.notices
    ]
    tables, cases = [_audited(log, study) for log in study.logs], partial(_cases_of, study)
    return Report(
        study.log.name, found + more, tables, sections + details, [*of_runs, *notices], cases
    )
