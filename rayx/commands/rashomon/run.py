"""The folder of `rayx rashomon`. Its members are in the order in which they were found."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from rayx.commands.equally_good import EquallyGoodRun
from rayx.commands.rashomon.results import RashomonSet
from rayx.deployment.run import Member

if TYPE_CHECKING:
    from torch import nn


class RashomonRun(EquallyGoodRun):
    extended_by = ("budget",)
    makes_ensemble = True

    @cached_property
    def found(self) -> RashomonSet:
        return RashomonSet(self.record)

    @property
    def modulated(self) -> bool:
        return self.found.settings.modulates

    @property
    def shares_head(self) -> bool:
        return not self.found.settings.retrains

    def load(self, member: Member, build: Any) -> "nn.Module":
        """The members of some baselines have weights of their own."""
        from rayx.models.variation import drop_weights, load_flat_state

        model, settings = super().load(member, build), self.record.about.settings
        if member.trial is None or self.modulated:
            return model
        if "rate" in member.metrics:
            return drop_weights(
                model, settings["method"], member.rate, settings["seed"], member.draw
            )
        return load_flat_state(model, self.record.stack("weights").of([member.trial])[0])
