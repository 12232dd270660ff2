"""The folder of `rayx alternatives`."""

from functools import cached_property

from rayx.commands.alternatives.results import Alternatives, Reliances, alternatives_in
from rayx.commands.equally_good import EquallyGoodRun
from rayx.core.feedback import notice
from rayx.runs import upgrade
from rayx.trials.log import StandsFor


class AlternativesRun(EquallyGoodRun):
    tables = (Alternatives.table_name, Reliances.table_name)

    @cached_property
    def found(self) -> Alternatives | Reliances:
        return alternatives_in(self.record)

    @property
    def stands_for(self) -> StandsFor:
        caution = (
            "stands for your own model here, not for an alternative. `rayx analyze` on that run "
            "alone compares its alternative with your model."
        )
        return StandsFor("model", lambda: self.record.reference("test"), caution)

    @property
    def chosen(self) -> tuple[int] | None:
        if upgrade.ignored_threshold(self.record.about):
            notice(upgrade.RUN_AGAIN)
        return (self.found.chosen,) if isinstance(self.found, Alternatives) else None
