from typing import Annotated, Any

import typer

import rayx
from rayx.cli.command import Check, Data, Model, Ood, Out, ResumeIfExists, Test, Val, command
from rayx.cli.printing import duration, say, say_usage, table
from rayx.settings import RashomonSettings
from rayx.summary import Summary


def show(summary: Summary) -> None:
    reference = summary.reference
    say(
        f"Reference: {reference['test_accuracy']:.1%} correct on test data, "
        f"validation loss {reference['val_loss']:.4f}."
    )
    if "estimated_seconds" in summary:
        say(
            f"{summary.evaluations:,} evaluations of {duration(summary.seconds_per_evaluation)} at "
            f"{summary.sites} sites, on {summary.evaluators} evaluator(s), would take about "
            f"{duration(summary.estimated_seconds)}, {summary.estimated_memory_bytes / 1e9:.1f} GB "
            f"of memory and up to {summary.estimated_disk_bytes / 1e9:.2f} GB of disk."
        )
        return
    say(
        f"{summary.members:,} of {summary.evaluations:,} candidates are equally good (validation "
        f"loss at most {summary.val_loss_limit:.4f}), found in {duration(summary.search_seconds)}.",
        "bold",
    )
    if summary.members:
        say(f"On test data {summary.holds_on_test:.1%} of them hold the bound too, and at least:")
        kept = f", over {summary.kept} members" if summary.kept < summary.members else ""
        table(
            [
                (
                    "ambiguity",
                    f"{summary.ambiguity:.1%}",
                    "of samples get another label from some member",
                ),
                (
                    "discrepancy",
                    f"{summary.discrepancy:.1%}",
                    "of labels are changed by one member",
                ),
                (
                    "viable range",
                    f"{summary.vpr:.3f}",
                    "mean spread of the true class's probability",
                ),
                ("capacity", f"{summary.capacity:.3f}", f"mean number of classes in play{kept}"),
            ]
        )
    if summary.failed:
        say(f"{summary.failed} candidates failed; the run's trials have their errors.", "yellow")
    if summary.advice:
        say(summary.advice, "yellow")
    say_usage(summary)
    say(f"Run folder: {summary.out}")


@command(show, RashomonSettings)
def rashomon(
    model: Model,
    data: Data,
    out: Out,
    weights: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="safetensors, a torch or Lightning checkpoint, or the folder of `rayx train`. "
            "Without it a built-in model is trained first.",
        ),
    ] = None,
    val: Val = None,
    test: Test = None,
    ood: Ood = None,
    resume_if_exists: ResumeIfExists = False,
    check: Check = False,
    **options: Any,
) -> Summary:
    """Find equally good models that disagree with yours.

    Example: rayx rashomon --model mlp --data digits --out runs/a
    """
    return rayx.rashomon(
        model,
        data,
        out,
        weights=weights,
        val=val,
        test=test,
        ood=ood,
        resume_if_exists=resume_if_exists,
        check=check,
        progress=True,
        **options,
    )
