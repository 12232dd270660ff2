"""The folder of `rayx nes`. Its members are those of the ensemble that it chose."""

from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from rayx.commands.nes.results import FoundEnsemble
from rayx.commands.run import ResumableRun, again
from rayx.deployment.run import Member
from rayx.runs.manifest import GIVEN_AGAIN
from rayx.trials.log import StandsFor, TrialLog
from rayx.trials.reading import predictions_of

if TYPE_CHECKING:
    from torch import nn


class NesRun(ResumableRun):
    extended_by = ("budget",)
    has_own_networks = True

    @cached_property
    def found(self) -> FoundEnsemble:
        return FoundEnsemble(self.record)

    @cached_property
    def members(self) -> list[Member]:
        return self.members_of(self.found.members)

    @property
    def r(self) -> float:
        return float(self.summary.get("r", 1))

    @property
    def stands_for(self) -> StandsFor:
        return StandsFor("ensemble", lambda: self.found.test_outputs())

    def load(self, member: Member, build: Any) -> "nn.Module":
        from rayx.commands.nes.loading import load_cell_network

        return load_cell_network(self.record, build, member.metrics["trial"], member.cell)

    def log(self, name: str = "the run") -> TrialLog:
        members = self.found.trials if FoundEnsemble.is_in(self.record) else None
        return replace(super().log(name), predictions=partial(predictions_of, self.record, members))

    def arguments(self, given: dict[str, Any]) -> dict[str, Any]:
        """The user's own space is given again as `model`."""
        found, space = super().arguments(given), self.record.about.search["space"]
        own = GIVEN_AGAIN if space.startswith("user:") else space
        found["space"] = again("model", own, found.pop("model", None))
        return found | {"pool": self.record.about.sources.get("pool")}
