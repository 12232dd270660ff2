"""A contest's cases, witnesses and flip costs, from its record."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import safetensors

from rayx.analysis.proportions import share_and_size, wilson_interval
from rayx.commands.equally_good import EquallyGood
from rayx.core.outcomes import Outcomes
from rayx.runs import layout
from rayx.runs.arrays import read_array
from rayx.runs.record import Record, read_table
from rayx.runs.writer import RunWriter

TEST_SPLIT, IN_PYTHON = "the test split", "given in Python"
"""The `source` of cases that come from no file."""

_EPSILONS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1)
_CHEAPEST, _MOST_ANSWERS = 10, 5
_OF_A_WITNESS = ("flip_cost", "flip_cost_error", "divergence", "member", "test_cost")


@dataclass(frozen=True, eq=False)
class CaseList:
    """Cases that were added to a run together."""

    number: int
    table: pd.DataFrame
    """Each one's `id`, `row`, `label` and `source`; the `key` of its inputs, the `trial` that
    solves those, and the first trial of that one's `sheet`.
    """
    outputs: np.ndarray
    """The reference's."""

    def write(
        self,
        writer: RunWriter,
        thumbnails: np.ndarray | None,
        cells: Any = None,
        schema: Any = None,
    ) -> None:
        """The table comes last, and makes the list count."""
        name = _name(self.number)
        writer.add_array(f"{layout.REFERENCE}/{name}.npy", self.outputs)
        writer.add_cells(name, cells, schema)
        if thumbnails is not None:
            writer.add_array(f"{layout.SAMPLES}/{name}_thumbnails.npy", thumbnails)
        table = pa.Table.from_pandas(self.table, preserve_index=False)
        writer.add_table(f"{layout.SAMPLES}/{name}.parquet", table)


def _name(number: int) -> str:
    return f"cases-{number:04d}"


def case_lists(record: Record) -> list[CaseList]:
    lists: list[CaseList] = []
    while record.has_samples(name := _name(len(lists) + 1)):
        table = read_table(record.root / layout.SAMPLES / f"{name}.parquet").to_pandas()
        outputs = read_array(record.root / layout.REFERENCE / f"{name}.npy")
        lists.append(CaseList(len(lists) + 1, table, outputs))
    return lists


