"""A contest's cases, witnesses and flip costs, from its record."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import safetensors

from rayx.analysis.proportions import share_and_size, wilson_interval
from rayx.analysis.stability import UNSTABLE, distances
from rayx.commands.equally_good import EquallyGood
from rayx.core.outcomes import Outcomes
from rayx.core.task import Task
from rayx.report.cases import Slider
from rayx.runs import layout
from rayx.runs.cases import Cases, where_known
from rayx.runs.record import Record
from rayx.tables.exports import records

_EPSILONS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1)
_CHEAPEST, _MOST_ANSWERS = 10, 5
_OF_A_WITNESS = ("flip_cost", "flip_cost_error", "divergence", "member", "test_cost")


class Contest(EquallyGood):
    """Of an unfinished run, it covers the cases that have been solved."""

    def __init__(self, record: Record) -> None:
        super().__init__(record)
        self.cases = Cases(record, len(self.trials))

    @cached_property
    def models(self) -> pd.DataFrame:
        """Every witness, whatever it costs."""
        found = self.trials[self.trials["witness"]] if len(self.trials) else self.trials
        if found.empty:
            return pd.DataFrame(columns=["trial", "val_share", *_OF_A_WITNESS], dtype=float)

        def cost(losses: pd.Series, split: str = "val") -> pd.Series:
            return losses.map(
                lambda loss: self.loss.epsilon_for(loss, self.reference[f"{split}_loss"])
            )

        return found.reset_index(drop=True).assign(
            member=range(len(found)),
            flip_cost=lambda own: cost(own["val_loss"]),
            flip_cost_error=lambda own: (
                cost(own["val_loss"] + own["val_excess_error"]) - own["flip_cost"]
            ),
            divergence=lambda own: cost(self.reference["val_loss"] + own["val_divergence"]),
            test_cost=lambda own: cost(own["test_loss"], "test"),
        )

    @cached_property
    def members(self) -> pd.DataFrame:
        return self.models[self.models["val_share"] <= 1]

    @cached_property
    def exact(self) -> bool:
        """Whether the model is linear, and each case's nearest witness on train was found."""
        trials = self.trials
        if not (self.record.about.search["plan"]["exact"] and len(trials) == len(self.models) > 0):
            return False
        said = trials.reindex(columns=["exact"])["exact"]
        return bool(said.dropna().all()) and (said.notna().all().item() or _is_linear(self.record))

    @cached_property
    def _of_trials(self) -> tuple[np.ndarray, ...]:
        """For each distinct input: the best witness of its block or −1, what that one decides, the
        lowest and highest followed value within the bounds, and its witnesses' least divergence.
        """
        task, models, firsts = self.task, self.models, self.cases.listed.drop_duplicates("trial")
        outputs = self.cases.listed_outputs[firsts.index]
        rivals = task.decide(outputs).copy()
        best, ends = np.full(len(firsts), -1), np.stack([task.followed(outputs, rivals)] * 2)
        least = np.full(len(firsts), np.nan)
        predicted, followed, own_ends = map(
            self.record.stack, ("sheet_predicted", "sheet_followed", "ends")
        )

        def widen(rows: Any, values: np.ndarray) -> None:
            both = np.concatenate([ends[:, rows], values])
            ends[:, rows] = np.fmin.reduce(both), np.fmax.reduce(both)

        if len(own_ends):
            widen(own_ends.ids, own_ends[:].swapaxes(0, 1))
        for rows in firsts.groupby("sheet").indices.values():
            own = models[models["trial"].between(rows[0], rows[-1])]
            if own.empty:
                continue
            # One within all the bounds goes before a cheaper one that breaks some.
            own = own.iloc[np.lexsort((own["flip_cost"], own["val_share"] > 1))]
            decisions = predicted.of(own["trial"])[:]
            changed = task.changed(decisions, rivals[rows])
            first = changed.argmax(0)
            least[rows] = np.fmin.reduce(np.where(changed, own[["divergence"]], np.nan))
            best[rows] = np.where(changed.any(0), own["member"].to_numpy()[first], -1)
            rivals[rows] = decisions[first, np.arange(len(rows))]
            if len(within := own["trial"][own["val_share"] <= 1]):
                widen(rows, followed.of(within)[:])
        return best, rivals, ends, least

    def _table(self, shown: Task) -> pd.DataFrame:
        task, trial = self.task, self.cases.table["trial"].to_numpy(int)
        best, rivals, ends, least = self._of_trials
        models = self.models.assign(holds_on_test=self.hold_on_test(self.models))
        witness = models.reindex(best[trial]).reset_index(drop=True)

        columns, found = self.cases.first_columns(shown), best[trial] >= 0
        columns["chance"] = self.cases.table.reindex(columns=["chance"])["chance"].to_numpy(float)
        columns["rival"] = where_known(shown.text(rivals[trial][found]), found)
        columns |= {name: witness[name] for name in _OF_A_WITNESS}
        columns["divergence"] = least[trial]
        columns["member"] = witness["member"].astype("Int64")
        columns["contested"] = witness["val_share"] <= 1
        columns["holds_on_test"] = witness["holds_on_test"].astype("boolean")
        if self.record.about.settings["ranges"]:
            low, high = ends[:, trial].reshape(2, len(trial), int(np.prod(ends.shape[2:])))
            widest = np.arange(len(trial)), (high - low).argmax(1)
            columns |= {"viable_low": low[widest], "viable_high": high[widest]}
            columns["viable_range"] = (high - low)[widest]
            if low.shape[1] > 1:
                columns["viable_of"] = np.array(task.names, object)[widest[1]]
        if task.takes_logits or task.has_cut_off:
            columns["margin"] = distances(task, self.cases.outputs)
        if self.cases.table["source"].nunique() > 1:
            columns["source"] = self.cases.table["source"].to_numpy()
        return pd.DataFrame(columns)

    @cached_property
    def written(self) -> pd.DataFrame:
        """cases.csv, with decisions written as `rayx predict` writes them."""
        return self._table(self.record.written_task)

    @cached_property
    def table(self) -> pd.DataFrame:
        """cases.csv, with the names of the classes."""
        return self._table(self.task)

    @cached_property
    def ranked(self) -> pd.DataFrame:
        """The cases from the likeliest to change down. Without chances, by their margins."""
        keys = self.table.filter(["chance", "margin", "divergence"]).columns.tolist()
        return self.table.sort_values(
            keys, ascending=[key != "chance" for key in keys], kind="stable"
        )

    @cached_property
    def case_slider(self) -> Slider:
        """From which ε on each case of `table` is contested."""
        table, eligible = self.table, self.meet(self.models, self.other_bounds, "val")
        return self.slider(
            table["flip_cost"].to_numpy(float),
            table["contested"].to_numpy(bool),
            table["member"].isin(np.flatnonzero(eligible)).to_numpy(bool),
        )

    def _chances(self) -> dict[str, Any]:
        """The `churn` and the share `unstable`, if every case has a chance."""
        chance = self.table["chance"]
        if chance.isna().any() or chance.empty:
            return dict.fromkeys(("churn", "unstable", "contested_but_stable", "caveat"))
        return {
            "caveat": self.cases.table["caveat"].iloc[-1],
            "churn": float(chance.mean()),
            "unstable": float((chance >= UNSTABLE).mean()),
            "contested_but_stable": int((self.table["contested"] & (chance < UNSTABLE)).sum()),
        }

    def curve(self, cases: pd.DataFrame) -> dict[str, list[float]]:
        """The share of those cases that have a witness within each bound on the loss alone."""
        epsilons = sorted({*_EPSILONS, *[self.loss.allowance] * self.bounds_loss})
        shares = [float((cases["flip_cost"] <= epsilon).mean()) for epsilon in epsilons]
        return {"epsilon": epsilons, "ambiguity": shares}

    def share_contested(self, rows: Any = slice(None)) -> tuple[float, float]:
        """Among those rows of `table`, and the effective number of cases behind that share."""
        contested = self.table["contested"].to_numpy(bool)
        return share_and_size(
            contested[rows], Outcomes(contested, None, self.cases.clusters).take(rows)
        )

    def by(self, groups: np.ndarray) -> list[dict[str, Any]]:
        """The intervals are for the sampling of the cases."""
        rows = []
        for name, own in self.table.groupby(groups):
            share, size = self.share_contested(own.index)
            row = {"group": str(name), "cases": len(own), "effective_samples": size}
            row |= {"ambiguity": share, "interval": wilson_interval(share * size, size)}
            row["median_flip_cost"] = float(own["flip_cost"].fillna(np.inf).median())
            rows.append(row | {"curve": self.curve(own)})
        return sorted(rows, key=lambda row: row["median_flip_cost"])

    def answers(self, asked: Sequence[tuple[str, str]] | None = None) -> list[dict[str, Any]]:
        """The rows of the cases with those ids and keys, or of all, if they are few enough."""
        every = list(zip(self.cases.table["id"], self.cases.table["key"], strict=True))
        asked = asked or every
        if len(asked) > _MOST_ANSWERS:
            return []
        places = {pair: at for at, pair in enumerate(every)}
        return records(self.table.iloc[[places[pair] for pair in asked]])

    def measures(self) -> dict[str, Any]:
        table, trials = self.table, self.trials
        contested, shown = table[table["contested"]], _CHEAPEST * self.record.shows_samples
        cheapest = table.dropna(subset="member").sort_values("divergence", kind="stable")
        return {
            "task": self.task.name,
            "cases": len(table),
            **self._chances(),
            "evaluations": len(trials),
            "effective_cases": self.share_contested()[1],
            "contested": len(contested),
            "ambiguity": len(contested) / max(1, len(table)),
            "holds_on_test": float(contested["holds_on_test"].mean()) if len(contested) else None,
            "no_witness": int(table["member"].isna().sum()),
            "failed": int(trials["failure"].notna().sum()) if "failure" in trials else 0,
            "members": len(self.models),
            "epsilon": self.loss.allowance if self.bounds_loss else None,
            "bound": self.settings.bound,
            "exact": self.exact,
            "vpr": float(table["viable_range"].mean()) if "viable_range" in table else None,
            "curve": self.curve(table),
            "by_class": self.by(table["prediction"].to_numpy()) if self.task.has_classes else None,
            "cheapest": records(cheapest.head(shown)),
            "least_stable": records(self.ranked.head(shown)),
            **self.meaning(self.cases.outputs),
        }


def _is_linear(record: Record) -> bool:
    """Whether a run's weights are one dense layer on the inputs, moved on all of train.

    The trials of rayx 0.1 do not say whether they are exact. Its plan says so of the last layer of
    a deep model too, and of a search that a --depth confined to 2,000 samples.
    """
    about = record.about
    if isinstance(about.settings.get("depth"), int) and about.data.splits["train"].samples > 2000:
        return False
    width = sum(math.prod(shape) for shape, _ in about.model.parts)
    tensors = safetensors.deserialize(record.unchanged(layout.WEIGHTS))
    weight, *rest = sorted((list(own["shape"]) for _, own in tensors), key=len, reverse=True)
    return weight[1:] == [width] and rest in ([], [weight[:1]])
