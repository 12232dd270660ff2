"""Settings of the Rashomon search."""

import itertools
import math
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_serializer, model_validator

from rayx.settings.base import Count, Positive, Settings, Split, option
from rayx.settings.device import DeviceSettings
from rayx.settings.models import InputSettings, TrainSettings
from rayx.settings.pool import PoolSettings


class SiteSettings(Settings):
    """Where FiLM is applied."""

    sites: Annotated[tuple[str, ...] | None, Split] = option(
        None, "Only the sites that match these patterns: 'layer3,*.mlp.fc1'. See `rayx sites`."
    )
    skips: bool = option(False, "Also modulate residual skips.")


class DepthSettings(SiteSettings):
    """How much of a large model is searched."""

    depth: Annotated[int, Field(ge=0)] | Literal["auto", "all"] = option(
        "auto",
        "Move only the last N sites and the last layer, and compute all before them once. 'auto' "
        "does so for a large model. 'all' moves every site, and is much slower there.",
    )

    @model_validator(mode="after")
    def _check_depth(self) -> Self:
        if isinstance(self.depth, int) and (self.sites or self.skips):
            raise ValueError("--depth chooses the sites itself. Leave out --sites and --skips.")
        return self


class SiteListSettings(DeviceSettings, InputSettings, SiteSettings):
    """What `rayx sites` needs."""


_OF_DIVERSE = {
    "preset": None,
    "grid": None,
    "together": 1,
    "sigma": "auto",
    "start": "zeros",
    "lambda_": 0.5,
    "covariance": "auto",
}
_GRID_KEYS = ("epsilon", "dim", "sigma", "lambda_", "start")
_MOST_VARIANTS = 1000


def _as_grid(value: Any) -> Any:
    if isinstance(value, dict):
        return [
            f"{key}={','.join(map(str, each if isinstance(each, list | tuple) else [each]))}"
            for key, each in value.items()
        ]
    return [value] if isinstance(value, str) else value or None


def _as_bounds(value: Any) -> Any:
    if not isinstance(value, str):
        return value or None
    pairs = [entry.partition("=") for entry in value.lower().replace(" ", "").split(",")]
    return {name: room for name, _, room in pairs}


def _axes(grid: Any) -> dict[str, list[str]]:
    axes = {}
    for entry in _as_grid(grid) or ():
        name, _, values = str(entry).partition("=")
        name = name.strip().lower().replace("lambda", "lambda_").replace("__", "_")
        if name not in _GRID_KEYS or not values.strip(" ,"):
            raise ValueError(
                f"--grid {entry!r} must read NAME=A,B, with epsilon, dim, sigma, lambda or start."
            )
        axes[name] = values.replace(",", " ").split()
    if math.prod(map(len, axes.values())) > _MOST_VARIANTS:
        raise ValueError(f"--grid has more than {_MOST_VARIANTS:,} combinations.")
    return axes


class BoundSettings(Settings):
    """What "equally good" means."""

    epsilon: Positive | Literal["auto"] = option(
        0.05,
        "How much more validation loss a model may have: 0.05 is 5%. 'auto' allows one standard "
        "error of that loss.",
    )
    within: Annotated[dict[str, Positive | Literal["auto"]] | None, BeforeValidator(_as_bounds)] = (
        option(
            None,
            "Every bound that applies, of loss, accuracy, weighted_accuracy, auc and rate (the "
            "selection rate): 'accuracy=0.01,loss=0.1' allows one point of accuracy and 10% more "
            "loss.",
        )
    )
    bound: Literal["relative", "absolute"] = option(
        "relative", "'relative': L ≤ L_ref·(1 + ε). 'absolute': L ≤ L_ref + ε."
    )

    @model_validator(mode="before")
    @classmethod
    def _join_epsilon(cls, given: dict[str, Any]) -> dict[str, Any]:
        """--epsilon X means loss=X."""
        within = _as_bounds(given.get("within"))
        if not isinstance(within, dict) or not ("loss" in within or "epsilon" in given):
            return given
        within = {"loss": given.get("epsilon"), **within}
        return {"epsilon": within["loss"], **given, "within": within}

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        within = self.within or {}
        if within.get("loss", self.epsilon) != self.epsilon:
            raise ValueError("--epsilon and --within both bound the loss. Give one of them.")
        if any(room == "auto" for name, room in within.items() if name != "loss"):
            raise ValueError("In --within only the loss can be auto. Give the others a number.")
        return self

    @model_serializer(mode="wrap")
    def _without_unused_epsilon(self, dump: Any) -> dict[str, Any]:
        return {k: v for k, v in dump(self).items() if k != "epsilon" or self.bounds_loss}

    @property
    def bounds_loss(self) -> bool:
        return not self.within or "loss" in self.within

    def with_epsilon(self, epsilon: float) -> Self:
        """In place of 'auto'."""
        within = self.within and {**self.within, "loss": epsilon}
        return self.model_copy(update={"epsilon": epsilon, "within": within})


