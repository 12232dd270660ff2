from typing import Annotated, Any

import typer

import rayx
from rayx.cli import nes, rashomon, sweep
from rayx.cli.command import RunFolder, command
from rayx.settings import ResumeSettings
from rayx.summary import Summary

_Again = Annotated[str | None, typer.Option(help="Only if it has moved, or was file.py:function.")]


def show(summary: Summary) -> None:
    (rashomon if "ambiguity" in summary else sweep if "defenses" in summary else nes).show(summary)


@command(show, ResumeSettings)
def resume(
    run: RunFolder,
    model: Annotated[
        str | None,
        typer.Option(help="file.py:function, if the run used your own model, space or trainable."),
    ] = None,
    weights: _Again = None,
    data: _Again = None,
    val: _Again = None,
    test: _Again = None,
    ood: _Again = None,
    **options: Any,
) -> Summary:
    """Continue an interrupted search, or extend a finished one.

    Example: rayx resume runs/a --budget 2000
    """
    given = {"model": model, "weights": weights, "data": data, "val": val, "test": test, "ood": ood}
    return rayx.resume(run, **given, progress=True, **options)
