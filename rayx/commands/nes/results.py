"""The ensemble that `rayx nes` found, from its record."""

from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from rayx.analysis.ensemble import analyze_ensemble, chosen_r
from rayx.analysis.labelled import Labelled
from rayx.analysis.means import member_weights
from rayx.core.errors import InputError
from rayx.core.outcomes import Outcomes
from rayx.core.summary import Summary
from rayx.runs import layout
from rayx.runs.record import Record, read_json


class FoundEnsemble:
    def __init__(self, record: Record) -> None:
        if not self.is_in(record):
            raise InputError(f"{record.root} has not finished, so it has no ensemble yet.")
        self.record = record
        content = read_json(record.root / layout.ENSEMBLE)
        self.trials: list[int] = content["members"]
        self.graphs: list[dict[str, Any]] = content["graphs"]
        self.surrogates: dict[str, Any] | None = content["surrogates"]
        self.members = record.trials.set_index("trial", drop=False).loc[self.trials]

    @staticmethod
    def is_in(record: Record) -> bool:
        return (record.root / layout.ENSEMBLE).is_file()

    def _outputs(self, split: str) -> tuple[Any, np.ndarray]:
        return self.record.outputs(split).of(self.trials), self.record.labels(split)

    @cached_property
    def combined(self) -> Summary:
        """r is chosen on validation data within [0, 1], where the ensemble is sure to be as good
        as its average member: the members were selected on that data, so it is spent already.
        """
        val, test, task = self._outputs("val"), self._outputs("test"), self.record.task
        r = (self.record.summary or {}).get("r")
        if r is None:
            r = chosen_r(Labelled(*val, task), member_weights(None, len(val[0])), guaranteed=True)
        return analyze_ensemble(val, test, task=task, r=r, names=range(len(self.trials)))

    def test_outputs(self) -> np.ndarray:
        """The ensemble's combined outputs on the test samples."""
        stack, task = self._outputs("test")[0], self.record.task
        return task.combine(stack[:], self.combined.r, member_weights(None, len(stack)))

    def measures(self) -> dict[str, Any]:
        task, trials, (stack, labels) = self.record.task, self.record.trials, self._outputs("test")
        val, val_labels = self._outputs("val")
        task = task.calibrated(
            lambda: task.combine(val[:], 1, member_weights(None, len(val))), val_labels
        )

        def of_block(block: np.ndarray, outcomes: Outcomes) -> np.ndarray:
            differ = [task.changed(a, b).sum() for a, b in combinations(task.decide(block), 2)]
            best = task.log_likelihood(block, outcomes.labels).max(0)
            return np.array([-best.mean() * len(outcomes), np.mean(differ or 0)])

        totals = np.sum(list(Labelled(stack, labels, task).map(of_block)), 0)
        oracle, disagreement = totals / len(labels)
        tested = [column for column in trials if column.startswith("test_")]
        shown = ["trial", "cell", "repeat", "parameters", *tested]
        rows = self.members[shown].astype({"parameters": int}).to_dict("records")
        return {
            "task": task.name,
            "method": self.record.about.settings["method"],
            "space": self.record.about.search["space"],
            "trainings": len(trials),
            "reused": int(trials["reused"].sum()),
            "failed": int(trials["failure"].notna().sum()) if "failure" in trials else 0,
            "r": self.combined.r,
            **{f"test_{name}": value for name, value in self.combined.test["ensemble"].items()},
            "oracle_nll": float(oracle),
            "disagreement": float(disagreement),
            "mean_member": self.combined.test["mean_member"],
            "gain_interval": self.combined.gain_interval,
            "members": [{"member": at, **row} for at, row in enumerate(rows)],
            "surrogates": self.surrogates
            and {k: v for k, v in self.surrogates.items() if not isinstance(v, dict)},
        }

    def caveats(self) -> list[str]:
        quality = self.surrogates
        if quality is None:
            method = self.record.about.settings["method"]
            guided = method == "surrogate" or method.endswith("-only")
            return ["Too few cells were trained to judge the surrogates."] * guided
        figures = {
            "accuracy": ("Kendall's τ", "kendall_tau", 1),
            "diversity": ("Spearman's ρ", "spearman", -1),
        }
        return [
            f"The {name} surrogate is not clearly better than chance on {quality['held_out']} "
            f"held-out cells ({figure} = {quality[key] or 0:.2f}, where {ideal} would be perfect). "
            "A larger --budget or longer proxies would help it."
            for name, (figure, key, ideal) in figures.items()
            if not quality[f"{name}_beats_chance"]
        ]
