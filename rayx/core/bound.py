"""What "equally good" means."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from rayx.core.errors import InputError
from rayx.core.outcomes import Outcomes, Truth
from rayx.core.task import Task


class Estimate(NamedTuple):
    value: float
    error: float
    """Its standard error, from the sampling of the data."""


@dataclass(frozen=True)
class Bound(ABC):
    """A limit on how much worse than the reference a member may be. Bounds are named in
    `rayx.analysis.bounds`, and every one that a search is given must hold.
    """

    name: ClassVar[str]
    """Its word in `--within`, and in the columns `val_NAME` and `test_NAME` of a run."""
    higher_is_better: ClassVar[bool] = False
    two_sided: ClassVar[bool] = False
    """Whether a change either way counts against it."""

    task: Task
    allowance: float

    def __post_init__(self) -> None:
        if cause := self.obstacle(self.task):
            raise InputError(f"--within cannot bound {self.name}: {cause}. Bound the loss.")

    @classmethod
    def obstacle(cls, task: Task) -> str | None:
        """Why it makes no sense for that task, if it does not."""
        return None

    @classmethod
    def is_shown(cls, task: Task) -> bool:
        """Whether every summary gives the members' range of it, also where it is not bounded."""
        return False

    @abstractmethod
    def each(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """(samples,): the values whose mean is bounded."""

    def weighted(self, truth: Truth) -> Outcomes:
        """The outcomes, with the weights that the samples have in the bounded mean."""
        return Outcomes.of(truth)

    def terms(self, outputs: np.ndarray, outcomes: Outcomes) -> np.ndarray:
        """The values of `each`. A measure whose values depend on the weights overrides this."""
        return self.each(outputs, outcomes.labels)

    def room(self, reference: float) -> float:
        """How far the mean may worsen, from the reference's."""
        return self.allowance

    def measure(self, outputs: np.ndarray, truth: Truth) -> float:
        outcomes = self.weighted(truth)
        return float(outcomes.mean(self.terms(outputs, outcomes)))

    def limit(self, reference: float) -> float:
        return reference + self.room(reference) * (-1 if self.higher_is_better else 1)

    def share(self, measure: Any, reference: float) -> Any:
        """How much of the room a measure uses, or each of many. A member uses at most 1."""
        worse = reference - measure if self.higher_is_better else measure - reference
        worse = np.abs(worse) if self.two_sided else worse
        return np.round(worse / max(self.room(reference), 1e-300), 12)

    @np.errstate(all="ignore")
    def used(self, outputs: np.ndarray, reference: np.ndarray, truth: Truth) -> Estimate:
        """The share of the room that a candidate uses, with its standard error."""
        outcomes = self.weighted(truth)
        theirs, own = self.terms(outputs, outcomes), self.terms(reference, outcomes)
        measure = float(outcomes.mean(own))
        return Estimate(
            float(self.share(outcomes.mean(theirs), measure)),
            outcomes.error(theirs - own) / max(self.room(measure), 1e-300),
        )

    @property
    def label(self) -> str:
        """What a sentence calls its measure."""
        return self.name.replace("_", " ")

    @property
    def in_words(self) -> str:
        if self.two_sided:
            return f"a {self.label} within {self.allowance:g} of your model's"
        side = "below" if self.higher_is_better else "above"
        return f"{self.allowance_of} at most {self._amount} {side} your model's"

    @property
    def allowance_of(self) -> str:
        """What a sentence calls the quantity that `allowance` is an amount or a share of."""
        return self.label

    @property
    def _amount(self) -> str:
        return f"{self.allowance:g}"

    def describe(self, reference: float) -> str:
        if self.two_sided:
            return f"{self.label} within {self.allowance:g} of {reference:.4g}"
        side = "least" if self.higher_is_better else "most"
        return f"{self.label} at {side} {self.limit(reference):.5g}"
