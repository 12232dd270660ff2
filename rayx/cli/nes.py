from typing import Annotated, Any

import typer

import rayx
from rayx.cli.command import Check, Data, Ood, Out, ResumeIfExists, Test, Val, command
from rayx.cli.printing import duration, say, say_usage, table
from rayx.settings import NESSettings
from rayx.summary import Summary


def show(summary: Summary) -> None:
    if "estimated_seconds" in summary:
        say(
            f"{summary.trainings:,} trainings on {summary.evaluators} evaluator(s) would take "
            f"about {duration(summary.estimated_seconds)}: {duration(summary.seconds_per_proxy)} "
            f"for a proxy and {duration(summary.seconds_per_member)} for a member."
        )
        return
    from rayx.report.architectures import findings

    first, *rest = findings(summary)
    say(first, "bold")
    for finding in rest:
        say(finding)
    table(
        (
            (m["trial"], f"{m['test_accuracy']:.2%}", f"{m['test_loss']:.4f}", m["cell"])
            for m in summary.members
        ),
        ["trial", "accuracy", "NLL", "cell"],
    )
    if summary.failed:
        say(f"{summary.failed} trainings failed; the run's trials have their errors.", "yellow")
    say_usage(summary)
    say(f"Run folder: {summary.out}")


@command(show, NESSettings)
def nes(
    data: Data,
    out: Out,
    space: Annotated[
        str | None, typer.Option(help="nb201 (the default), darts, or your own file.py:function.")
    ] = None,
    pool: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="An earlier run, whose cells and trainings are reused."),
    ] = None,
    val: Val = None,
    test: Test = None,
    ood: Ood = None,
    resume_if_exists: ResumeIfExists = False,
    check: Check = False,
    **options: Any,
) -> Summary:
    """Search for architectures that make a good ensemble, and train it.

    Example: rayx nes --data fashion-mnist --out runs/ensemble
    """
    given = {"space": space, "pool": pool, "val": val, "test": test, "ood": ood}
    return rayx.nes(
        data, out, **given, resume_if_exists=resume_if_exists, check=check, progress=True, **options
    )
