"""What a run of `rayx alternatives` found."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.fairness import GAPS, changes, described, is_real, measures_of, number
from rayx.commands.equally_good import EquallyGood
from rayx.core.errors import InputError
from rayx.runs import upgrade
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
        val = self.record.reference("val"), self.record.outcomes("val")
        return {
            "task": self.task.name,
            "within": " and ".join(bound.describe(bound.measure(*val)) for bound in self.bounds),
            "members": len(self.members),
            "complete": self.record.trials["number"].nunique() == self.search["paths"],
            "test_samples": self.record.outcomes("test").rows,
            **self.record.terms,
        }


class Alternatives(_Steered):
    """Models are chosen on validation data, and every figure is from the test data."""

    table_name = "frontier.csv"

    def __init__(self, record: Record) -> None:
        super().__init__(record)
        self.gap = record.about.settings["gap"]
        self.groups = Groups.read(record, {s: record.outcomes(s) for s in ("val", "test")})
        self._column = f"val_{self.gap}_gap"
        weighted = "val_weighted_accuracy" in self.trials
        self._score = "weighted_accuracy" if weighted else "accuracy"
        """What the frontier sets against the gap."""
        self._measures = (*_MEASURES, *[self._score] * weighted)
        if upgrade.ignored_threshold(record.about) or upgrade.ignored_positive(record.about):
            self.trials = self._measured_again()

    def _measured_again(self) -> pd.DataFrame:
        """The trials with their members' measures taken from the stored outputs. The other models
        have no outputs stored, and are left out unless their gaps are right.
        """
        trials, groups = self.trials.copy(), self.groups
        for split in ("val", "test"):
            stack = self.record.outputs(split)
            for at, trial in enumerate(stack.ids):
                found = measures_of(groups.counts(split, stack[at]).weights, groups.judged)
                for name, value in (found | {"rate": found["selection_rate"]}).items():
                    trials.loc[trials["trial"] == trial, f"{split}_{name}"] = float(value)
        return trials[trials["member"]] if upgrade.ignored_threshold(self.record.about) else trials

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
        score = f"val_{self._score}"
        rows = self.numbered.sort_values([self._column, score], ascending=[True, False])
        better = rows[score] > rows[score].cummax().shift(fill_value=-1)
        return rows[better | (rows["trial"] == self.best["trial"])].iloc[::-1]

    @property
    def written(self) -> pd.DataFrame:
        columns = [f"{split}_{name}" for split in ("test", "val") for name in self._measures]
        return self.frontier[["trial", "member", "path", *columns]]

    def _on_test(self, row: pd.Series) -> dict[str, Any]:
        member = None if pd.isna(row["member"]) else int(row["member"])
        found = {name: number(row[f"test_{name}"]) for name in self._measures}
        return {"member": member, **found, "val_gap": row[self._column]}

    def measures(self) -> dict[str, Any]:
        groups, stack, best = self.groups, self.record.outputs("test"), self.best
        own = stack[stack.ids.index(best["trial"])]
        paired = groups.counts("test", self.record.reference("test"), own)
        before, after, moved = paired.sum(-1), paired.sum(-2), changes(paired, groups.judged)
        real, change = is_real(before, groups.judged, self.gap), moved[f"{self.gap}_gap"]
        members = self.numbered.dropna(subset="member")
        first, weights = self._on_test(self.numbered.iloc[0]), paired.weights
        del first["member"]
        return self._shared() | {
            "gap": self.gap,
            "protected": self.search["protected"],
            "positive": (self.task.names or ("0", "1"))[groups.rule.positive],
            "member": self.chosen,
            "outdated": upgrade.ignored_threshold(self.record.about),
            "improved": bool(real and change and change["interval"][1] < 0),
            "gap_is_real": real,
            "holds_on_test": bool(self.hold_on_test(self.trials.loc[[best.name]])[0]),
            "reference": first | described(before, groups.judged, groups.names),
            "alternative": self._on_test(best) | described(after, groups.judged, groups.names),
            "changes": moved,
            "decided_otherwise": float(
                (weights[..., 0, 1] + weights[..., 1, 0]).sum() / weights.sum()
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
