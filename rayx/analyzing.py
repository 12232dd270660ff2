"""`rayx analyze`, `defend` and `read_trials`: what searches found, and whether to believe it."""

import html
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from rayx.commands.reports import measures_by_command, reports_of
from rayx.commands.run import open_run
from rayx.core.credentials import without_credentials
from rayx.core.errors import InputError, nearest
from rayx.core.feedback import collect_notices
from rayx.core.objectives import each_of
from rayx.core.summary import Summary
from rayx.deployment.run import Run
from rayx.report.contents import page_of, write_report
from rayx.report.ensemble import ensemble_samples
from rayx.report.rule import unusual_terms
from rayx.report.section import Report, Section
from rayx.report.study import Study
from rayx.runs.targets import check_target
from rayx.settings import AnalyzeSettings, DefendSettings, ReadSettings, takes
from rayx.tables.exports import TABLE_SUFFIXES, export_table
from rayx.trials.defense.defending import defend_logs
from rayx.trials.defense.models import compare_models
from rayx.trials.log import TrialLog
from rayx.trials.reading import Source, each_source, merge, objective, read_logs
from rayx.trials.scores import HCM


class Analysis(Summary):
    """The summary of `analyze`, which also knows how to show itself."""

    sections: list[Section]
    page: Report

    def _repr_html_(self) -> str:
        """For a notebook. The frame keeps the page's style and script to itself."""
        from rayx.report.page import render  # matplotlib takes a second to import.

        page, style = html.escape(render(self.page)), "width:100%;height:40rem;border:0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


@takes(AnalyzeSettings)
def analyze(
    *sources: Source | Sequence[Source],
    compare: Sequence[Any] | None = None,
    report: str | Path | None = None,
    export_trials: str | Path | None = None,
    export_samples: str | Path | None = None,
    **options: Any,
) -> Analysis:
    """Summarise rayx runs, Tune folders or other logs of trials, with whatever they support.

    >>> rayx.analyze("~/ray_results/exp", metric="loss", mode="min", report="exp.html").best
    >>> rayx.analyze("optuna.db").importance
    >>> rayx.analyze("trials.csv", metric=["loss", "size"], mode=["min", "min"]).front

    Args:
        sources: Folders, files, URIs or pandas tables. Several are compared.
        compare: Two values of `group`, or names for two sources, to defend one against the other.
        report: Write a self-contained HTML report here.
        export_trials, export_samples: Write a row for each trial, or each test sample, as .csv or
            .parquet.
    """
    settings = AnalyzeSettings.parse(**options)
    check_target(report, (".html", ".htm"))
    for target in (export_trials, export_samples):
        check_target(target, TABLE_SUFFIXES)
    if export_trials and export_samples and _is_one_file(export_trials, export_samples):
        raise InputError("--export-trials and --export-samples name one file. Give each its own.")
    with collect_notices() as notices:
        logs, runs = _read(sources, settings)
        study = Study(logs, reports_of(logs, runs, settings), settings, compare)
        found = Analysis(study.measures, **measures_by_command(study.reports))
        where = [str(s) for s in each_source(sources) if isinstance(s, str | Path)]
        folder = without_credentials(where[0]) if len(where) == len(logs) == 1 else None
        found.page = page_of(study, folder, notices)
    found.sections = found.page.sections
    found.update(
        answers=[answer.saved() for answer in found.page.answers],
        findings=[finding for section in found.sections for finding in section.findings],
        terms=[
            *dict.fromkeys(s for log in study.logs if log.record for s in unusual_terms(log.record))
        ],
        notices=notices,
    )
    if export_samples:
        export_table(_samples(study), export_samples)
    if export_trials:
        export_table(study.log.table, export_trials)
    if report:
        write_report(report, found.page)
    written = {"report": report, "export_trials": export_trials, "export_samples": export_samples}
    found.update({name: without_credentials(str(at)) for name, at in written.items() if at})
    return found


