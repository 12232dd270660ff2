"""`rayx analyze`: what a search found, and whether to believe it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from rayx.analysis.ensemble import analyze_ensemble
from rayx.core.errors import InputError
from rayx.core.feedback import collect_notices, notice
from rayx.core.summary import Summary
from rayx.defense.defending import TooFewTrials, defend_logs
from rayx.report.alternatives import alternatives_section
from rayx.report.architectures import architectures_section
from rayx.report.audit import audit_sections, witnesses_of
from rayx.report.contest import contest_sections
from rayx.report.defense import defense_section
from rayx.report.ensemble import ensemble_samples, ensemble_section
from rayx.report.groups import accuracy_section, rates_section
from rayx.report.multiplicity import multiplicity_sections, sample_table
from rayx.report.search import best_trial, by_group, failures_section, search_section
from rayx.report.section import Section
from rayx.report.uncertainty import uncertainty_section
from rayx.runs.alternatives import alternatives_in
from rayx.runs.contest import Contest
from rayx.runs.ensemble import FoundEnsemble
from rayx.runs.grouping import by_covers_test, by_sample_group, groups_of_cases, rates_by_group
from rayx.runs.rashomon import RashomonSet
from rayx.settings import AnalyzeSettings, DefendSettings, takes
from rayx.tables.exports import TABLE_SUFFIXES, check_target, export_table, save
from rayx.trials.choosing import are_trials, shortlist
from rayx.trials.joined import joined_predictions
from rayx.trials.log import Predictions, TrialLog
from rayx.trials.reading import Source, each_source, merge, objective, read_logs
from rayx.trials.scores import HCM
from rayx.trials.uncertainty import Uncertainty


class Analysis(Summary):
    """The summary of `analyze`, which also knows how to show itself."""

    sections: list[Section]


@takes(AnalyzeSettings)
def analyze(
    *sources: Source | Sequence[Source],
    compare: Sequence[Any] | None = None,
    report: str | Path | None = None,
    export_trials: str | Path | None = None,
    export_samples: str | Path | None = None,
    **options: Any,
) -> Analysis:
    """Summarise rayx runs, Tune folders or tables of trials, with whatever their logs support.

    >>> rayx.analyze("~/ray_results/exp", metric="loss", mode="min", report="exp.html").best

    Args:
        sources: Folders, files, URIs or pandas tables. Several are compared.
        compare: Two values of `group`, or names for two sources, to defend one against the other.
        report: Write a self-contained HTML report here.
        export_trials, export_samples: Write a row for each trial, or each test sample, as .csv or
            .parquet.
    """
    settings = AnalyzeSettings.parse(**options)
    check_target(report, (".html", ".htm"), each_source(sources))
    for target in (export_trials, export_samples):
        check_target(target, TABLE_SUFFIXES, each_source(sources))
    with collect_notices() as notices:
        logs = read_logs(sources, settings)
        log, goal = merge(logs), objective(logs, settings)
        column = (log.column(goal[0], "metric"), goal[1]) if goal else None
        group = _group(log, settings)
        defenses = _defenses(logs, compare, goal, settings)
        rashomon = _rashomon_sets(logs)
        contests = [Contest(e.record) for e in logs if e.record and e.record.kind == "contest"]
        steered = [e.record for e in logs if e.record and e.record.kind == "alternatives"]
        if len(contests) + len(steered) == len(logs):  # Witnesses make no ensemble.
            settings = settings.model_copy(update={"ensemble": False, "uncertainty": False})
        logged = joined_predictions(logs) if settings.ensemble or settings.uncertainty else {}
        searched = [
            FoundEnsemble(e.record) for e in logs if e.record and FoundEnsemble.is_in(e.record)
        ]
        if len(logs) == len(searched) == 1 and settings.order is None:
            settings = settings.model_copy(update={"order": searched[0].combined.r})
        if selected := bool(logged) and are_trials(logs) and settings.weights is None:
            logged = shortlist(logs, logged, settings.top, goal if settings.metric else None)
        elif settings.top:
            raise InputError(
                "--top chooses among trials that logged predictions, and takes no --weights."
            )
        ensemble = _ensemble(logged, settings, _member_numbers(logs), selected=selected)
        r = ensemble.r if ensemble else 1 if settings.order is None else settings.order
        weights: Any = settings.weights
        if ensemble and selected:
            weights = [
                trial in ensemble.selection for trial in next(iter(logged.values())).stack.ids
            ]
        # A Rashomon set is deployed as a mixture, so its scores are judged as one.
        deployed = 1 if rashomon and settings.order is None else r
        scored = (
            Uncertainty(logs, logged, deployed, weights)
            if logged and settings.uncertainty
            else None
        )
        of_uncertainty, scores_section = _uncertainty(logs, scored, settings)
    of_searches = [each.measures() for each in searched]
    measures = [found.measures() for found in rashomon]
    audit: list[Section] = []
    rates = None if settings.by is None else _rates(logs, searched, settings)
    if rates:
        audit.append((rates_section if "positive" in rates else accuracy_section)(rates))
    of_steered = [alternatives_in(record).measures() for record in steered]
    of_contests = [each.measures() for each in contests]
    for contest, own in zip(contests, of_contests, strict=True):
        of_cases = None if settings.by is None else groups_of_cases(contest, settings.by)
        own["groups"] = None if of_cases is None else contest.by(of_cases)
        audit += contest_sections(contest, own, of_cases)
    if len(rashomon) == 1:
        groups = None if settings.by is None else by_sample_group(rashomon[0], settings.by)
        measures[0] |= {"witnesses": witnesses_of(rashomon[0]), "groups": groups}
        audit += audit_sections(rashomon[0], measures[0]["witnesses"], groups)
    found = Analysis(
        trials=len(log.table),
        failed=int((log.table["status"] == "failed").sum()),
        skipped=dict(log.skipped),
        metrics=log.metrics,
    )
    if column:
        found.update(metric=column[0], mode=column[1], best=best_trial(log, *column))
        found.update({"groups": by_group(log, group, *column)} if group else {})
    sections = [
        *map(alternatives_section, of_steered),
        search_section(log, column, group, settings.scope) if len(steered) < len(logs) else None,
        architectures_section(searched, of_searches),
        *(
            multiplicity_sections(rashomon, measures)
            if rashomon or not (contests or steered)
            else ()
        ),
        *audit,
        *(map(defense_section, defenses) if defenses else [defense_section(None)]),
        ensemble_section(ensemble) if settings.ensemble else None,
        scores_section,
        failures_section(log, column[0] if column else None),
    ]
    found.sections = [section for section in sections if section]
    found.update(
        rashomon=measures[0] if len(measures) == 1 else measures or None,
        contest=of_contests[0] if len(of_contests) == 1 else of_contests or None,
        alternatives=of_steered[0] if len(of_steered) == 1 else of_steered or None,
        by=rates,
        nes=of_searches[0] if len(of_searches) == 1 else of_searches or None,
        ensemble=ensemble,
        uncertainty=of_uncertainty,
        defenses=defenses,
        findings=[finding for section in found.sections for finding in section.findings],
        notices=notices,
    )
    if export_samples:
        if len(rashomon) == 1:
            samples = sample_table(rashomon[0])
        elif len(contests) == 1:
            samples = contests[0].written
        elif logged:
            samples = ensemble_samples(logged.get("test") or logged["val"], r, weights)
            if logs[0].record and logs[0].record.about.data.splits:
                samples["sample"] = logs[0].record.samples("test")["id"]
        else:
            raise InputError(
                "--export-samples needs a Rashomon run, or trials that call rayx.log_predictions."
            )
        export_table(_with_u(samples, scored, settings), export_samples)
    if export_trials:
        export_table(log.table, export_trials)
    if report:
        of_runs = [n for each in logs if each.record for n in each.record.about.notices]
        write_report(report, log.name, found.sections, [*of_runs, *notices])
    written = {"report": report, "export_trials": export_trials, "export_samples": export_samples}
    found.update({name: str(path) for name, path in written.items() if path})
    return found


def write_report(path: str | Path, title: str, sections: list[Section], notices: list[str]) -> None:
    from rayx.report.page import render  # matplotlib takes a second to import.

    save(path, render(title, sections, notices).encode(errors="replace"))


def _group(log: TrialLog, settings: AnalyzeSettings) -> str | None:
    if settings.group:
        return log.column(settings.group)
    own = ["source", "experiment"] if log.record is None else ["contender"]
    return next((column for column in own if column in log.table), None)


def _defenses(
    logs: list[TrialLog],
    compare: Sequence[Any] | None,
    goal: tuple[str, str] | None,
    settings: AnalyzeSettings,
) -> list[Summary]:
    """The comparison that was asked for, or those that a sweep was run for."""
    given = DefendSettings.parse(
        **settings.model_dump(include=set(DefendSettings.model_fields), exclude_unset=True)
    )
    if compare:
        if goal is None:
            raise InputError("--compare needs a --metric.")
        return [defend_logs(logs, compare, goal, given)]
    record = logs[0].record
    if len(logs) > 1 or not goal or not record or record.kind != "sweep" or settings.average_over:
        return []
    present = set(logs[0].table.get("contender", ()))
    pairs = [pair for pair in record.about.settings["compare"] if present >= set(pair)]
    try:
        return [defend_logs(logs, pair, goal, given) for pair in pairs]
    except TooFewTrials as error:
        notice(str(error))
        return []


def _rates(
    logs: list[TrialLog], searched: list[FoundEnsemble], settings: AnalyzeSettings
) -> dict[str, Any] | None:
    """Of the run's own classifier: the one that it trained or started from, or its ensemble."""
    record = logs[0].record
    if len(logs) > 1 or not record or not (record.search or record.kind == "train" or searched):
        raise InputError(
            "--by needs the folder of one `rayx train`, `rashomon`, `contest`, `alternatives` or "
            "`nes`."
        )
    if not record.task.has_classes:
        if record.kind in ("rashomon", "contest"):
            return None
        raise InputError(f"--by gives the rates of a classifier, and this is {record.task.name}.")
    if record.kind == "contest" and not by_covers_test(record, settings.by):
        return None
    outputs = searched[0].test_outputs() if searched else record.reference("test")
    return rates_by_group(record, outputs, settings.by, settings.positive)


