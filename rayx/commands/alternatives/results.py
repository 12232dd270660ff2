"""What a run of `rayx alternatives` found."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.fairness import GAPS, changes, described, is_real, measures_of, number, shifted
from rayx.analysis.performance import performance
from rayx.commands.alternatives.aims import AIMS
from rayx.commands.alternatives.margin import is_clear
from rayx.commands.alternatives.scores import SCORES, score_changes
from rayx.commands.equally_good import EquallyGood
from rayx.core.errors import InputError
from rayx.runs import layout, upgrade
from rayx.runs.groups import Groups
from rayx.runs.record import Record, read_json

_MEASURES = ("accuracy", "selection_rate", *(f"{gap}_gap" for gap in GAPS), "selection_ratio")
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
        self.aim = AIMS[self.gap]
        weighted = "val_weighted_accuracy" in self.trials
        self._score = "weighted_accuracy" if weighted else "accuracy"
        """What the frontier sets against the gap."""
        self._measures = (*_MEASURES, *[self._score] * weighted)
        if upgrade.ignored_threshold(record.about) or upgrade.ignored_positive(record.about):
            self.trials = self._measured_again()
        self.trials = self.trials.assign(val_gap=self.aim.gap(self.trials[f"val_{self.aim.key}"]))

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

    def _admitted(self, rows: pd.DataFrame) -> pd.DataFrame:
        reference = self.trials["val_selection_rate"].iloc[0]
        return rows[self.aim.admits(rows["val_selection_rate"], reference)]

    def _fairest_first(self, rows: pd.DataFrame) -> pd.DataFrame:
        return self._admitted(rows).sort_values(["val_gap", "val_share", "trial"])

    @cached_property
    def threshold(self) -> pd.Series:
        """The best that a change of the threshold alone does within the bounds."""
        rows = self.numbered
        return self._fairest_first(rows[(rows["path"] == "threshold") & rows["within"]]).iloc[0]

    @cached_property
    def _candidates(self) -> pd.DataFrame:
        return self._fairest_first(self.numbered.dropna(subset="member"))

    @cached_property
    def best(self) -> pd.Series:
        """The member with the least gap among those that are likely to meet the bounds on new
        data, which may be the reference. A finished run keeps the member that it named.
        """
        if self.record.has_finished:
            named = read_json(self.record.root / layout.SUMMARY)["member"]
            return self.numbered.loc[self.members.index[named]]
        stack, val = (
            self.record.outputs("val"),
            (self.record.reference("val"), self.groups.outcomes["val"]),
        )
        for _, row in self._candidates.iterrows():
            if is_clear(self.bounds, stack[stack.ids.index(row["trial"])], *val):
                return row
        return self.numbered.iloc[0]

    @property
    def boldest(self) -> pd.Series:
        """The member with the least gap, however near the bounds it lies."""
        return self._candidates.iloc[0]

    @property
    def chosen(self) -> int:
        return int(self.best["member"])

    @cached_property
    def frontier(self) -> pd.DataFrame:
        """On validation data, no other model has both a smaller gap and a higher accuracy."""
        score = f"val_{self._score}"
        rows = self.numbered.sort_values(["val_gap", score], ascending=[True, False])
        scores = self._admitted(rows)[score]
        better = scores.index[scores > scores.cummax().shift(fill_value=-1)]
        return rows[rows.index.isin([*better, self.best.name, self.boldest.name])].iloc[::-1]

    @property
    def written(self) -> pd.DataFrame:
        columns = [f"{split}_{name}" for split in ("test", "val") for name in self._measures]
        return self.frontier[["trial", "member", "path", *columns]]

    def _on_test(self, row: pd.Series) -> dict[str, Any]:
        member = None if pd.isna(row["member"]) else int(row["member"])
        found = {name: number(row[f"test_{name}"]) for name in self._measures}
        return {"member": member, **found, "val_gap": number(row["val_gap"])}

    def _scores(self, outputs: np.ndarray) -> dict[str, float | None]:
        found = performance(self.task, outputs, self.groups.outcomes["test"])
        return {name: found[name] for name in SCORES}

    def measures(self) -> dict[str, Any]:
        groups, stack, best = self.groups, self.record.outputs("test"), self.best
        own = stack[stack.ids.index(best["trial"])]
        reference, outcomes = self.record.reference("test"), groups.outcomes["test"]
        paired = groups.counts("test", reference, own)
        before, after, moved = paired.sum(-1), paired.sum(-2), changes(paired, groups.judged)
        real, change = is_real(before, groups.judged, self.aim.difference), moved[self.aim.key]
        narrower = change and all(self.aim.gap(end) < self.aim.gap(0) for end in change["interval"])
        scores, shift = (self._scores(reference), self._scores(own)), self.threshold["shift"]
        members = self.numbered.dropna(subset="member")
        first, weights = self._on_test(self.numbered.iloc[0]), paired.weights
        del first["member"]
        return self._shared() | {
            "gap": self.gap,
            "protected": self.search["protected"],
            "positive": (self.task.names or ("0", "1"))[groups.rule.positive],
            "member": self.chosen,
            "outdated": upgrade.ignored_threshold(self.record.about),
            "improved": bool(real and narrower),
            "gap_is_real": real,
            "holds_on_test": bool(self.hold_on_test(self.trials.loc[[best.name]])[0]),
            "reference": first | scores[0] | described(before, groups.judged, groups.names),
            "alternative": self._on_test(best)
            | scores[1]
            | described(after, groups.judged, groups.names),
            "changes": moved | score_changes(self.task, reference, own, outcomes),
            "decided_otherwise": float(
                (weights[..., 0, 1] + weights[..., 1, 0]).sum() / weights.sum()
            ),
            "threshold": self._on_test(self.threshold)
            | self._scores(shifted(reference, shift))
            | {"shift": shift},
            "boldest": self._on_test(self.boldest),
            "greatest": self._on_test(members.loc[members["val_gap"].fillna(-1).idxmax()]),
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
