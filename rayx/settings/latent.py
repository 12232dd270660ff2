"""Settings of the searchers over FiLM latents, and of their baselines."""

import itertools
import math
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from rayx.settings.base import CommaSeparated, Count, Positive, option
from rayx.settings.bounds import BoundSettings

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
    rate: Annotated[tuple[Annotated[float, Field(gt=0, lt=1)], ...] | None, CommaSeparated] = (
        option(
            None,
            "Dropout: the rate, or the lowest and the highest. Default: measured, around the "
            "bound.",
            min_length=1,
            max_length=2,
        )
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
