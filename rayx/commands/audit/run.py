"""The folder of `rayx audit`: the model's outputs, and the runs of other commands inside it."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from rayx.analysis.drift import Drift
from rayx.analysis.performance import performance
from rayx.commands.alternatives.run import AlternativesRun
from rayx.commands.run import ReferenceRun
from rayx.commands.stability.results import Stability
from rayx.commands.stability.run import StabilityRun
from rayx.deployment.run import Columns
from rayx.runs import Record, layout
from rayx.runs.arrays import read_array
from rayx.runs.grouping import rates_of
from rayx.runs.record import read_json
from rayx.trials.log import TrialLog

REPORT, STABILITY, ALTERNATIVES = "report.html", "stability", "alternatives"
_OF_ALTERNATIVES = ("gap", "within", "improved", "holds_on_test", "alternative", "changes")


class AuditRun(ReferenceRun):
    """Its one member is the model."""

    tables = (REPORT,)
    extended_by = ("refits",)
    varies_reference = False

    @property
    def has_only_test(self) -> bool:
        return self.record.about.model.family == "scores"

    def _has(self, folder: str) -> bool:
        return (
            Record.is_at(self.record.root / folder)
            and Record(self.record.root / folder).has_finished
        )

    @cached_property
    def stability(self) -> StabilityRun | None:
        return StabilityRun(f"{self.where}/{STABILITY}") if self._has(STABILITY) else None

    @cached_property
    def alternatives(self) -> AlternativesRun | None:
        return AlternativesRun(f"{self.where}/{ALTERNATIVES}") if self._has(ALTERNATIVES) else None

    @cached_property
    def on_test(self) -> Stability | None:
        """The stability of the test split, also where other cases were asked about."""
        return Stability(self.stability.record, on_test=True) if self.stability else None

    @cached_property
    def groups(self) -> np.ndarray | None:
        """The name of each test sample's group."""
        if not (names := self.record.about.groups.get("groups")):
            return None
        return np.array(names)[read_array(self.record.root / layout.groups_file("test"))]

    @property
    def cases(self) -> Any:
        return self.stability.cases if self.stability else super().cases

    def measures(self, left_out: dict[str, str]) -> dict[str, Any]:
        """What `--json` prints. `left_out` has the reason for each part that is known to be
        missing.
        """
        record, task, groups = self.record, self.task, self.groups
        outputs, outcomes = record.reference("test"), record.outcomes("test")
        reference = performance(task, outputs, outcomes)
        if task.has_classes and task.has_cut_off:
            reference["selection_rate"] = float(outcomes.mean(task.rule.selected(outputs)))
        if groups is not None and task.has_classes:
            reference |= rates_of(record, outputs, groups, None)
        elif groups is not None:
            left_out = left_out | {
                "groups": f"Rates by group are for classes, and this is {task.name}."
            }
        stable = self.on_test.measures(groups) if self.on_test else {}
        asked = (
            self.stability.summary if self.stability and "cases" in record.about.sources else None
        )
        fairer = self.alternatives.summary if self.alternatives else None
        return {
            "task": task.name,
            "test_samples": outcomes.rows,
            "reference": reference,
            **{key: stable.get(key) for key in ("churn", "unstable")},
            "stability": stable or None,
            **{key: fairer and fairer[key] for key in _OF_ALTERNATIVES},
            "drift": None if self.has_only_test else self._drift(),
            "cases": asked
            and {key: asked[key] for key in ("cases", "churn", "unstable", "answers")},
            "left_out": left_out,
            **record.terms,
        }

    def _drift(self) -> dict[str, Any]:
        """From validation to test data: of the model's outputs, and of a table's columns."""
        record, profile = self.record, self.record.root / layout.PROFILE
        saved: dict[str, Any] = (
            read_json(profile)
            if profile.is_file()
            else {"columns": [], "counts": {"val": [], "test": []}}
        )
        names = [column["name"] for column in saved["columns"]]
        drift = Drift(
            {"output": self.scores("val")},
            record.outcomes("val").clusters,
            dict(zip(names, saved["counts"]["val"], strict=True)),
        )
        drift.add(
            {"output": self.scores("test")},
            record.outcomes("test").clusters,
            saved["counts"]["test"],
        )
        return drift.verdict()

    def scores(self, split: str) -> np.ndarray:
        """(samples,): the probability of class 1 or of the predicted class, or the prediction. Of
        several labels or targets it is their mean.
        """
        task, outputs = self.task, self.record.reference(split)
        decided = task.decide(outputs)
        wanted = np.ones_like(decided) if task.takes_logits and task.has_cut_off else decided
        return task.followed(outputs, wanted).reshape(len(outputs), -1).mean(1)

    def more_columns(self, build: Any) -> Columns | None:
        return self.stability.more_columns(build) if self.stability else None

    def log(self, name: str = "the run") -> TrialLog:
        return replace(super().log(name), dependence=[])

    def arguments(self, given: dict[str, Any]) -> dict[str, Any]:
        found, about = super().arguments(given), self.record.about
        if self.has_only_test:
            found |= {"model": None, "scores": about.model.name}
        rules = [own["requirement"] for own in self.summary.get("requirements", ())]
        return {
            "protected": about.groups.get("protected") or None,
            "require": rules or None,
        } | found
