"""Settings of `analyze` and `defend`."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from rayx.settings.base import Count, Names, Seed, Settings, Split, option
from rayx.settings.device import DeviceSettings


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
    columns: Annotated[tuple[str, ...] | None, Names] = option(
        None, "For a table without a header: the names of all its columns, in order."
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
    at: Annotated[str | None, BeforeValidator(lambda at: at if at is None else str(at))] = option(
        None,
        "Compare trials after this many iterations (9) or seconds (60s), or at their 'last' "
        "reports. Default: where a scheduler stopped the first of them, or else the last.",
    )
    error_rate: float = option(
        0.05,
        "How often the conclusion may name a winner between identical contenders.",
        ge=0.005,
        le=0.5,
    )
    look: Count = option(
        1, "How often this log has now been judged as it grew. A sweep keeps its own count.", le=8
    )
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


class UncertaintySettings(Settings):
    """Which predictions are flagged."""

    tolerance: float | None = option(None, "Flag a prediction whose u exceeds this.", ge=0)
    quantile: float = option(
        0.95, "Without a tolerance: this quantile on validation data.", gt=0, lt=1
    )


class AnalyzeSettings(UncertaintySettings, EnsembleSettings, DefendSettings):
    """Everything else."""

    by: Any = option(
        None,
        "Rates and multiplicity by group: a column or array of the run's data, FILE:NAME, or an "
        ".npy file.",
    )
    positive: str | None = option(
        None, "For --by, the class that counts as selected. Default: the second."
    )
    uncertainty: bool = option(True, "Judge the uncertainty scores.")


class MemberSettings(Settings):
    """Which members, and how they are combined."""

    member: Annotated[tuple[int, ...] | None, Split] = option(
        None, "Positions in the run's members, from 0: '3' or '0,4,7'. Default: all."
    )
    order: float | None = option(
        None,
        "The r of the generalized mean. Default: the one that nes chose, or else 1.",
        allow_inf_nan=True,
    )


class PredictSettings(DeviceSettings, UncertaintySettings, MemberSettings):
    """Which score flags."""

    score: Literal["u", "max-softmax", "sigma"] | None = option(
        None,
        "Default: for classes u, unless there is none or it does worse than chance on validation "
        "data; else the better one there.",
    )
    columns: Annotated[tuple[str, ...] | None, Names] = option(
        None, "For a table without a header: its columns, if they are not those of the run's."
    )
