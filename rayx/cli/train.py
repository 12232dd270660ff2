from typing import Any

import rayx
from rayx.cli.command import Data, Model, Ood, Out, Test, Val, command
from rayx.cli.printing import say
from rayx.settings import TrainSettings
from rayx.summary import Summary


def show(summary: Summary) -> None:
    say(
        f"Trained {summary.parameters:,} parameters: {summary.val_accuracy:.1%} correct on "
        f"validation data and {summary.test_accuracy:.1%} on test data.",
        "bold",
    )
    say(f"Weights: {summary.weights}")


@command(show, TrainSettings)
def train(
    model: Model,
    data: Data,
    out: Out,
    val: Val = None,
    test: Test = None,
    ood: Ood = None,
    **options: Any,
) -> Summary:
    """Train a classifier, keeping validation data aside.

    Example: rayx train --model mlp --data digits --out runs/mlp
    """
    return rayx.train(model, data, out, val=val, test=test, ood=ood, progress=True, **options)
