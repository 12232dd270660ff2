from typing import Annotated, Any

import typer

import rayx
from rayx.cli.command import Check, Out, ResumeIfExists, command
from rayx.cli.printing import say, say_usage, show_sections
from rayx.settings import SweepSettings
from rayx.summary import Summary


def show(summary: Summary) -> None:
    if "defenses" not in summary:
        say(
            f"The sweep is valid: {summary.trials:,} trials after at most "
            f"{summary.most_coarse_trials:,} coarse ones, {summary.evaluators} at a time."
        )
        return
    from rayx.report.defense import defense_section

    show_sections([defense_section(found) for found in summary.defenses], brief=True)
    say_usage(summary)
    say(f"Run folder: {summary.out}")


@command(show, SweepSettings)
def sweep(
    spec: Annotated[
        str, typer.Argument(metavar="SPEC.yaml", help="The contenders and their ranges.")
    ],
    out: Out,
    resume_if_exists: ResumeIfExists = False,
    check: Check = False,
    **options: Any,
) -> Summary:
    """Run seed-paired random searches for several contenders, and defend the comparison.

    Example: rayx sweep examples/optimizers.yaml --out runs/optimizers
    """
    return rayx.sweep(
        spec, out, resume_if_exists=resume_if_exists, check=check, progress=True, **options
    )
