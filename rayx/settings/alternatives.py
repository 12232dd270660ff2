"""Settings of `rayx alternatives`."""

from typing import Annotated, Any, Literal

from pydantic import model_validator

from rayx.settings.base import Count, Names, option
from rayx.settings.models import TrainSettings
from rayx.settings.pool import PoolSettings
from rayx.settings.rashomon import BoundSettings, DepthSettings

ALL = "*"


class AlternativesSettings(PoolSettings, TrainSettings, DepthSettings, BoundSettings):
    """The search for alternatives."""

    gap: Literal["parity", "opportunity", "odds"] = option(
        "parity",
        "What should be alike between the groups: the share selected (parity), that share among "
        "the truly positive (opportunity), or among both the positive and the negative (odds).",
    )
    positive: str | None = option(None, "The class that counts as selected. Default: the second.")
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
        if given.get("positive") is not None:
            given["positive"] = str(given["positive"])
        if not (given.get("reliance") or given.get("within") or "epsilon" in given):
            given["within"] = {"accuracy": 0.01}
        return given
