"""How a model's probabilities become decisions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from rayx.core.errors import InputError, listing


@dataclass(frozen=True)
class DecisionRule:
    """The one place that decides. `scores` are logits or log-probabilities, (..., classes), as
    arrays or tensors, so that a search, a report and an exported program all decide alike.

    >>> DecisionRule(threshold=0.15).decide(np.log([[0.8, 0.2], [0.9, 0.1]]))
    array([1, 0])
    """

    threshold: float | None = None
    """Class 1 of two is decided where its probability exceeds this. None: the likeliest class."""
    positive: int = 1
    """Which of two classes counts as selected. It has no effect on what is decided."""

    @property
    def probability(self) -> float:
        """The probability of class 1 of two at which the decision turns."""
        return 0.5 if self.threshold is None else self.threshold

    @property
    def cut(self) -> float:
        """The log-odds of class 1 of two at which the decision turns."""
        return math.log(self.probability / (1 - self.probability))

    @property
    def sign(self) -> int:
        """1 if a higher probability of class 1 leads to being selected, and otherwise −1."""
        return 2 * self.positive - 1

    @property
    def error_costs(self) -> tuple[float, float]:
        """The costs of an error on class 0 and on class 1 for which this threshold is the best."""
        return self.probability, 1 - self.probability

    def margin(self, scores: Any) -> Any:
        """By how much the log-odds of class 1 exceed the cut. (..., 2) -> (...)."""
        return scores[..., 1] - scores[..., 0] - self.cut

    def lead(self, scores: Any) -> Any:
        """How far the log-odds lie on the selected side of the cut. (..., 2) -> (...)."""
        return self.sign * self.margin(scores)

    def decide(self, scores: Any) -> Any:
        """The class, as int64. (..., classes) -> (...)."""
        return scores.argmax(-1) if self.threshold is None else (self.margin(scores) > 0) * 1

    def selected(self, scores: Any) -> Any:
        """Whether the positive class is decided. (..., 2) -> (...)."""
        return self.decide(scores) == self.positive

    def selecting(self, name: str | None, classes: Sequence[str]) -> Self:
        """With the class of that name, if one is given, as the positive one."""
        if name is None:
            return self
        if len(classes) != 2:
            raise InputError(
                f"--positive needs two classes, but the model has {len(classes)}. Leave it out."
            )
        names, wanted = [own.casefold() for own in classes], name.strip().casefold()
        if wanted not in names:
            raise InputError(f"--positive is {name!r}, but the classes are {listing(classes)}.")
        return replace(self, positive=names.index(wanted))
