"""Settings of every search among equally good models: what moves, and within which bounds."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_serializer, model_validator

from rayx.settings.base import CommaSeparated, Positive, Settings, option
from rayx.settings.device import DeviceSettings
from rayx.settings.models import InputSettings


class SiteSettings(Settings):
    """Where FiLM is applied."""

    sites: Annotated[tuple[str, ...] | None, CommaSeparated] = option(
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


def as_bounds(value: Any) -> Any:
    """What `--within` was given, with a text such as 'accuracy=0.01' made into a dict."""
    if not isinstance(value, str):
        return value or None
    pairs = [entry.partition("=") for entry in value.lower().replace(" ", "").split(",")]
    return {name: room for name, _, room in pairs}


class BoundSettings(Settings):
    """What "equally good" means."""

    epsilon: Positive | Literal["auto"] = option(
        0.05,
        "How much more validation loss a model may have: 0.05 is 5%. 'auto' allows one standard "
        "error of that loss.",
    )
    within: Annotated[dict[str, Positive | Literal["auto"]] | None, BeforeValidator(as_bounds)] = (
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
        within = as_bounds(given.get("within"))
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
