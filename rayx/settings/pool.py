"""Settings of the cluster, and of the searches that need little else."""

from typing import Literal, Self

from pydantic import model_validator

from rayx.settings.base import Constraints, Count, Metrics, Modes, Positive, Seed, option
from rayx.settings.device import DeviceSettings


class PoolSettings(DeviceSettings):
    """Where candidates are evaluated."""

    address: str | None = option(None, "A running Ray cluster. Default: a private local one.")
    evaluators: Count | None = option(
        None, "Warm evaluators. Default: as many as fit and get work."
    )
    cpus_per_evaluator: Positive | None = option(None, "Default: an equal share of the CPUs.")
    gpus_per_evaluator: float | None = option(
        None,
        "0.25 puts four on a GPU, 0 uses none. Default: an equal share of the GPUs.",
        ge=0,
        le=1,
    )
    timeout: Positive | None = option(
        None,
        "Seconds after which a candidate has hung. Default: none, or for rashomon a minute "
        "and 30 times the usual.",
    )
    wait: Positive | None = option(
        None,
        "Seconds to wait while no evaluator has a place. Default: 300, or no limit if an "
        "autoscaler may add nodes.",
    )

    @model_validator(mode="after")
    def _one_kind_of_device(self) -> Self:
        share = self.gpus_per_evaluator
        if self.device and share is not None and (self.device == "cpu") != (share == 0):
            raise ValueError(f"--device {self.device} contradicts --gpus-per-evaluator {share:g}.")
        return self


class ResumeSettings(PoolSettings):
    """How far the run goes."""

    budget: Count | None = option(None, "A larger total than the run had.")
    refits: Count | None = option(None, "For stability: more refits than the run had.")
    limit: Count | None = option(None, "For a contest: go on to the first N cases.")


class OptimizeSettings(PoolSettings):
    """What `rayx.optimize` takes."""

    metric: str = option("value", "The result to optimise.")
    mode: Literal["min", "max"] = option("min", "Whether lower or higher is better.")
    budget: Count = option(200, "Evaluations in all.")
    seed: Seed = option(0, "Seeds the default searcher.")


class TuningSettings(PoolSettings):
    """The search."""

    metric: Metrics = option(
        "loss", "The result to optimise, or several: loss,size.", validate_default=True
    )
    mode: Modes = option(None, "One for each metric. Default: as their names imply.")
    constraints: Constraints = option(None, "Limits on any results: 'latency<=20,size<=1e6'.")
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
