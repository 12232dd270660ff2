"""Settings of `rayx sweep`."""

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