class Contest(EquallyGood):
    """Of an unfinished run, it covers the cases that have been solved."""

    def __init__(self, record: Record) -> None:
        super().__init__(record)
        self.lists = case_lists(record)
        none = pd.DataFrame(columns=["id", "row", "key", "label", "trial", "sheet", "source"])
        self._listed = pd.concat([each.table for each in self.lists] or [none], ignore_index=True)
        self._outputs = np.concatenate(
            [each.outputs for each in self.lists] or [record.reference("val")[:0]]
        )
        self.cases = self._listed[self._listed["trial"] < len(self.trials)]
        """Indexed by their place among all the lists."""
        self.outputs = self._outputs[self.cases.index]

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
    def _of_trials(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each distinct input: the best witness of its sheet or −1, what that one decides, and
        the lowest and highest followed value within the bounds.
        """
        task, models, firsts = self.task, self.models, self._listed.drop_duplicates("trial")
        outputs = self._outputs[firsts.index]
        rivals = task.decide(outputs).copy()
        best, ends = np.full(len(firsts), -1), np.stack([task.followed(outputs, rivals)] * 2)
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
            best[rows] = np.where(changed.any(0), own["member"].to_numpy()[first], -1)
            rivals[rows] = decisions[first, np.arange(len(rows))]
            if len(within := own["trial"][own["val_share"] <= 1]):
                widen(rows, followed.of(within)[:])
        return best, rivals, ends

    def _table(self, text: Any) -> pd.DataFrame:
        task, trial = self.task, self.cases["trial"].to_numpy(int)
        best, rivals, ends = self._of_trials
        models = self.models.assign(holds_on_test=self.hold_on_test(self.models))
        witness = models.reindex(best[trial]).reset_index(drop=True)

        def cells(decisions: np.ndarray, known: np.ndarray) -> pd.Series:
            own = pd.Series(text(decisions), np.flatnonzero(known))
            return (own.astype("Int64") if own.dtype.kind == "i" else own).reindex(
                range(len(trial))
            )

        labels = [np.asarray(label) for label in self.cases["label"]]
        labelled = np.array([not np.isnan(label).any() for label in labels], bool)
        columns: dict[str, Any] = {"sample": self.cases["id"].to_numpy()}
        if labelled.any():
            targets = np.stack([label for label, has in zip(labels, labelled, strict=True) if has])
            columns["label"] = cells(task.targets(targets, "cases"), labelled)
        columns["prediction"] = text(task.decide(self.outputs))
        columns["rival"] = cells(rivals[trial][best[trial] >= 0], best[trial] >= 0)
        columns |= {name: witness[name] for name in _OF_A_WITNESS}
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
        if self.cases["source"].nunique() > 1:
            columns["source"] = self.cases["source"].to_numpy()
        return pd.DataFrame(columns)

    @cached_property
    def written(self) -> pd.DataFrame:
        """cases.csv, with decisions written as `rayx predict` writes them."""
        return self._table(self.record.written_task.text)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The same with the names of the classes."""
        return self._table(self.task.text)

    @cached_property
    def cheapest(self) -> pd.DataFrame:
        """Ranked by divergence, which is far less noisy than the cost."""
        return self.table.dropna(subset="member").sort_values("divergence", kind="stable")

    def thumbnails(self) -> list[np.ndarray] | None:
        """One for each case, if the run has them."""
        files = [
            self.record.root / layout.SAMPLES / f"{_name(each.number)}_thumbnails.npy"
            for each in self.lists
        ]
        if not all(file.is_file() for file in files):
            return None
        every = [picture for file in files for picture in read_array(file)]
        return [every[at] for at in self.cases.index]

    def cells(self) -> pd.DataFrame | None:
        """Each case's row of the user's table, if the run has them."""
        tables = [self.record.cells(_name(each.number)) for each in self.lists]
        if not tables or any(table is None for table in tables):
            return None
        return pd.concat(tables, ignore_index=True).iloc[self.cases.index]

    def curve(self, cases: pd.DataFrame) -> dict[str, list[float]]:
        """The share of those cases that have a witness within each bound on the loss alone."""
        epsilons = sorted({*_EPSILONS, *[self.loss.allowance] * self.bounds_loss})
        shares = [float((cases["flip_cost"] <= epsilon).mean()) for epsilon in epsilons]
        return {"epsilon": epsilons, "ambiguity": shares}

    @cached_property
    def _clusters(self) -> np.ndarray | None:
        """Of the cases. Each list numbers its own, and a case without one stands alone."""
        own, test = self.cases, self.record.outcomes("test").clusters
        numbers = own.get("cluster", pd.Series(np.nan, own.index))
        if test is not None:
            known = pd.Series(test, self.record.samples("test")["row"])
            numbers = numbers.mask(own["source"] == TEST_SPLIT, own["row"].map(known))
        if numbers.isna().all():
            return None
        alone = pd.Series(-1 - np.arange(len(own)), own.index)
        return own.groupby(["source", numbers.fillna(alone)]).ngroup().to_numpy()

    def share_contested(self, rows: Any = slice(None)) -> tuple[float, float]:
        """Among those rows of `table`, and the effective number of cases behind that share."""
        contested = self.table["contested"].to_numpy(bool)
        return share_and_size(contested[rows], Outcomes(contested, None, self._clusters).take(rows))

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
        every = list(zip(self.cases["id"], self.cases["key"], strict=True))
        asked = asked or every
        if len(asked) > _MOST_ANSWERS:
            return []
        places = {pair: at for at, pair in enumerate(every)}
        return _records(self.table.iloc[[places[pair] for pair in asked]])

    def measures(self) -> dict[str, Any]:
        table, trials = self.table, self.trials
        contested = table[table["contested"]]
        return {
            "task": self.task.name,
            "cases": len(table),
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
            "cheapest": _records(self.cheapest.head(_CHEAPEST * self.record.shows_samples)),
            **self.meaning(self.outputs),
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


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")
