"""Settings of `rayx search`."""

from typing import Literal, Self

from pydantic import model_validator

from rayx.settings import PoolSettings
from rayx.settings.base import Count, Seed, option


class TuningSettings(PoolSettings):
    """The search."""

    metric: str = option("loss", "The result to optimise.")
    mode: Literal["min", "max"] | None = option(None, "Default: as the metric's name implies.")
    budget: Count = option(30, "Configs to try.")
    seeds: Count = option(
        1, "Train each config with this many seeds, given to it as `seed`, and judge the mean."
    )
    asha: Count | None = option(None, "Stop poor trials early; the rest report this many times.")
    top: Count | None = option(None, "Choose the members among the N best trials alone.")
    seed: Seed = option(0, "Seeds the searcher.")

    @model_validator(mode="after")
    def _whole_trials_are_averaged(self) -> Self:
        if self.asha and self.seeds > 1:
            raise ValueError("--asha would stop a config's --seeds at different points. Give one.")
        return self
