"""What a Rashomon search and a contest share: a reference, bounds, and members."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.bounds import bounds_of, loss_bound, shown_with
from rayx.analysis.cut_off import cut_off_ambiguity
from rayx.core.bound import Bound
from rayx.runs.record import Record


def reference_metrics(record: Record) -> dict[str, float]:
    val, test = (
        record.task.judge(record.reference(s), record.outcomes(s), s) for s in ("val", "test")
    )
    return val | test


class EquallyGood(ABC):
    """A run's bounds, and how the models that meet them compare with the reference."""

    def __init__(self, record: Record) -> None:
        assert record.search
        self.record, self.task, self.settings = record, record.task, record.search
        self.trials, self.reference = record.trials, reference_metrics(record)
        self.loss = loss_bound(self.task, self.settings.epsilon, self.settings.bound)
        self.bounds = bounds_of(self.task, self.settings.within, self.loss)

    @property
    @abstractmethod
    def members(self) -> pd.DataFrame:
        """The trials within the bounds."""

    @property
    def models(self) -> pd.DataFrame:
        """The trials that `--member` counts."""
        return self.members

    @property
    def chosen(self) -> int | None:
        """The member that the run recommends, if it recommends one."""
        return None

    @abstractmethod
    def measures(self) -> dict[str, Any]: ...

    def limit(self, split: str, epsilon: float | None = None) -> float:
        """The largest loss within ε."""
        bound = self.loss if epsilon is None else replace(self.loss, allowance=epsilon)
        return bound.limit(self.reference[f"{split}_loss"])

    @property
    def bounds_loss(self) -> bool:
        return self.loss in self.bounds

    def of_reference(self, bound: Bound, split: str) -> float:
        return bound.measure(self.record.reference(split), self.record.outcomes(split))

    def hold_on_test(self, trials: pd.DataFrame) -> np.ndarray:
        """Whether each meets the bounds there."""
        shares = [
            bound.share(trials[f"test_{bound.name}"], self.of_reference(bound, "test"))
            for bound in (self.bounds if len(trials) else ())
        ]
        return np.all(np.reshape(shares, (len(shares), len(trials))) <= 1, 0)

    def meaning(self, outputs: np.ndarray, weights: np.ndarray | None = None) -> dict[str, Any]:
        """What "equally good" came to. A shift of the cut-off is tried on `outputs`, whose samples
        have those `weights`.
        """
        val, members = (self.record.reference("val"), self.record.outcomes("val")), self.members
        return {
            "within": " and ".join(bound.describe(bound.measure(*val)) for bound in self.bounds),
            "member_ranges": {
                bound.name: {
                    "reference": self.of_reference(bound, "test"),
                    "lowest": float(members[column].min()),
                    "highest": float(members[column].max()),
                }
                for bound in shown_with(self.bounds)
                if len(members) and (column := f"test_{bound.name}") in members
            },
            "cut_off_ambiguity": cut_off_ambiguity(self.bounds, *val, outputs, weights),
            "reference": self.reference,
            **self.record.terms,
        }


def small_validation_warning(found: EquallyGood) -> str | None:
    """A warning, if the bound is within two standard errors of the reference's loss."""
    if found.members.empty or "val_excess_error" not in found.members or not found.bounds_loss:
        return None
    error = float(found.members["val_excess_error"].median())
    allowance = found.limit("val") - found.reference["val_loss"]
    samples = len(found.record.outcomes("val"))
    if not 2 * error > allowance:
        return None
    return (
        f"The validation set is small for this ε: a member's extra loss is known to ±{error:.2g}, "
        f"and the bound allows {allowance:.2g}. About "
        f"{samples * (2 * error / allowance) ** 2:,.0f} samples instead of {samples:,}, or a "
        "larger --epsilon, would make membership reliable."
    )
