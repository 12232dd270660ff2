"""What `--gap` can aim at."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from rayx.analysis.fairness import GAPS


@dataclass(frozen=True)
class Aim:
    """A difference between the groups' rates: the highest less the lowest."""

    key: str
    """The measure that stands for it in trials and summaries."""
    difference: str
    """Its entry in `GAPS`, which names the rates that should be alike."""
    scale: ClassVar[int] = 100
    unit: ClassVar[str] = " points"
    verb: ClassVar[str] = "narrows"
    limits: ClassVar[tuple[float | None, float | None]] = (0, None)
    """Of a chart's axis."""

    @property
    def rates(self) -> tuple[str, ...]:
        return GAPS[self.difference]

    @property
    def label(self) -> str:
        return self.key.replace("_", " ")

    @property
    def axis(self) -> str:
        return f"{self.label}, in points"

    def gap(self, measure: Any) -> Any:
        """How far values of the measure are from equal rates. The search lowers this."""
        return measure

    def gap_between(self, highest: float, lowest: float) -> float:
        return highest - lowest

    def floor(self, gap: float) -> tuple[float, float]:
        """(a, b): the gap is at most `gap` if no rate lies below a · the highest − b."""
        return 1.0, gap

    def admits(self, selection_rate: Any, reference: float) -> Any:
        """Whether models with those overall selection rates may be offered as fairer."""
        return np.ones(np.shape(selection_rate), bool)

    def text(self, value: float | None, sign: str = "") -> str:
        """A value of the measure, in its `unit`."""
        return "–" if value is None else f"{100 * value:{sign}.1f}"


class Ratio(Aim):
    """The lowest selection rate over the highest. Its gap is 1 less that."""

    scale, unit, verb, limits = 1, "", "raises", (None, 1)

    @property
    def axis(self) -> str:
        return "selection ratio: the lowest group's rate ÷ the highest"

    def gap(self, measure: Any) -> Any:
        return 1 - measure

    def gap_between(self, highest: float, lowest: float) -> float:
        return 1 - lowest / highest if highest else 0.0

    def floor(self, gap: float) -> tuple[float, float]:
        return max(1 - gap, 0.01), 0.0

    def admits(self, selection_rate: Any, reference: float) -> Any:
        """Selecting everybody gives a ratio of 1, and so may selecting a handful. So a model must
        select, and turn down, at least half as many as the reference does.
        """
        return (selection_rate >= reference / 2) & (1 - selection_rate >= (1 - reference) / 2)

    def text(self, value: float | None, sign: str = "") -> str:
        return "–" if value is None else f"{value:{sign}.2f}"


AIMS = {name: Aim(f"{name}_gap", name) for name in GAPS} | {
    "ratio": Ratio("selection_ratio", "parity")
}
