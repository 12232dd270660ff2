from typing import Annotated, Any

import typer

import rayx
from rayx.cli.command import OwnModel, RunFolder, command
from rayx.cli.printing import say
from rayx.settings import MemberSettings
from rayx.summary import Summary


def show(summary: Summary) -> None:
    what = (
        "One model"
        if summary.members == 1
        else f"{summary.members} models, to be combined with r = {summary.r:g}"
    )
    say(f"{what}: {summary.out}")


@command(show, MemberSettings)
def export(
    run: RunFolder,
    out: Annotated[
        str,
        typer.Option(
            metavar="FILE", help=".safetensors for your own class, or .pt2 for torch.export.load."
        ),
    ],
    model: OwnModel = None,
    **options: Any,
) -> Summary:
    """Write a member or an ensemble as a file that needs no rayx.

    Example: rayx export runs/a --member 0 --out member.safetensors
    """
    return rayx.export(run, out, model=model, **options)
