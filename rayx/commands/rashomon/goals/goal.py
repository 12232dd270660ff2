"""What a Rashomon search looks for among the equally good models."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Protocol

import numpy as np
from torch import Tensor

from rayx.commands.rashomon.settings import RashomonSettings
from rayx.core.task import CandidateMetrics, Task
from rayx.data import Split


class Ascent(Protocol):
    """Directions in the space of all γ and β, from gradients on train."""

    def towards(self, rows: np.ndarray, gain: Callable[[Tensor, np.ndarray], Tensor]) -> Tensor:
        """The direction that raises the sum of `gain(raw, places)` over those samples most, at the
        cost of one unit of loss. `places` says which of the `rows` a batch's raw outputs are of.
        """


class Goal(ABC):
    """Each evaluator builds one. Goals are named in `rayx.commands.rashomon.goals`.

    Args:
        reference: The reference's raw outputs on `samples`, which are of train.
    """

    metric: ClassVar[str] = "goal_score"
    """The column of a run that holds the score."""

    def __init__(
        self, task: Task, reference: Tensor, samples: Split, settings: RashomonSettings
    ) -> None:
        self.task, self.reference, self.samples, self.settings = task, reference, samples, settings
        self.order = np.arange(len(samples))
        """The samples in the order in which they are aimed at."""

    @abstractmethod
    def score(self, raw: Tensor, measures: CandidateMetrics, config: Mapping[str, Any]) -> float:
        """How well a candidate with those outputs meets the goal, from 0 up. CMA-ES raises this."""

    def direction(self, config: Mapping[str, Any], ascent: Ascent) -> Tensor | None:
        """Where a candidate of the coverage method should go. None sends it a random way."""
        return None

    def reached(self, raw: Tensor) -> np.ndarray:
        """In that order, the aims that a candidate has met, so that later ones get others."""
        return np.zeros(len(self.samples), bool)
