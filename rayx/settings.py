"""Every setting, once: its type, default, limits and help.

The command line builds its flags from these classes and the Python functions their keywords,
so the two cannot drift apart. This module imports nothing heavy.
"""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from rayx.errors import InputError, nearest

Function = TypeVar("Function", bound=Callable[..., Any])


def _as_sequence(value: Any) -> Any:
    """Accept '0.4,0.5', '0.4 0.5', a lone value, or a list or array of them."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is None:
        return None
    items = value if isinstance(value, list | tuple) else [value]
    return [
        part
        for item in items
        for part in (
            item.strip("()[]").replace(",", " ").split() if isinstance(item, str) else [item]
        )
    ]


def _as_size(value: Any) -> Any:
    sides = _as_sequence(value.lower().replace("x", ",") if isinstance(value, str) else value)
    return sides * 2 if sides and len(sides) == 1 else sides


Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Split = BeforeValidator(_as_sequence)


def flag(name: str) -> str:
    """The command line's spelling of a setting."""
    return "--" + name.rstrip("_").replace("_", "-")


def option(default: Any, help: str, **limits: Any) -> Any:
    return Field(default, description=help, **limits)


class Settings(BaseModel):
    """Frozen, validated settings."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def spelling(cls, name: str) -> str:
        """What an error calls a setting."""
        return flag(name)

    @classmethod
    def parse(cls, /, **options: Any) -> Self:
        """Validate `options`, or raise an `InputError` that names the wrong one."""
        for name in options.keys() - cls.model_fields.keys():
            raise InputError(f"There is no setting {name!r}. {nearest(name, cls.model_fields)}")
        try:
            return cls(**options)
        except ValidationError as error:
            first = error.errors()[0]
            if not first["loc"]:
                raise InputError(first["msg"].removeprefix("Value error, ")) from None
            name = str(first["loc"][0])
            rules = (e["msg"].removeprefix("Input ") for e in error.errors() if e["loc"][0] == name)
            given = f" {options[name]!r}" if name in options else ""
            raise InputError(
                f"{cls.spelling(name)}{given}: {', or '.join(dict.fromkeys(rules))}."
            ) from None


def takes(settings: type[Settings]) -> Callable[[Function], Function]:
    """Show the settings that a function accepts as `**options` in its signature and `help()`."""

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        own = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
        fields = settings.model_fields
        keywords = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default)
            for name, field in fields.items()
        ]
        function.__signature__ = signature.replace(parameters=own + keywords)  # type: ignore[attr-defined]
        lines = [f"    {name}: {field.description}" for name, field in fields.items()]
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Settings:", *lines])
        return function

    return decorate


class InputSettings(Settings):
    """How images are prepared for the model."""

    mean: Annotated[tuple[float, ...] | None, Split] = option(
        None, "Subtract this from images: one number, or one for each channel (0.49,0.48,0.45)."
    )
    std: Annotated[tuple[Positive, ...] | None, Split] = option(
        None, "Then divide by this: one number, or one for each channel."
    )
    resize: Annotated[tuple[Count, Count] | None, BeforeValidator(_as_size)] = option(
        None, "Resize images to N, or to HxW."
    )


class TrainSettings(InputSettings):
    """How a model is trained and judged."""

    seed: Seed = option(0, "Seeds every random choice but the splits.")
    split_seed: Seed = option(0, "Seeds the splits that rayx cuts. Saved with the weights.")
    threshold: float | None = option(
        None, "Two classes: predict class 1 when its probability exceeds this.", gt=0, lt=1
    )
    class_weight: Literal["none", "balanced"] = option(
        "none", "'balanced' weights the loss by the inverse class frequencies of train."
    )
    epochs: Count | None = option(
        None, "Passes over train. Default: 10, or up to 30 on small data."
    )
    lr: Positive = option(2e-3, "The peak learning rate.")
    batch_size: Count = option(128, "Samples in one training step.")
    optimizer: Literal["adam", "sgd", "heavy-ball"] = option("adam", "The optimizer.")
    momentum: float = option(0.9, "Heavy ball's momentum, or Adam's first beta.", ge=0, lt=1)
    weight_decay: float = option(1e-4, "The L2 penalty.", ge=0)
    pretrained: bool = option(True, "Start torchvision and timm models from published weights.")
    finetune: bool = option(False, "Train all of a pretrained model, not only its new head.")
    samples: bool = option(True, "Keep thumbnails of test images in the run, for the report.")


class SiteSettings(Settings):
    """Where FiLM is applied."""

    sites: Annotated[tuple[str, ...] | None, Split] = option(
        None, "Only the sites that match these patterns: 'layer3,*.mlp.fc1'. See `rayx sites`."
    )
    skips: bool = option(False, "Also modulate residual skips.")


class SiteListSettings(InputSettings, SiteSettings):
    """What `rayx sites` needs."""


class PoolSettings(Settings):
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


class OptimizeSettings(PoolSettings):
    """What `rayx.optimize` takes."""

    metric: str = option("value", "The result to optimise.")
    mode: Literal["min", "max"] = option("min", "Whether lower or higher is better.")
    budget: Count = option(200, "Evaluations in all.")
    seed: Seed = option(0, "Seeds the default searcher.")


class SweepSettings(PoolSettings):
    """The sweep."""

    seed: Seed | None = option(None, "In place of the spec's seed.")


def _as_conditions(value: Any) -> Any:
    if isinstance(value, dict):
        return [f"{column}={wanted}" for column, wanted in value.items()]
    return [value] if isinstance(value, str) else value


class ReadSettings(Settings):
    """Which trials, and by what measure."""

    metric: str | None = option(None, "The result to judge by. Nested names are joined with '/'.")
    mode: Literal["min", "max"] | None = option(None, "Whether lower or higher is better.")
    scope: Literal["last", "best"] = option("last", "Take each trial's last report, or its best.")
    where: Annotated[tuple[str, ...] | None, BeforeValidator(_as_conditions)] = option(
        None, "Keep only such trials: 'lr<0.1', 'optimizer=sgd,adam'. May be repeated."
    )
    average_over: str | None = option(None, "Average trials that differ only in this column: seed.")
    params: Annotated[tuple[str, ...] | None, Split] = option(
        None, "The columns that are hyperparameters, if a table's names do not make it plain."
    )


class DefendSettings(ReadSettings):
    """The defense."""

    group: str | None = option(None, "The column that names each trial's contender.")
    rule: str | Callable[..., Any] = option(
        "mean", "The naive rule: mean, best, paired, or your own file.py:function."
    )
    pair_by: str | None = option(
        None, "The column that pairs trials, which are then drawn in pairs."
    )
    kappa: int = option(11, "The size κ of the vote's subsamples.", ge=1, le=10_000)
    delta: float = option(0.2, "The vote needs a share of 1 − δ to conclude.", gt=0, lt=0.5)
    k: Count | None = option(None, "Trials in each group of the split. Default: as many as fit.")
    r: Count | None = option(None, "Groups in the split. Default: 5, or as many as fit --k.")
    seed: Seed = option(0, "Seeds the subsamples and the groups.")


class EnsembleSettings(Settings):
    """The ensemble of trials that logged predictions."""

    ensemble: bool = option(True, "Analyze the trials as an ensemble.")
    order: float | None = option(
        None,
        "The r of the generalized mean. Default: the best on validation data.",
        allow_inf_nan=True,
    )
    weights: Annotated[tuple[float, ...] | None, Split] = option(
        None, "One weight for each member, in the order of the trials. Default: equal."
    )
    select: Count = option(10, "The most members in the greedy selection.")


class AnalyzeSettings(EnsembleSettings, DefendSettings):
    """Everything that `rayx analyze` takes."""
