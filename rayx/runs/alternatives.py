"""What a run of `rayx alternatives` found."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.fairness import GAPS, changes, described, is_real, number
from rayx.core.errors import InputError
from rayx.runs.equally_good import EquallyGood
from rayx.runs.groups import Groups
from rayx.runs.record import Record

_MEASURES = ("accuracy", "selection_rate", *(f"{gap}_gap" for gap in GAPS), "selection_ratio")
_MOST_MARGIN = 0.25
UNNOTICED = 1.005
"""A reliance of this much or less counts as none."""


class _Steered(EquallyGood):
    table_name: str

    def __init__(self, record: Record) -> None:
        super().__init__(record)
        self.search = record.about.search
        if self.trials.empty:
            raise InputError(f"{record.root} holds no result yet. `rayx resume` continues it.")

    @cached_property
    def members(self) -> pd.DataFrame:
        return self.trials[self.trials["member"].astype(bool)]

    @cached_property
    def numbered(self) -> pd.DataFrame:
        """The trials, with the number that --member takes for those that have one."""
        numbers = pd.Series(range(len(self.members)), self.members.index, "Int64")
        return self.trials.assign(member=numbers)

    def _shared(self) -> dict[str, Any]:
        val = self.record.reference("val"), self.record.labels("val")
        return {
            "task": self.task.name,
            "within": " and ".join(bound.describe(bound.measure(*val)) for bound in self.bounds),
            "members": len(self.members),
            "complete": self.trials["number"].nunique() == self.search["paths"],
            "test_samples": len(self.record.labels("test")),
        }


class Alternatives(_Steered):
    """Models are chosen on validation data, and every figure is from the test data."""

    table_name = "frontier.csv"

    def __init__(self, record: Record) -> None:
        super().__init__(record)
        self.gap = record.about.settings["gap"]
        self.groups = Groups.read(record, {s: record.labels(s) for s in ("val", "test")})
        self._column = f"val_{self.gap}_gap"

    def _least(self, rows: pd.DataFrame) -> pd.Series:
        return rows.sort_values([self._column, "val_share", "trial"]).iloc[0]

    @cached_property
    def threshold(self) -> pd.Series:
        """The best that a change of the threshold alone does within the bounds."""
        rows = self.numbered
        return self._least(rows[(rows["path"] == "threshold") & rows["within"]])

    @cached_property
    def best(self) -> pd.Series:
        """The least gap among the members that keep a standard error clear of the bound, so that
        they are likely to hold on new data. But never a greater gap than the best threshold's.
        """
        members = self.numbered.dropna(subset="member")
        margin = members["val_share_error"].clip(upper=_MOST_MARGIN).fillna(_MOST_MARGIN)
        safe = self._least(members[members["val_share"] + margin <= 1])
        return safe if safe[self._column] <= self.threshold[self._column] else self._least(members)

    @property
    def chosen(self) -> int:
        return int(self.best["member"])

    @cached_property
    def frontier(self) -> pd.DataFrame:
        """On validation data, no other model has both a smaller gap and a higher accuracy."""
        rows = self.numbered.sort_values([self._column, "val_accuracy"], ascending=[True, False])
        better = rows["val_accuracy"] > rows["val_accuracy"].cummax().shift(fill_value=-1)
        return rows[better | (rows["trial"] == self.best["trial"])].iloc[::-1]

    @property
    def written(self) -> pd.DataFrame:
        columns = [f"{split}_{name}" for split in ("test", "val") for name in _MEASURES]
        return self.frontier[["trial", "member", "path", *columns]]

    def _on_test(self, row: pd.Series) -> dict[str, Any]:
        member = None if pd.isna(row["member"]) else int(row["member"])
        found = {name: number(row[f"test_{name}"]) for name in _MEASURES}
        return {"member": member, **found, "val_gap": row[self._column]}

    def measures(self) -> dict[str, Any]:
        groups, stack, best = self.groups, self.record.outputs("test"), self.best
        own = stack[stack.ids.index(best["trial"])]
        paired = groups.counts("test", self.record.reference("test"), own)
        before, after, moved = paired.sum(-1), paired.sum(-2), changes(paired, groups.judged)
        real, change = is_real(before, groups.judged, self.gap), moved[f"{self.gap}_gap"]
        members = self.numbered.dropna(subset="member")
        first = {"val_gap": self.trials[self._column].iloc[0]}
        return self._shared() | {
            "gap": self.gap,
            "protected": self.search["protected"],
            "positive": (self.task.names or ("0", "1"))[groups.positive],
            "member": self.chosen,
            "improved": bool(real and change and change["interval"][1] < 0),
            "gap_is_real": real,
            "holds_on_test": bool(self.hold_on_test(self.trials.loc[[best.name]])[0]),
            "reference": first | described(before, groups.judged, groups.names),
            "alternative": self._on_test(best) | described(after, groups.judged, groups.names),
            "changes": moved,
            "decided_otherwise": float(
                (paired[..., 0, 1] + paired[..., 1, 0]).sum() / paired.sum()
            ),
            "threshold": self._on_test(self.threshold) | {"shift": self.threshold["shift"]},
            "greatest": self._on_test(members.loc[members[self._column].idxmax()]),
            "unjudged": {
                rate: np.array(groups.names)[~own].tolist() for rate, own in groups.judged.items()
            },
            "frontier": [self._on_test(row) for _, row in self.frontier.iterrows()],
        }


class Reliances(_Steered):
    """The loss with a column shuffled, over the loss without. The figures are from test data."""

    table_name = "reliance.csv"

    @cached_property
    def written(self) -> pd.DataFrame:
        rows = []
        for column, own in self.numbered.groupby("column", sort=False):
            ends = own.set_index("end")
            row = {"column": column, **ends["test_reliance"].to_dict()}
            row |= {f"{end}_error": ends["test_reliance_error"][end] for end in ends.index}
            row |= {f"{end}_member": int(ends["member"][end]) for end in ("least", "greatest")}
            row |= {f"val_{end}": ends["val_reliance"][end] for end in ends.index}
            least, error = row["least"], row["least_error"]
            needed = "needed" if least - 2 * error > UNNOTICED else "unclear"
            rows.append(row | {"verdict": "dispensable" if least <= UNNOTICED else needed})
        return pd.DataFrame(rows).sort_values(["least", "reference"], ascending=False)

    def measures(self) -> dict[str, Any]:
        columns = self.written.to_dict("records")
        return self._shared() | {"reference": self.reference, "reliance": columns}


def alternatives_in(record: Record) -> Alternatives | Reliances:
    return (Reliances if record.about.settings.get("reliance") else Alternatives)(record)
