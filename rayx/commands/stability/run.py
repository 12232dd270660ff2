"""The folder of `rayx stability`. Its members are the refits."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from rayx.commands.run import ReferenceRun
from rayx.commands.stability.results import Stability
from rayx.core.errors import InputError
from rayx.core.summary import Summary
from rayx.deployment.run import Columns, Member
from rayx.runs import layout
from rayx.trials.log import TrialLog

if TYPE_CHECKING:
    from torch import nn


class StabilityRun(ReferenceRun):
    tables = (layout.CASES,)
    extended_by = ("refits",)

    @cached_property
    def found(self) -> Stability:
        return Stability(self.record)

    @cached_property
    def summary(self) -> Summary:
        return Summary(self.record.summary or self.found.measures())

    @property
    def cases(self) -> pd.DataFrame:
        return self.found.written

    @cached_property
    def members(self) -> list[Member]:
        return self.members_of(self.found.members)

    @property
    def within_bounds(self) -> set[int]:
        """No refit is held to a bound, so the model answers alone."""
        return set()

    def stored(self, member: Member) -> bytes:
        if member.trial not in self.record.weighted:
            raise InputError(f"{self.where} holds no refits, because {self.summary['unkept']}.")
        return self.record.unchanged(self.record.weights_name(member.metrics["trial"]))

    def load(self, member: Member, build: Any) -> "nn.Module":
        from rayx.commands.stability.keeping import with_network

        if member.trial is None:
            return super().load(member, build)
        if self.record.about.model.is_estimator:
            raise InputError(
                "The refits of an estimator are no networks. In Python, "
                "rayx.open_run(RUN).members[0].estimator(model) gives one."
            )
        return with_network(super().load(member, build), self.stored(member))

    def estimator(self, member: Member, build: Any) -> Any:
        from rayx.commands.stability.keeping import estimators_in
        from rayx.jobs.loading import architecture_of
        from rayx.models.model import TableModel

        if not isinstance(model := architecture_of(self.record, build), TableModel):
            return super().estimator(member, build)
        own = model.own
        return own if member.trial is None else estimators_in([self.stored(member)], own)[0]

    def more_columns(self, build: Any) -> Columns | None:
        from rayx.commands.stability.new_cases import chances

        return chances(self, build)

    def log(self, name: str = "the run") -> TrialLog:
        return replace(super().log(name), dependence=[], predictions=dict)
