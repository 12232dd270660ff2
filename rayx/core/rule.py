"""How a model's probabilities become decisions."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DecisionRule:
    threshold: float | None = None
    """Class 1 of two is decided where its probability exceeds this. None: the likeliest class."""
    positive: int = 1
    """Which of two classes counts as selected."""
