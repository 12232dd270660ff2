from typing import Annotated, Any

import typer

import rayx
from rayx.cli.command import OwnModel, RunFolder, command
from rayx.cli.printing import say
from rayx.settings import PredictSettings
from rayx.summary import Summary


def show(summary: Summary) -> None:
    right = "" if summary.accuracy is None else f", {summary.accuracy:.1%} of them correctly"
    say(f"{summary.members:,} model(s) predicted {summary.samples:,} samples{right}.", "bold")
    differ = f" The models disagree on {summary.contested:,}." if summary.members > 1 else ""
    score = "u" if summary.score == "u" else "1 − confidence"
    say(f"{summary.flagged:,} are flagged, for {score} above {summary.threshold:.3g}.{differ}")
    say(f"Predictions: {summary.out}")


@command(show, PredictSettings)
def predict(
    run: RunFolder,
    data: Annotated[
        str, typer.Option(help="New samples, labelled or not; or the test split of some data.")
    ],
    out: Annotated[str, typer.Option(metavar="FILE", help="A .csv or .parquet file.")],
    model: OwnModel = None,
    **options: Any,
) -> Summary:
    """Run a run's models on new data, and flag the predictions to distrust.

    Example: rayx predict runs/a --data digits --out predictions.csv
    """
    return rayx.predict(run, data, out, model=model, progress=True, **options)
