from typing import Annotated

import typer

import rayx
from rayx.cli import nes, rashomon, sweep, train
from rayx.cli.command import command
from rayx.cli.printing import say, show_sections
from rayx.summary import Summary


def show(summary: Summary) -> None:
    from rayx.report.ensemble import ensemble_section
    from rayx.report.uncertainty import findings

    say("\nA model to audit (rayx train)", "bold underline")
    train.show(summary.train)
    say("\nWhich equally good models disagree with it? (rayx rashomon)", "bold underline")
    rashomon.show(summary.rashomon)
    say("\nWhich ensemble should I train? (rayx nes)", "bold underline")
    nes.show(summary.nes)
    say(
        "\nWhich of its predictions should I distrust? (rayx analyze, rayx predict)",
        "bold underline",
    )
    for finding in findings(summary.uncertainty):
        say(finding)
    say("\nDoes Adam beat SGD? (rayx sweep, rayx defend)", "bold underline")
    sweep.show(summary.sweep)
    say("\nHow are the sweep's models best combined? (rayx analyze)", "bold underline")
    show_sections([ensemble_section(summary.ensemble)], brief=True)
    say(f"\nReport: {summary.report}", "bold")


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
