"""The folder of `rayx contest`. Its members are the witnesses, whatever they cost."""

from functools import cached_property
from typing import Any

import pandas as pd

from rayx.commands.contest.results import Contest
from rayx.commands.equally_good import EquallyGoodRun
from rayx.core.summary import Summary
from rayx.runs import layout


class ContestRun(EquallyGoodRun):
    tables = (layout.CASES,)
    extended_by = ("cases", "limit")
    test_is_spent = "a contest's models were aimed at its cases"

    @cached_property
    def found(self) -> Contest:
        return Contest(self.record)

    @cached_property
    def summary(self) -> Summary:
        """Whether it is exact is judged again, since an older summary may claim too much."""
        return Summary(super().summary, exact=self.found.exact)

    @property
    def cases(self) -> pd.DataFrame:
        return self.found.written

    def arguments(self, given: dict[str, Any]) -> dict[str, Any]:
        return super().arguments({"limit": None} | given if "cases" in given else given)
