from typing import Annotated, Any

import typer

import rayx
from rayx.cli.command import Compare, Sources, command
from rayx.cli.printing import say, show_sections
from rayx.settings import AnalyzeSettings
from rayx.summary import Summary


def _file(help: str) -> Any:
    return typer.Option(metavar="FILE", help=help)


def show(summary: Summary) -> None:
    show_sections(summary.sections, brief=True)
    for key in ("export_trials", "export_samples", "report"):
        if key in summary:
            say(f"{key.removeprefix('export_').capitalize()}: {summary[key]}")


@command(show, AnalyzeSettings)
def analyze(
    sources: Sources,
    report: Annotated[str | None, _file("Write a self-contained .html report.")] = None,
    export_trials: Annotated[str | None, _file("Write the trials as .csv or .parquet.")] = None,
    export_samples: Annotated[str | None, _file("Write the test samples likewise.")] = None,
    compare: Compare = None,
    **options: Any,
) -> Summary:
    """Say what a search found: a rayx run, anyone's Tune folder, or a table of trials.

    Example: rayx analyze ~/ray_results/exp --metric loss --mode min --report exp.html
    """
    files = {"report": report, "export_trials": export_trials, "export_samples": export_samples}
    return rayx.analyze(*sources, compare=compare, **files, **options)
