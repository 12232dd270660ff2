"""Settings of `rayx nes`."""

from typing import Any

from pydantic import model_validator

from rayx.commands.command import (
    DATA,
    HELD_OUT,
    OOD,
    OUT,
    SEARCHING,
    Command,
    code,
    source,
)
from rayx.settings import MethodSettings, RecipeSettings
from rayx.settings.models import InputSettings
from rayx.settings.pool import PoolSettings


class NESSettings(PoolSettings, InputSettings, RecipeSettings, MethodSettings):
    """Everything that `rayx nes` takes."""

    @model_validator(mode="after")
    def _refuse_weights(self) -> "NESSettings":
        if self.sample_weight:
            raise ValueError(
                "`rayx nes` takes no --sample-weight: it compares and selects networks on samples "
                "that count alike. Leave it out and --drop that column, or use `rayx sweep`."
            )
        return self

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("preset") != "paper":
            return given
        search = {"selection": "predicted", "gamma": 1, "candidates": 100_000}
        search |= {"zero_cost": False, "stop_early": False}
        return {"budget": 3000 + 3, "ensemble_size": 3, **search, **given}


COMMAND = Command(
    "Search for architectures that make a good ensemble, and train it.",
    "--data fashion-mnist --out runs/ensemble",
    [
        DATA,
        OUT,
        code(
            "space", "nb201 (the default for images), darts, mlp (for tables), or file.py:function."
        ),
        source("pool", "An earlier run, whose cells and trainings are reused.", "DIR"),
        *HELD_OUT,
        OOD,
        *SEARCHING,
    ],
    NESSettings,
    "space label test budget ensemble_size preset address gpus_per_evaluator check",
)
