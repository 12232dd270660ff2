"""Settings of `rayx contest`."""

from rayx.commands.command import (
    CASES,
    DATA,
    HELD_OUT,
    MODEL,
    OUT,
    SEARCHING,
    WEIGHTS,
    Command,
)
from rayx.settings.base import Count, option
from rayx.settings.equally_good import EquallyGoodSettings


class ContestSettings(EquallyGoodSettings):
    """The search for witnesses."""

    limit: Count | None = option(None, "Contest only the first N cases.")
    steps: int = option(
        30, "Gradient steps that make each witness cheaper. A last layer is solved outright.", ge=0
    )
    step_samples: Count | None = option(
        None, "Samples of train in each step. Default: 256, or down to 64 for a large network."
    )
    ranges: bool = option(True, "Also find each case's viable prediction range.")
    keep: int | None = option(
        None, "Store full outputs of this many witnesses. Default: as many as fit in 64 MiB.", ge=0
    )
    fast: bool = option(True, "Judge witnesses with the tuned evaluator, not plain hooks.")
    post_hoc: bool = option(False, "Also fit an HCM head, so that `rayx predict` gives u.")


COMMAND = Command(
    "For each case, aim at the closest model that decides it otherwise: the worst case.",
    "--model mlp --data digits --limit 20 --out runs/c",
    [MODEL, DATA, OUT, WEIGHTS, CASES, *HELD_OUT, *SEARCHING],
    ContestSettings,
    "weights cases label split_column test limit epsilon threshold check",
)
