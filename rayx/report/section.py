"""What a part of the report is made of. All of it is plain text, which the page escapes."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rayx.core.summary import amount


@dataclass(frozen=True)
class Chart:
    caption: str
    draw: Callable[[Any], object]
    """Draws on matplotlib axes. It is called only when a page is written."""


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    in_terminal: bool = False


@dataclass(frozen=True)
class Card:
    """A sample: its picture if there is one, and lines about it."""

    picture: np.ndarray | None
    title: str
    lines: Sequence[str]


@dataclass(frozen=True)
class Gallery:
    caption: str
    cards: Sequence[Card]


@dataclass
class Section:
    title: str
    findings: list[str] = field(default_factory=list)
    """Sentences that lead the report, and that the terminal shows."""
    warnings: list[str] = field(default_factory=list)
    parts: list[Chart | Table | Gallery] = field(default_factory=list)
    needs: str | None = None
    """What to log, if the logs cannot support this section."""
    run: str = ""
    """Which run and which model it is about, in a report on several."""


@dataclass(frozen=True)
class Answer:
    """What leads a report and the terminal, in plain words."""

    question: str
    finding: str
    certainty: str
    """How sure that is."""
    advice: str = ""
    command: str = ""
    """The one to run next."""
    chart: Chart | None = None
    """The one picture that goes with it on the page."""
    cautions: Sequence[str] = ()
    """Whatever changes how the finding should be read."""
    run: str = ""
    """Which run and which model it is about, in a report on several."""

    def saved(self) -> dict[str, Any]:
        """For `--json`."""
        return {name: own for name, own in vars(self).items() if name != "chart"}


@dataclass
class Report:
    title: str
    answers: list[Answer]
    audited: list[Table]
    sections: list[Section]
    notices: list[str]
    cases: Callable[[], list[dict[str, Any]]]
    """For each explorer, what `explored` makes and its `run`. Only writing a page calls it."""
    signed: bool = False
    """Whether it ends with lines for a reviewer's name and signature."""

    @property
    def details(self) -> list[Section]:
        """The sections, without the charts and the cautions that stand beside an answer."""
        drawn = {(own.run, own.chart.caption) for own in self.answers if own.chart}
        said = {(own.run, caution) for own in self.answers for caution in own.cautions}
        return [
            replace(
                section,
                parts=[own for own in section.parts if (section.run, own.caption) not in drawn],
                warnings=[own for own in section.warnings if (section.run, own) not in said],
            )
            for section in self.sections
        ]


def side_by_side(
    title: str, runs: Sequence[tuple[str, Mapping[str, Any]]], columns: Sequence[str], alone: str
) -> Section:
    """A row for each run's name and measures. `alone` is what only a single run's report shows."""
    rows = [(name, *map(measures.get, columns)) for name, measures in runs]
    caption = f"The runs side by side. Analyze one alone to see {alone}."
    return Section(title, parts=[Table(caption, ["run", *columns], rows, in_terminal=True)])


def cell(value: Any) -> str:
    """A value as a table shows it."""
    if isinstance(value, float | np.floating):
        return (
            "–"
            if math.isnan(value)
            else f"{value:,.0f}"
            if 1e4 <= abs(float(value)) < 1e12
            else f"{value:.5g}"
        )
    return "–" if value is None else str(value)


def exact(value: Any) -> str:
    """A cell of the user's table, with all its digits."""
    is_float = isinstance(value, float | np.floating) and not math.isnan(value)
    return str(value).removesuffix(".0") if is_float else cell(value)


def chart_of(section: Section | None) -> Chart | None:
    """The section's first chart, which is the one that goes with its answer."""
    parts = section.parts if section else ()
    return next((part for part in parts if isinstance(part, Chart)), None)


def sentence_list(items: Iterable[str]) -> str:
    """'a, b and c'."""
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def measure_name(key: str) -> str:
    names = {"r2": "R²", "brier": "Brier", "within_2_sigma": "within 2σ", "rate": "selection rate"}
    names["weighted_accuracy"] = "weighted accuracy"
    return names.get(key, key.upper() if len(key) <= 4 and key != "loss" else key)


def measure_text(key: str, value: float) -> str:
    """Shares as percentages, and other measures with four or five digits."""
    if key in ("accuracy", "weighted_accuracy", "recall", "rate", "within_2_sigma"):
        return f"{value:.2%}"
    return amount(value) if key in ("rmse", "mae", "loss") else f"{value:.4f}"