def _read(sources: Sequence[Any], settings: ReadSettings) -> tuple[list[TrialLog], dict[str, Run]]:
    """A log for each source, and by their names those that are rayx's own runs."""
    runs: dict[str, Run] = {}
    logs = read_logs(
        sources, settings, lambda at, name: runs.setdefault(name, open_run(at)).log(name)
    )
    return logs, runs


def _is_one_file(first: str | Path, second: str | Path) -> bool:
    return Path(first).expanduser().resolve() == Path(second).expanduser().resolve()


def _samples(study: Study) -> pd.DataFrame:
    """A row for each test sample, or each case."""
    if study.models:
        return study.models.all_cases()
    own = [table for report in study.reports if (table := report.samples()) is not None]
    if len(own) == 1:
        samples = own[0]
    elif logged := study.logged:
        samples = ensemble_samples(logged.get("test") or logged["val"], study.r, study.weights)
        if (record := study.logs[0].record) and record.about.data.splits:
            samples["sample"] = record.samples("test")["id"]
    else:
        raise InputError(
            "--export-samples needs one run that has samples, or trials that call "
            "rayx.log_predictions."
        )
    if (scored := study.scored) is None or HCM not in scored.names:
        return samples
    judged = scored.splits[scored.judging]
    return samples.assign(
        u=judged.scores[HCM], variance=judged.variance, flag=scored.flags(HCM, study.settings)[0]
    )


@takes(ReadSettings, gate=False)
def read_trials(*sources: Source | Sequence[Source], **options: Any) -> pd.DataFrame:
    """A row for each trial of anything that `analyze` reads.

    >>> trials = rayx.read_trials("~/ray_results/exp", where="lr<0.1")
    >>> trials.attrs["skipped"]

    The columns are `trial`, `status`, the hyperparameters as `config/…`, and the metrics; with
    several sources, `source` too. Ray is not needed and nothing is unpickled.
    """
    settings = ReadSettings.parse(**options)
    log = merge(_read(sources, settings)[0])
    for metric in settings.metric or ():
        log.column(metric, "metric")
    table = log.table.reset_index(drop=True)
    table.attrs["skipped"] = dict(log.skipped)
    return table


@takes(DefendSettings)
def defend(
    *sources: Source | Sequence[Source],
    compare: Sequence[Any] | None = None,
    export_samples: str | Path | None = None,
    **options: Any,
) -> Summary:
    """Does "A beats B" survive another search? One `conclusion` with a known error rate, and the
    verdicts of the vote and of the (K, R) split.

    >>> rayx.defend("trials.csv", group="optimizer", compare=("SGD", "Adam"), metric="accuracy")
    >>> rayx.defend("runs/new", "runs/old", metric="loss", mode="min").conclusion["winner"]
    >>> rayx.defend("runs/champion", "runs/challenger", metric="test_auc").means

    With `group`, each source holds both contenders, and all sources must agree. Without it, the
    two sources are A and B. `rule` may be a function `rule(a, b)` of two arrays of the metric.

    Two runs that each stand for one model or ensemble are compared over their test samples, and
    `export_samples` writes those on which they differ, as .csv or .parquet.
    """
    settings = DefendSettings.parse(**options)
    with collect_notices() as notices:
        logs, _ = _read(sources, settings)
        if len(metrics := settings.metric or each_of(logs[0].searched_for.get("metric"))) > 1:
            raise InputError(f"Name the one --metric to compare. {nearest('', metrics)}")
        if any(log.stands_for for log in logs):
            check_target(export_samples, TABLE_SUFFIXES)
            found = compare_models(logs, compare, settings)
            if export_samples:
                export_table(found.all_cases(), export_samples)
                found["export_samples"] = str(export_samples)
            return Summary(found, notices=notices)
        if export_samples:
            raise InputError("--export-samples is for two runs that each stand for one model.")
        goal = objective(logs, settings)
        if goal is None:
            raise InputError(f"Name the --metric to compare. {nearest('', logs[0].metrics)}")
        return Summary(defend_logs(logs, compare, goal, settings), notices=notices)
