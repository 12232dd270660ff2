"""Settings of `rayx alternatives`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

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
from rayx.settings import Settings
from rayx.settings.base import Count, Names, option
from rayx.settings.bounds import as_bounds
from rayx.settings.equally_good import EquallyGoodSettings

ALL = "*"
USUAL_BOUND = {"accuracy": 0.01}
USUAL_WEIGHTED_BOUNDS = USUAL_BOUND | {"weighted_accuracy": 0.01}
"""For a model whose threshold or class weights say that its errors do not cost alike."""
_HELD_RATE = {"rate": 0.01}


def has_usual_bound(given: Mapping[str, Any]) -> bool:
    """Whether the options are for a gap, and leave it to rayx how good a model must be. A bound on
    the selection rate says nothing of that.
    """
    named = set(as_bounds(given.get("within")) or ()) - set(_HELD_RATE)
    return not (given.get("reliance") or named or "epsilon" in given)


class GapSettings(Settings):
    """What a fairer model aims at."""

    gap: Literal["parity", "opportunity", "odds", "ratio"] = option(
        "parity",
        "What should be alike between the groups: the share selected (parity), that share among "
        "the truly positive (opportunity), or among both the positive and the negative (odds). "
        "'ratio' raises the lowest group's share selected over the highest's.",
    )
    hold_rate: bool = option(
        False, "Keep the overall share selected within a point: adds rate=0.01 to the bounds."
    )


class AlternativesSettings(GapSettings, EquallyGoodSettings):
    """The search for alternatives."""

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
        if not given.get("within") and has_usual_bound(given):
            given["within"] = dict(USUAL_BOUND)
        return given

    def with_bounds(self, defaults: Mapping[str, float]) -> Self:
        """With those bounds and that of --hold-rate, wherever `within` does not name them."""
        added = {**defaults, **(_HELD_RATE if self.hold_rate else {})}
        within = added | (self.within or {"loss": self.epsilon})
        return self.model_copy(update={"within": within}) if added else self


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
    "protected weights label split_column gap hold_rate reliance within check",
    bare={"reliance": ALL},
)