def _rashomon_sets(logs: list[TrialLog]) -> list[RashomonSet]:
    runs = [log for log in logs if log.record and log.record.kind == "rashomon"]
    return [RashomonSet(log.record, log.table["trial"]) for log in runs if log.record]


def _member_numbers(logs: list[TrialLog]) -> dict[Any, Any]:
    """From the ids of trials to the numbers that `--member` takes, for runs that have members."""
    numbers: dict[Any, Any] = {}
    for log in logs:
        if log.record and FoundEnsemble.is_in(log.record):
            trials = FoundEnsemble(log.record).trials
        elif log.record and log.record.kind == "rashomon":
            trials = RashomonSet(log.record).models["trial"].tolist()
        else:
            continue
        for at, trial in enumerate(trials):
            numbers |= {f"{log.name}/{trial}": f"{log.name}/{at}"} if len(logs) > 1 else {trial: at}
    return numbers


def _ensemble(
    logged: dict[str, Predictions],
    settings: AnalyzeSettings,
    numbers: dict[Any, Any],
    *,
    selected: bool,
) -> Summary | None:
    if not settings.ensemble or not logged or len(next(iter(logged.values())).stack) < 2:
        return None
    splits: Any = {split: (found.stack, found.labels) for split, found in logged.items()}
    return analyze_ensemble(
        **splits,
        weights=settings.weights,
        r=settings.order,
        size=settings.select,
        selected=selected,
        task=next(iter(logged.values())).task,
        names=[numbers.get(trial, trial) for trial in next(iter(logged.values())).stack.ids],
    )


def _uncertainty(
    logs: list[TrialLog], scored: Uncertainty | None, settings: AnalyzeSettings
) -> tuple[dict[str, Any] | None, Section | None]:
    if not settings.uncertainty:
        return None, None
    measures = scored.measures(settings) if scored else None
    return measures, uncertainty_section(scored, measures, logs[0].record)


def _with_u(
    samples: pd.DataFrame, scored: Uncertainty | None, settings: AnalyzeSettings
) -> pd.DataFrame:
    if scored is None or HCM not in scored.names:
        return samples
    judged = scored.splits[scored.judging]
    return samples.assign(
        u=judged.scores[HCM], variance=judged.variance, flag=scored.flags(HCM, settings)[0]
    )
