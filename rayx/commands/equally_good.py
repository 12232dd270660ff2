"""What the searches among equally good models share: a reference, bounds, and members."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.bounds import bounds_of, loss_bound, shown_with
from rayx.analysis.cut_off import cut_off_ambiguity
from rayx.commands.run import ReferenceRun
from rayx.core.bound import Bound
from rayx.core.summary import Summary
from rayx.deployment.run import Member
from rayx.report.cases import Slider
from rayx.runs.record import Record
from rayx.settings import BoundSettings
from rayx.trials.log import TrialLog


class EquallyGood(ABC):
    """A run's bounds, and how the models that meet them compare with the reference."""

    def __init__(self, record: Record) -> None:
        self.record, self.task = record, record.task
        self.settings = BoundSettings.model_construct(**record.about.settings)
        self.trials, self.reference = record.trials, record.reference_metrics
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

    @abstractmethod
    def measures(self) -> dict[str, Any]: ...

    def limit(self, split: str, epsilon: float | None = None) -> float:
        """The largest loss within ε."""
        bound = self.loss if epsilon is None else replace(self.loss, allowance=epsilon)
        return bound.limit(self.reference[f"{split}_loss"])

    @property
    def bounds_loss(self) -> bool:
        return self.loss in self.bounds

    def slider(self, costs: np.ndarray, within: np.ndarray, eligible: np.ndarray) -> Slider:
        """From one model for each case: its cost as an ε, whether it is `within` all the bounds,
        and whether it is `eligible`, by meeting those on other measures than the loss.
        """
        epsilon = self.loss.allowance if self.bounds_loss else None
        least = np.where(within, costs, np.nan)
        if epsilon is not None:
            # At the run's own ε, rounding must not overrule what the run decided.
            beyond = np.where(eligible, costs.clip(np.nextafter(epsilon, np.inf)), np.nan)
            least = np.where(within, costs.clip(max=epsilon), beyond)
        others = " and ".join(bound.in_words for bound in self.other_bounds)
        relative = self.settings.bound != "absolute"
        return Slider(costs, least, epsilon, relative, self.loss.allowance_of, others)

    @property
    def other_bounds(self) -> list[Bound]:
        return [bound for bound in self.bounds if bound != self.loss]

    def of_reference(self, bound: Bound, split: str) -> float:
        return bound.measure(self.record.reference(split), self.record.outcomes(split))

    def hold_on_test(self, trials: pd.DataFrame) -> np.ndarray:
        return self.meet(trials, self.bounds, "test")

    def meet(self, trials: pd.DataFrame, bounds: list[Bound], split: str) -> np.ndarray:
        """Whether each trial is within all those bounds, on that split."""
        shares = [
            bound.share(trials[f"{split}_{bound.name}"], self.of_reference(bound, split))
            for bound in (bounds if len(trials) else ())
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
        "The validation set is small for this bound: a member's extra loss is known to "
        f"±{error:.2g}, and the bound allows {allowance:.2g}. About "
        f"{samples * (2 * error / allowance) ** 2:,.0f} samples instead of {samples:,}, or a "
        "larger --epsilon, would make membership reliable."
    )


class EquallyGoodRun(ReferenceRun):
    makes_ensemble = False
    """Models that were built to make a point about one case or one gap do not."""

    @property
    def modulated(self) -> bool:
        return True

    @property
    def shares_head(self) -> bool:
        return True

    @cached_property
    def found(self) -> EquallyGood:
        raise NotImplementedError

    @cached_property
    def summary(self) -> Summary:
        """For an unfinished search, the measures of what it has found."""
        return Summary(self.record.summary or self.found.measures())

    @cached_property
    def members(self) -> list[Member]:
        return self.members_of(self.found.models)

    @cached_property
    def within_bounds(self) -> set[int]:
        return set(self.found.members["trial"])

    def estimator(self, member: Member, build: Any) -> Any:
        from rayx.deployment.own_kind import as_estimator

        return as_estimator(member, build)

    def log(self, name: str = "the run") -> TrialLog:
        log = replace(super().log(name), reference_arrays=self.record.reference_stack)
        if self.shares_head and self.record.about.model.head != "hcm":
            log.hcm = "fitted on the reference, and is shared by all members"
        return log if self.makes_ensemble else replace(log, predictions=dict)
