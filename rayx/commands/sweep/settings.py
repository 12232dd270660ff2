"""Settings of `rayx sweep`."""

from rayx.commands.command import OUT, SEARCHING, Argument, Command
from rayx.settings import PoolSettings
from rayx.settings.base import Count, Seed, option


class SweepSettings(PoolSettings):
    """The sweep."""

    seed: Seed | None = option(None, "In place of the spec's seed.")
    budget: Count | None = option(
        None, "Trials in all, in place of the spec's r: rounded up to whole groups."
    )
    until_settled: bool = option(
        False, "Stop as soon as every comparison is settled, at the same error rate."
    )
    keep_weights: bool = option(
        False, "Store each trial's weights, so that `predict` and `export` work on the sweep."
    )


COMMAND = Command(
    "Run seed-paired random searches for several contenders, and defend the comparison.",
    "examples/optimizers.yaml --out runs/optimizers",
    [
        Argument(
            "spec",
            "The contenders and their ranges.",
            "SPEC.yaml",
            required=True,
            positional=True,
            files="spec",
        ),
        OUT,
        *SEARCHING,
    ],
    SweepSettings,
    "budget until_settled keep_weights seed address gpus_per_evaluator check",
)
