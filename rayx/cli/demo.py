from typing import Annotated

import typer

import rayx
from rayx.cli import rashomon, train
from rayx.cli.command import command
from rayx.cli.printing import say
from rayx.summary import Summary


def show(summary: Summary) -> None:
    for title, show_part, part in (
        ("A model to audit (rayx train)", train.show, summary.train),
        (
            "Which equally good models disagree with it? (rayx rashomon)",
            rashomon.show,
            summary.rashomon,
        ),
    ):
        say(f"\n{title}", "bold underline")
        show_part(part)


@command(show)
def demo(
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="Where to write. Default: runs/demo-N.")
    ] = None,
) -> Summary:
    """Try rayx on scikit-learn's digits. Nothing is downloaded.

    Example: rayx demo --out runs/tour
    """
    return rayx.demo(out, progress=True)
