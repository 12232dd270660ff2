"""Each case's chance of changing, and what those add up to, from a run's record."""

from functools import cached_property
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from rayx.analysis.quality import auroc
from rayx.analysis.stability import (
    UNSTABLE,
    Prior,
    distances,
    jackknife,
    mean_interval,
    seed_share,
    spread,
)
from rayx.core.errors import InputError
from rayx.core.outcomes import Outcomes
from rayx.core.task import Task
from rayx.runs import Record, layout
from rayx.runs.arrays import read_array
from rayx.runs.cases import TEST_SPLIT, Cases
from rayx.tables.exports import records

CONTROL_FILE = f"{layout.REFERENCE}/control_val.npy"
"""The outputs of a refit on the training data as it is."""
_LEAST_STABLE, _MOST_ANSWERS = 10, 5
_CLEAR_LEAD = 0.002
"""In AUROC. Without so much, the margin is recommended, since it costs nothing."""


class Shares(TypedDict):
    """Of some cases. The intervals are 95% ones."""

    cases: int
    churn: float
    """The mean chance."""
    churn_interval: tuple[float, float]
    unstable: float
    unstable_interval: tuple[float, float]


class Stability:
    """Of an unfinished run, it goes by the refits that are there."""

    def __init__(self, record: Record, *, on_test: bool = False) -> None:
        """The first list of cases was asked about. The last is the test split."""
        self.record, self.task = record, record.task
        self.cases = Cases(record, lists=slice(-1, None) if on_test else slice(1))
        self._is_test = bool((self.cases.table["source"] == TEST_SPLIT).all())
        self.own, self.estimated = self.cases.outputs, not record.about.settings["refits"]
        trials = record.trials
        failed = trials["failure"].notna() if "failure" in trials else np.zeros(len(trials), bool)
        self.members, self.failed = trials[~failed], trials[failed]
        if not self.estimated and len(self.members) < 2:
            cause = "".join(
                f" The first failed with {own}." for own in self.failed.get("failure", [])[:1]
            )
            cure = (
                ""
                if len(trials) >= record.about.settings["refits"]
                else " `rayx resume` continues it."
            )
            raise InputError(f"{record.root} has fewer than two refits that worked.{cause}{cure}")

    @cached_property
    def refits(self) -> np.ndarray:
        """Their outputs on the cases, (refits, cases, ...)."""
        return self.record.outputs("test" if self._is_test else "cases")[:]

    @cached_property
    def _val(self) -> tuple[np.ndarray, np.ndarray]:
        return self.record.reference("val"), self.record.outputs("val")[:]

    @cached_property
    def prior(self) -> Prior:
        return Prior.fit(self.task, *self._val)

    @cached_property
    def chance(self) -> np.ndarray:
        if self.estimated:
            return self.cases.table["chance"].to_numpy()
        return self.prior.chances(self.task, self.own, self.refits)

    @cached_property
    def changed(self) -> np.ndarray:
        """(refits, cases): whether it decides otherwise than the model."""
        return self.task.changed(self.task.decide(self.refits), self.task.decide(self.own))

    @cached_property
    def followed(self) -> tuple[np.ndarray, np.ndarray | None]:
        """One number for each case from the model, and (refits, cases) from its refits: of two
        classes the probability of the second, of more that of the predicted one, and of several
        labels or targets the one that varies most.
        """
        task, decided = self.task, self.task.decide(self.own)
        wanted = np.ones_like(decided) if task.takes_logits and task.has_cut_off else decided
        own = task.followed(self.own, wanted).reshape(len(decided), -1)
        if self.estimated:
            return own[:, 0], None
        refits = task.followed(self.refits, wanted).reshape(-1, *own.shape)
        rows, widest = np.arange(len(own)), np.ptp(refits, 0).argmax(1)
        return own[rows, widest], refits[:, rows, widest]

    def _table(self, shown: Task) -> pd.DataFrame:
        task, (own, refits) = self.task, self.followed
        columns = self.cases.first_columns(shown)
        columns |= {"chance": self.chance, "unstable": self.chance >= UNSTABLE, "output": own}
        if refits is not None:
            columns |= {"low": refits.min(0), "high": refits.max(0), "changed": self.changed.sum(0)}
        if task.has_sigma:
            stored = self.cases.table.get("spread")
            columns["spread"] = (
                spread(task, self.own, self.refits).max(1) if stored is None else stored
            )
        if self._margins is not None:
            columns["margin"] = self._margins
        return pd.DataFrame(columns).join(self.cases.table.filter(["group"]))

    @cached_property
    def written(self) -> pd.DataFrame:
        """cases.csv, with decisions written as `rayx predict` writes them."""
        return self._table(self.record.written_task)

    @cached_property
    def table(self) -> pd.DataFrame:
        """cases.csv, with the names of the classes."""
        return self._table(self.task)

    @cached_property
    def _margins(self) -> np.ndarray | None:
        """Under a tolerance, every case is as far from a change as any other."""
        return (
            distances(self.task, self.own)
            if self.task.takes_logits or self.task.has_cut_off
            else None
        )

    @cached_property
    def _replicates(self) -> np.ndarray:
        if self.estimated:
            return np.empty((0, len(self.own)))
        return jackknife(self.task, self._val, (self.own, self.refits))

    def shares(self, rows: Any = slice(None)) -> Shares:
        """Of those cases. Each counts once, and the intervals allow for groups of --split-by."""
        chance, replicates = self.chance[rows], self._replicates[:, rows]
        outcomes = Outcomes(self.chance, None, self.cases.clusters).take(rows)
        return Shares(
            cases=len(chance),
            churn=float(chance.mean()),
            churn_interval=mean_interval(chance, outcomes, replicates),
            unstable=float((chance >= UNSTABLE).mean()),
            unstable_interval=mean_interval(
                1.0 * (chance >= UNSTABLE), outcomes, replicates >= UNSTABLE
            ),
        )

    def by(self, groups: Any) -> list[dict[str, Any]]:
        """The `shares` of each group, from the highest churn down."""
        places = pd.Series(groups).groupby(np.asarray(groups, str)).indices
        rows = [{"group": name, **self.shares(own)} for name, own in places.items()]
        return sorted(rows, key=lambda row: -row["churn"])

    def _ranking(self) -> dict[str, Any] | None:
        """On validation data, the AUROC at finding the decisions that half of the refits change: of
        the chance from the other half, and of the model's own margin.
        """
        if self.estimated or len(self.members) < 4 or self._margins is None:
            return None
        task, (own, refits) = self.task, self._val
        flags = task.changed(task.decide(refits[1::2]), task.decide(own))
        if flags.all() or not flags.any():
            return None
        chance = Prior.fit(task, own, refits[::2]).chances(task, own, refits[::2])
        scores = {"chance": chance, "margin": -distances(task, own)}
        found = {n: auroc(np.tile(each, len(flags)), flags.ravel()) for n, each in scores.items()}
        better = found["chance"] > found["margin"] + _CLEAR_LEAD
        return found | {"recommended": "chance" if better else "margin"}

    def _seed_share(self) -> float | None:
        if self.estimated or set(self.record.about.settings["vary"]) != {"data", "seed"}:
            return None
        own, refits = self._val
        share = seed_share(
            self.task, own, refits, np.stack([own, read_array(self.record.root / CONTROL_FILE)])
        )
        return None if np.isnan(share) else share

    def _misfit(self) -> str | None:
        """A caution, if the control's loss is further from the model's than refits lie apart."""
        if self.estimated or len(self.members) < 8:
            return None
        control = self.task.loss(
            read_array(self.record.root / CONTROL_FILE), self.record.outcomes("val")
        )
        own = self.record.reference_metrics["val_loss"]
        if abs(control - own) <= max(
            4 * self.members["val_loss"].std(), self.task.allowance(own, 0.02)
        ):
            return None
        return (
            f"A refit on the same rows has a validation loss of {control:.4g}, against your "
            f"model's {own:.4g}. Check that the refits are trained as your model was."
        )

    def measures(self, groups: Any = None) -> dict[str, Any]:
        """What `--json` prints. `groups` take the place of those that the run has."""
        record, table, search = self.record, self.table, self.record.about.search
        groups = table.get("group") if groups is None else groups
        least = table.sort_values("chance", ascending=False, kind="stable")
        return {
            "task": self.task.name,
            "refits": len(self.members),
            "evaluations": len(record.trials),
            "failed": len(self.failed),
            "failures": records(self.failed.filter(["trial", "failure"])),
            "estimated": self.estimated,
            "obstacle": search["obstacle"],
            "caveat": search["caveat"],
            "misfit": self._misfit(),
            "vary": None if self.estimated else list(record.about.settings["vary"]),
            **self.shares(),
            "on_test": None if self._is_test else Stability(record, on_test=True).shares(),
            "spread": float(table["spread"].mean()) if "spread" in table else None,
            "seed_share": self._seed_share(),
            "ranking": self._ranking(),
            "groups": None if groups is None else self.by(groups),
            "by_class": self.by(table["prediction"]) if self.task.has_classes else None,
            "least_stable": records(least.head(_LEAST_STABLE * record.shows_samples)),
            "answers": records(table) if len(table) <= _MOST_ANSWERS else [],
            "kept": not self.estimated and set(self.members["trial"]) <= record.weighted.keys(),
            "unkept": next(iter(self.members.get("unkept", pd.Series()).dropna()), None),
            "reference": record.reference_metrics,
            **record.terms,
        }
