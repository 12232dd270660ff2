"""Settings of `rayx stability`."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from rayx.commands.command import (
    CASES,
    DATA,
    HELD_OUT,
    MODEL,
    OUT,
    SEARCHING,
    WEIGHTS,
    Command,
    code,
)
from rayx.settings import PoolSettings, TrainSettings, option
from rayx.settings.base import Names

USUAL_REFITS = 20


class StabilitySettings(PoolSettings, TrainSettings):
    """The refits."""

    refits: int | None = option(
        None,
        "How often to train the model again. 0 estimates the chances from the one model. Default: "
        f"{USUAL_REFITS}, or 0 if it cannot be refitted.",
        ge=0,
        le=10_000,
    )
    vary: Annotated[tuple[Literal["data", "seed"], ...], Names] = option(
        ("data", "seed"),
        "What differs between refits: a bootstrap sample of the training data, the seed, or both.",
        min_length=1,
    )
    keep: float = option(
        64, "Store refits of up to this many MB each, for `rayx predict`. 0 stores none.", ge=0
    )
    post_hoc: bool = option(False, "Also fit an HCM head, so that `rayx predict` gives u.")

    @model_validator(mode="after")
    def _has_a_spread(self) -> Self:
        if self.refits == 1:
            raise ValueError("One refit has no spread. Give --refits 2 or more, or 0 to estimate.")
        return self


FIT = code(
    "fit",
    "file.py:function(x, y, seed) that trains a model as yours was, unless it is a "
    "scikit-learn estimator or from `rayx train`.",
)
COMMAND = Command(
    "For each case, give the chance that retraining would change its decision.",
    "--model model.py:load --data loans.csv --label repaid --split-column split --out runs/s",
    [
        MODEL,
        DATA,
        OUT,
        WEIGHTS,
        CASES,
        FIT,
        code("by", "Also answer for each group of this column, or of FILE:COLUMN.", "COLUMN"),
        *HELD_OUT,
        *SEARCHING,
    ],
    StabilitySettings,
    "weights cases fit by label split_column refits threshold address",
)
