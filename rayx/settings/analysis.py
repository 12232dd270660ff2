"""Settings of `analyze` and `defend`."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from rayx.settings.base import (
    ClassName,
    CommaSeparated,
    Constraints,
    Count,
    Metrics,
    Modes,
    Names,
    Positive,
    Seed,
    Settings,
    option,
)
from rayx.settings.device import DeviceSettings
from rayx.settings.pool import PoolSettings

Share = Annotated[float, Field(gt=0, lt=1)]


def _as_conditions(value: Any) -> Any:
    if isinstance(value, dict):
        return [f"{column}={wanted}" for column, wanted in value.items()]
    return [value] if isinstance(value, str) else value


def _with_commas(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


class ReadSettings(Settings):
    """Which trials, and by what measure."""

    metric: Metrics = option(
        None,
        "The result to judge by. Nested names are joined with '/'. `analyze` also takes several, "
        "as in loss,size, and gives their front.",
    )
    mode: Modes = option(None, "Whether lower or higher is better, for each metric.")
    scope: Literal["last", "best"] = option("last", "Take each trial's last report, or its best.")
    where: Annotated[tuple[str, ...] | None, BeforeValidator(_as_conditions)] = option(
        None, "Keep only such trials: 'lr<0.1', 'optimizer=sgd,adam'. May be repeated."
    )
    average_over: str | None = option(None, "Average trials that differ only in this column: seed.")
    params: Annotated[tuple[str, ...] | None, CommaSeparated] = option(
        None, "The columns that are hyperparameters, if a table's names do not make it plain."
    )
    columns: Annotated[tuple[str, ...] | None, Names] = option(
        None, "For a table without a header: the names of all its columns, in order."
    )

    @property
    def first_metric(self) -> str | None:
        return self.metric[0] if self.metric else None


class DefendSettings(ReadSettings):
    """The defense."""

    group: str | None = option(None, "The column that names each trial's contender.")
    rule: str | Callable[..., Any] = option(
        "mean", "The naive rule: mean, best, paired, or your own file.py:function."
    )
    pair_by: Annotated[str | None, BeforeValidator(_with_commas)] = option(
        None,
        "The column that pairs trials, which are then drawn in pairs. With several, as in "
        "dataset,seed, the result is by data set.",
    )
    repeat_by: str | None = option(
        None,
        "The column that tells repeated searches apart, which are then compared by their best "
        "trials. For adaptive logs the default is search, study, sweep, experiment or source.",
    )
    independent: bool = option(
        False, "The trials come from a random search, even if the log looks adaptive."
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

    @property
    def pairing(self) -> list[str]:
        """The columns of `pair_by`."""
        return [name.strip() for name in (self.pair_by or "").split(",") if name.strip()]


class EnsembleSettings(Settings):
    """The ensemble of trials that logged predictions."""

    ensemble: bool = option(True, "Analyze the trials as an ensemble.")
    order: float | None = option(
        None,
        "The r of the generalized mean. Default: 1, unless another is clearly better.",
        allow_inf_nan=True,
    )
    weights: Annotated[tuple[float, ...] | None, CommaSeparated] = option(
        None, "One weight for each member, in the order of the trials. Default: equal."
    )
    select: Count = option(10, "The most members in the greedy selection.")
    top: Count | None = option(
        None, "Select among the N best trials alone: by --metric, or else by validation NLL."
    )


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
    positive: Annotated[str | None, ClassName] = option(
        None, "For --by, the class that counts as selected. Default: the run's."
    )
    constraints: Constraints = option(
        None, "The best trials must keep these limits: 'latency<=20'. Default: the search's own."
    )
    importance: bool = option(True, "Say which hyperparameters mattered.")
    uncertainty: bool = option(True, "Judge the uncertainty scores.")


class MemberSettings(Settings):
    """Which members, and how they are combined."""

    member: Annotated[tuple[int, ...] | None, CommaSeparated] = option(
        None, "Positions in the run's members, from 0: '3' or '0,4,7'. Default: all."
    )
    order: float | None = option(
        None,
        "The r of the generalized mean. Default: the one that the search chose, or else 1.",
        allow_inf_nan=True,
    )
    temperature: Positive | Literal["auto"] = option(
        1, "Soften the mean by this temperature. 'auto' fits it on validation data."
    )


class TrialSettings(Settings):
    """For a Tune folder, a sweep or a search: which trials make the ensemble."""

    top: Count | None = option(None, "Choose the members among the N best trials alone.")
    metric: str | None = option(None, "What makes a trial best. Default: its validation NLL.")
    mode: Literal["min", "max"] | None = option(None, "Whether lower or higher is better.")
    where: Annotated[tuple[str, ...] | None, BeforeValidator(_as_conditions)] = option(
        None, "Only such trials: 'trial=17', 'size<=1e6'. May be repeated."
    )

    @property
    def chooses_anew(self) -> bool:
        """Whether the selection that a run has made is set aside."""
        return bool(self.top or self.metric or self.where)

    @property
    def reading(self) -> ReadSettings:
        return ReadSettings.parse(**self.model_dump(include={"metric", "mode", "where"}))


class CheckpointSettings(TrialSettings):
    """For your own trials: which of their weights, and how images are prepared for them."""

    scope: Literal["last", "best"] = option(
        "last", "Take each trial's last checkpoint, or that of its best report by --metric."
    )
    ema: bool = option(False, "Take the moving average of the weights that a checkpoint holds.")
    mean: Annotated[tuple[float, ...] | None, CommaSeparated] = option(
        None, "Subtract this from images: one number, or one for each channel (0.49,0.48,0.45)."
    )
    std: Annotated[tuple[Positive, ...] | None, CommaSeparated] = option(
        None, "Then divide by this: one number, or one for each channel."
    )

    @property
    def other_weights(self) -> bool:
        """Whether those are not the weights whose predictions the trials logged."""
        return self.ema or self.scope == "best"


class FlagSettings(UncertaintySettings):
    """Which scores flag."""

    score: str | None = option(
        None,
        "The score for likely errors: any that `analyze` names, such as margin, entropy, u, sigma "
        "or flip-cost. Default: the margin, unless another is clearly better on validation data.",
    )
    unfamiliar_score: str | None = option(
        None, "Likewise for unfamiliar inputs, such as fdbd or knn. A table's default is columns."
    )


class GuaranteeSettings(Settings):
    """Guarantees."""

    coverage: Share | None = option(
        None, "Give sets or intervals that hold the truth this often, such as 0.9."
    )
    by: Any = option(
        None, "Keep the coverage within each 'class', or each group of this column of the data."
    )
    scale: Literal["sigma", "u", "constant"] | None = option(
        None, "What an interval's width follows. Default: the narrowest on validation data."
    )
    max_error: Share | None = option(
        None, "Mark samples for review, so that at most this share of the rest is wrong."
    )
    confidence: Share = option(0.95, "How sure that limit on errors is.")

    @model_validator(mode="after")
    def _about_coverage(self) -> Self:
        if self.coverage is None and (self.by is not None or self.scale):
            raise ValueError("--by and --scale are for --coverage. Give that too.")
        return self


class RuleSettings(GuaranteeSettings, FlagSettings, CheckpointSettings, MemberSettings):
    """All that decides what is said of a sample."""


class ExportSettings(DeviceSettings, RuleSettings):
    """The program."""

    flags: bool = option(
        False,
        "Export a .pt2 or .onnx program that returns a dict with the scores, flags and sets of "
        "`predict`. Any setting of a score or a guarantee implies this.",
    )
    single: bool = option(
        False,
        "Write one model in place of the ensemble: a soup of its members' weights, or a student "
        "that learns from it on the train split of --data.",
    )
    steps: Count = option(2000, "For --single, how many batches the student learns from.")
    seed: Seed = option(0, "Seeds those batches.")
    overwrite: bool = option(
        False, "Replace --out if that file exists. Inputs and a run's files are never replaced."
    )

    @model_validator(mode="after")
    def _single_is_plain(self) -> Self:
        if self.single and (self.flags or self.temperature != 1):
            raise ValueError(
                "--single makes a new model, for which the run has no flags, sets or temperature."
            )
        return self

    @model_validator(mode="before")
    @classmethod
    def _implies_flags(cls, given: dict[str, Any]) -> dict[str, Any]:
        asked = given.keys() & {*FlagSettings.model_fields, *GuaranteeSettings.model_fields}
        return given | {"flags": True} if asked else given


class PredictSettings(PoolSettings, RuleSettings):
    """The new samples."""

    columns: Annotated[tuple[str, ...] | None, Names] = option(
        None, "For a table without a header: its columns, if they are not those of the run's."
    )
    groups: Any = option(
        None, "For --by, if the new samples lack that column: FILE:NAME, or an .npy file."
    )

    @model_validator(mode="after")
    def _has_no_candidates(self) -> Self:
        if self.timeout:
            raise ValueError("--timeout is for the candidates of a search.")
        return self


class AddingSettings(DeviceSettings, CheckpointSettings):
    """What `rayx uncertainty` takes."""
