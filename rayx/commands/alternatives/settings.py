"""Settings of `rayx alternatives`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import model_validator

from rayx.commands.command import (
    DATA,
    HELD_OUT,
    MODEL,
    OUT,
    SEARCHING,
    WEIGHTS,
    Command,
    code,
)
from rayx.settings.base import Count, Names, option
from rayx.settings.equally_good import EquallyGoodSettings

ALL = "*"
USUAL_BOUND = {"accuracy": 0.01}
USUAL_WEIGHTED_BOUNDS = USUAL_BOUND | {"weighted_accuracy": 0.01}
"""For a model whose threshold or class weights say that its errors do not cost alike."""


def has_usual_bound(given: Mapping[str, Any]) -> bool:
    """Whether the options are for a gap, and leave the bounds to rayx."""
    return not (given.get("reliance") or given.get("within") or "epsilon" in given)


class AlternativesSettings(EquallyGoodSettings):
    """The search for alternatives."""

    gap: Literal["parity", "opportunity", "odds"] = option(
        "parity",
        "What should be alike between the groups: the share selected (parity), that share among "
        "the truly positive (opportunity), or among both the positive and the negative (odds).",
    )
    reliance: Annotated[tuple[str, ...] | None, Names] = option(
        None,
        "In place of --protected: find the least and greatest reliance on these columns, or on "
        "every column if none is named.",
    )
    stages: Count = option(24, "Models along each path from the reference to a gap of zero.")
    steps: Count = option(10, "Steps of the optimiser in each stage.")
    fast: bool = option(True, "Judge models with the tuned evaluator, not plain hooks.")
    post_hoc: bool = option(False, "Also fit an HCM head, so that `rayx predict` gives u.")

    @model_validator(mode="before")
    @classmethod
    def _own_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Closing a gap costs much loss and little accuracy, so its bound is on the accuracy."""
        given = dict(given)
        if isinstance(given.get("reliance"), bool):
            given["reliance"] = (ALL,) if given["reliance"] else None
        if has_usual_bound(given):
            given["within"] = dict(USUAL_BOUND)
        return given


PROTECTED = code(
    "protected",
    "The column that holds the groups, or FILE:COLUMN. Several are crossed: sex,race. 'age>=40' "
    "cuts one in two.",
    "COLUMN",
)
COMMAND = Command(
    "Find a fairer model that is equally good, or which columns every good model needs.",
    "--model model.py:load --data loans.csv --label repaid --protected sex --out runs/f",
    [
        MODEL,
        DATA,
        OUT,
        PROTECTED,
        WEIGHTS,
        *HELD_OUT,
        *SEARCHING,
    ],
    AlternativesSettings,
    "protected weights label split_column gap reliance within check",
    bare={"reliance": ALL},
)
