"""`rayx analyze`: what a search found, and whether to believe it."""

import html
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from rayx.commands.rashomon.sections import sample_table
from rayx.core.credentials import without_credentials
from rayx.core.errors import InputError
from rayx.core.feedback import collect_notices
from rayx.core.summary import Summary
from rayx.report.contents import answers_of, cases_of, sections_of
from rayx.report.ensemble import ensemble_samples
from rayx.report.provenance import audited
from rayx.report.rule import unusual_terms
from rayx.report.section import Report, Section
from rayx.report.study import Study
from rayx.runs.targets import check_target
from rayx.settings import AnalyzeSettings, takes
from rayx.tables.exports import TABLE_SUFFIXES, export_table, save
from rayx.trials.reading import Source, each_source, read_logs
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
    check_target(report, (".html", ".htm"))
    for target in (export_trials, export_samples):
        check_target(target, TABLE_SUFFIXES)
    if export_trials and export_samples and _is_one_file(export_trials, export_samples):
        raise InputError("--export-trials and --export-samples name one file. Give each its own.")
    with collect_notices() as notices:
        study = Study(read_logs(sources, settings), settings, compare)
        found = Analysis(study.measures)
        found.sections = sections_of(study)
    where = [without_credentials(str(s)) for s in each_source(sources) if isinstance(s, str | Path)]
    of_runs = [n for log in study.logs if log.record for n in log.record.about.notices]
    found.page = Report(
        study.log.name,
        answers_of(study, where if len(where) == len(study.logs) else None),
        [audited(log, study.within.get(log.name)) for log in study.logs],
        found.sections,
        [*of_runs, *notices],
        partial(cases_of, study),
    )
    found.update(
        answers=list(map(asdict, found.page.answers)),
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


def _is_one_file(first: str | Path, second: str | Path) -> bool:
    return Path(first).expanduser().resolve() == Path(second).expanduser().resolve()


def write_report(path: str | Path, report: Report) -> None:
    from rayx.report.page import render

    save(path, render(report).encode(errors="replace"))


def _samples(study: Study) -> pd.DataFrame:
    """A row for each test sample, or each case."""
    if len(study.rashomon) == 1:
        samples = sample_table(study.rashomon[0])
    elif len(study.contests) == 1:
        samples = study.contests[0].written
    elif logged := study.logged:
        samples = ensemble_samples(logged.get("test") or logged["val"], study.r, study.weights)
        if (record := study.logs[0].record) and record.about.data.splits:
            samples["sample"] = record.samples("test")["id"]
    else:
        raise InputError(
            "--export-samples needs a Rashomon run, or trials that call rayx.log_predictions."
        )
    if (scored := study.scored) is None or HCM not in scored.names:
        return samples
    judged = scored.splits[scored.judging]
    return samples.assign(
        u=judged.scores[HCM], variance=judged.variance, flag=scored.flags(HCM, study.settings)[0]
    )
