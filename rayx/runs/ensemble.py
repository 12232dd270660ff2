"""The ensemble that `rayx nes` found, from its record."""

from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from rayx.analysis.ensemble import analyze_ensemble
from rayx.analysis.labelled import Labelled
from rayx.analysis.predictions import of_true_class
from rayx.errors import InputError
from rayx.runs import layout
from rayx.runs.record import Record, read_json
from rayx.summary import Summary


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
        return record.kind == "nes" and (record.root / layout.ENSEMBLE).is_file()

    def _outputs(self, split: str) -> tuple[Any, np.ndarray]:
        return self.record.stack(f"{split}_log_probs").of(self.trials), self.record.labels(split)

    @cached_property
    def combined(self) -> Summary:
        """r is chosen on validation data within [0, 1], where the ensemble is sure to be as good
        as its average member: the members were selected on that data, so it is spent already.
        """
        val, test = self._outputs("val"), self._outputs("test")
        curve = analyze_ensemble(val, test, r=1).curve
        losses = {
            r: nll for r, nll in zip(curve["r"], curve["val_nll"], strict=True) if 0 <= r <= 1
        }
        return analyze_ensemble(val, test, r=min(losses, key=losses.__getitem__), names=self.trials)

    def measures(self) -> dict[str, Any]:
        def of_block(block: np.ndarray, labels: np.ndarray) -> np.ndarray:
            differ = [np.sum(a != b) for a, b in combinations(block.argmax(2), 2)]
            return np.array([-of_true_class(block, labels).max(0).sum(), np.mean(differ or 0)])

        test, trials = Labelled(*self._outputs("test")), self.record.trials
        oracle, disagreement = np.sum(list(test.map(of_block)), 0) / len(test.labels)
        shown = ["trial", "cell", "repeat", "parameters", "test_accuracy", "test_loss"]
        return {
            "method": self.record.manifest["settings"]["method"],
            "space": self.record.manifest["search"]["space"],
            "trainings": len(trials),
            "reused": int(trials["reused"].sum()),
            "failed": int(trials["failure"].notna().sum()) if "failure" in trials else 0,
            "r": self.combined.r,
            **{f"test_{name}": value for name, value in self.combined.test["ensemble"].items()},
            "oracle_nll": float(oracle),
            "disagreement": float(disagreement),
            "mean_member": self.combined.test["mean_member"],
            "members": self.members[shown].astype({"parameters": int}).to_dict("records"),
            "surrogates": self.surrogates
            and {k: v for k, v in self.surrogates.items() if not isinstance(v, dict)},
        }

    def doubts(self) -> list[str]:
        quality = self.surrogates
        if quality is None:
            method = self.record.manifest["settings"]["method"]
            guided = method == "surrogate" or method.endswith("-only")
            return ["Too few cells were trained to judge the surrogates."] * guided
        figures = {
            "accuracy": ("Kendall's τ", "kendall_tau"),
            "diversity": ("Spearman's ρ", "spearman"),
        }
        return [
            f"The {name} surrogate is not clearly better than chance on {quality['held_out']} "
            f"held-out cells ({figure} = {quality[key] or 0:.2f}). A larger --budget or longer "
            "proxies would help it."
            for name, (figure, key) in figures.items()
            if not quality[f"{name}_beats_chance"]
        ]