class SearchSettings(BoundSettings):
    """The Rashomon search itself."""

    method: Literal[
        "coverage", "diverse", "gaussian-dropout", "bernoulli-dropout", "awp", "retrain"
    ] = option(
        "coverage",
        "The search, the paper's, or a baseline. A setting of 'diverse' alone implies it.",
    )
    goal: str | None = option(
        None, "What to look for: 'flips' or 'disagreement'. Default: the method's own."
    )
    dim: int = option(8, "The dimension d in which CMA-ES searches.", ge=2)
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
    fitness_samples: Count | None = option(
        None, "Search on this many samples of train. Default: all, or 8,000 for coverage."
    )
    caution: float = option(
        1.3,
        "Coverage: standard errors to stay inside the bound, so that it holds on fresh data.",
        ge=0,
    )
    temperature_scaling: bool = option(
        True,
        "Coverage: first shrink the logits as far as that lowers the validation loss, which leaves "
        "more of the bound to spend.",
    )
    grid: Annotated[tuple[str, ...] | None, BeforeValidator(_as_grid)] = option(
        None,
        "Diverse: run 'dim=2,8' side by side; also epsilon, sigma, lambda, start. May be repeated.",
    )
    rate: Annotated[tuple[Annotated[float, Field(gt=0, lt=1)], ...] | None, Split] = option(
        None,
        "Dropout: the rate, or the lowest and the highest. Default: measured, around the bound.",
        min_length=1,
        max_length=2,
    )
    dropout_on: Literal["units", "weights"] = option("units", "Dropout: what is masked.")
    awp_samples: Count = option(20, "AWP: test samples to attack, each towards every other class.")
    precision: Literal["fp32", "bf16"] = option(
        "fp32", "For fitness only; membership and all reported figures are fp32."
    )
    together: Count = option(
        1, "Diverse: run this many candidates as one batch, to fill a GPU with a small model."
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
        if any(given.get(name, usual) != usual for name, usual in _OF_DIVERSE.items()):
            given = {"method": "diverse", **given}
        if epsilons := _axes(given.get("grid")).get("epsilon"):
            if "auto" in epsilons:
                raise ValueError("--grid takes numbers for epsilon, and not auto.")
            given = {
                **given,
                "epsilon": max(SearchSettings.parse(epsilon=each).epsilon for each in epsilons),
            }
        if given.get("preset") == "paper":
            return {"sigma": 0.2, "bound": "absolute", "covariance": "full", **given}
        return given

    @model_validator(mode="after")
    def _check_method(self) -> "SearchSettings":
        if self.goal and self.method not in ("coverage", "diverse"):
            raise ValueError("--goal steers --method coverage or diverse; a baseline has none.")
        if self.grid and self.method != "diverse":
            raise ValueError("--grid varies the settings of --method diverse.")
        if self.together > 1 and self.method != "diverse":
            raise ValueError("--together batches the candidates of --method diverse.")
        if self.rate and not self.method.endswith("dropout"):
            raise ValueError("--rate needs --method gaussian-dropout or bernoulli-dropout.")
        return self

    @property
    def modulates(self) -> bool:
        """Whether the members are FiLM latents on the reference, and not weights of their own."""
        if self.method.endswith("dropout"):
            return self.dropout_on == "units"
        return self.method != "awp" and not self.retrains

    @property
    def retrains(self) -> bool:
        """Whether the members owe nothing to the reference: neither features nor an HCM head."""
        return self.method == "retrain"

    def variants(self) -> list["SearchSettings"]:
        """Each combination of the grid, with an equal share of the budget."""
        axes = _axes(self.grid)
        own = self.model_dump(include=set(SearchSettings.model_fields) - {"grid", "within"})
        combinations = list(itertools.product(*axes.values()))
        own["budget"] = self.budget and math.ceil(self.budget / len(combinations))
        return [
            SearchSettings.parse(**own | dict(zip(axes, values, strict=True)))
            for values in combinations
        ]


class RashomonSettings(PoolSettings, TrainSettings, DepthSettings, SearchSettings):
    """Which sites matter, and how long to search."""

    minutes: Positive | None = option(
        None, "Choose the samples and the budget so that the whole command takes about this long."
    )
    top_sites: Count | None = option(None, "Search only this many sites: the most sensitive.")
    sensitivity: bool = option(True, "Afterwards, measure what each site adds to the members.")
