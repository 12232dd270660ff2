"""Settings of the Rashomon search."""

from typing import Annotated, Any, Literal

from pydantic import model_validator

from rayx.settings.base import Count, Positive, Settings, Split, option
from rayx.settings.models import InputSettings, TrainSettings
from rayx.settings.pool import PoolSettings


class SiteSettings(Settings):
    """Where FiLM is applied."""

    sites: Annotated[tuple[str, ...] | None, Split] = option(
        None, "Only the sites that match these patterns: 'layer3,*.mlp.fc1'. See `rayx sites`."
    )
    skips: bool = option(False, "Also modulate residual skips.")


class SiteListSettings(InputSettings, SiteSettings):
    """What `rayx sites` needs."""


class SearchSettings(Settings):
    """The Rashomon search itself."""

    method: Literal["diverse"] = option("diverse", "The search: CMA-ES on the DIVERSE fitness.")
    epsilon: Positive = option(0.05, "How much more validation loss a member may have.")
    bound: Literal["relative", "absolute"] = option(
        "relative", "'relative': L ≤ L_ref·(1 + ε). 'absolute': L ≤ L_ref + ε."
    )
    dim: int = option(8, "The dimension d of the FiLM latent.", ge=2)
    budget: Count | None = option(
        None, "Evaluations in all, rounded up to whole generations. Default: 80·d for each island."
    )
    sigma: Positive | Literal["auto"] = option(
        "auto", "The first step size; 'auto' measures one that lands near the bound."
    )
    start: Literal["zeros", "ones", "gaussian"] = option("zeros", "Where CMA-ES starts.")
    lambda_: float = option(0.5, "Fitness: the weight of TVD against changed labels.", ge=0, le=1)
    islands: Count = option(1, "Independent CMA-ES runs, searched side by side.")
    covariance: Literal["auto", "full", "diagonal"] = option(
        "auto", "CMA-ES's covariance. 'auto' is diagonal above d = 100."
    )
    fitness_samples: Count | None = option(None, "Compute fitness on this many samples of train.")
    precision: Literal["fp32", "bf16"] = option(
        "fp32", "For fitness only; membership and all reported figures are fp32."
    )
    fast: bool = option(True, "Use the tuned evaluator, not plain hooks.")
    keep: int | None = option(
        None, "Store full outputs of this many members. Default: as many as fit in 1 GiB.", ge=0
    )
    preset: Literal["paper"] | None = option(
        None, "'paper': σ₀ = 0.2, an absolute bound and full covariance, unless given."
    )

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("preset") == "paper":
            return {"sigma": 0.2, "bound": "absolute", "covariance": "full", **given}
        return given


class RashomonSettings(PoolSettings, TrainSettings, SiteSettings, SearchSettings):
    """Everything that `rayx rashomon` takes."""
