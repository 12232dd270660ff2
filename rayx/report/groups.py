"""Rates of selection and error by group."""

from collections.abc import Mapping, Sequence
from itertools import permutations
from statistics import NormalDist
from typing import Any

import numpy as np

from rayx.analysis.fairness import FEWEST, GAPS, RATES
from rayx.analysis.proportions import wilson_interval
from rayx.core.errors import plural
from rayx.report.section import Chart, Section, Table, sentence_list
from rayx.tables.groups import MISSING

Measures = Mapping[str, Any]
_MOST_ROWS = 40


def percent(value: float | None) -> str:
    return "–" if value is None else f"{value:.1%}"


def points(value: float | None, sign: str = "") -> str:
    return "–" if value is None else f"{100 * value:{sign}.1f}"


def clearest_difference(groups: Sequence[Measures], key: str) -> tuple[Measures, Measures] | None:
    """The two groups whose shares differ by most for sure, the higher first. None if no difference
    is beyond chance, given how many pairs there are.
    """
    known = (each for each in groups if MISSING not in str(each["group"]))
    usable = [each for each in known if each[key] is not None and each["samples"] >= FEWEST]
    if len(usable) < 2:
        return None
    z = NormalDist().inv_cdf(1 - 0.05 / (len(usable) * (len(usable) - 1)))
    share = np.array([each[key] for each in usable], float)
    count = np.array([each.get("effective_samples", each["samples"]) for each in usable], float)
    spread = z * np.sqrt(share * (1 - share) / count + (z / 2 / count) ** 2)
    low, high = ((share + z**2 / 2 / count + s * spread) / (1 + z**2 / count) for s in (-1, 1))

    def at_least(pair: tuple[int, ...]) -> float:  # Newcombe's bound, from Wilson's intervals.
        a, b = pair
        return share[a] - share[b] - np.hypot(share[a] - low[a], high[b] - share[b])

    pair = max(permutations(range(len(usable)), 2), key=at_least)
    return (usable[pair[0]], usable[pair[1]]) if at_least(pair) > 0 else None


def difference_sentence(groups: Sequence[Measures], key: str, what: str) -> str:
    if not (pair := clearest_difference(groups, key)):
        return f"No difference in {what} between the groups is beyond chance."
    high, low = (
        f"{percent(g[key])} for {g['group']} ({plural(g['samples'], 'sample')})" for g in pair
    )
    return f"The clearest difference in {what} is {high} against {low}."


def too_small(groups: Sequence[Measures]) -> list[str]:
    small = [f"{g['group']} ({g['samples']:,})" for g in groups if g["samples"] < FEWEST]
    small = small if len(small) <= 8 else [*small[:7], f"{len(small) - 7} more"]
    return (
        [f"Too small to judge, and left out of the gaps: {sentence_list(small)}."] if small else []
    )


def rates_table(*models: Measures, caption: str) -> Table:
    """With two models, each cell reads 'first → second'."""
    rows = [
        (
            own[0]["group"],
            f"{own[0]['samples']:,}",
            *(" → ".join(percent(g[key]) for g in own) for key in (*RATES, "accuracy")),
        )
        for own in zip(*(model["groups"] for model in models), strict=True)
    ]
    header = ["group", "samples", "selected", "true positive", "false positive", "accuracy"]
    return Table(caption, header, rows, in_terminal=len(rows) <= _MOST_ROWS)


def rates_chart(models: Mapping[str, Measures]) -> Chart:
    def draw(ax: Any) -> None:
        for at, (name, model) in enumerate(models.items()):
            groups = sorted(model["groups"], key=lambda g: -g["samples"])[:12]
            groups = [each for each in groups if each["samples"]]
            rates = 100 * np.array([g["selection_rate"] for g in groups])
            ends = 100 * np.array([g["selection_rate_interval"] for g in groups]).T
            places = np.arange(len(groups)) + 0.25 * (at - (len(models) - 1) / 2)
            ax.errorbar(rates, places, xerr=abs(ends - rates), fmt="o", capsize=3, label=name)
        ax.set_yticks(range(len(groups)), [g["group"][:28] for g in groups])
        ax.set(xlabel="selected, in %", xlim=(0, None), ylim=(len(groups) - 0.5, -0.5))
        if len(models) > 1:
            ax.legend(loc="center left")

    return Chart("The share selected in the largest groups, with 95% intervals.", draw)


def rates_section(model: Measures) -> Section:
    """Of `analyze --by`."""
    groups, selected = model["groups"], f"the share predicted as {model['positive']}"
    findings = [difference_sentence(groups, "selection_rate", selected)]
    if gaps := [f"{g} {points(model[f'{g}_gap'])}" for g in GAPS if model[f"{g}_gap"] is not None]:
        findings.append(f"The gaps between groups, in points, are {sentence_list(gaps)}.")
    if model["selection_ratio"] is not None:
        findings[-1] += (
            f" The lowest selection rate is {model['selection_ratio']:.2f} of the highest."
        )
    parts = rates_table(model, caption="Each group on test data."), rates_chart({"model": model})
    return Section("Rates by group", findings, too_small(groups), list(parts))


def accuracy_section(model: Measures) -> Section:
    """Of `analyze --by`, where there are more than two classes and so no selection."""
    groups = model["groups"]
    rows = [(g["group"], f"{g['samples']:,}", percent(g["accuracy"])) for g in groups]
    table = Table(
        "Each group on test data.", ["group", "samples", "accuracy"], rows, len(rows) <= _MOST_ROWS
    )
    return Section(
        "Rates by group",
        [difference_sentence(groups, "accuracy", "accuracy")],
        too_small(groups),
        [table],
    )


def between(count: float, total: float) -> str:
    """The 95% interval of a share, in words."""
    low, high = wilson_interval(count, total)
    return f"{low:.1%} to {high:.1%}"
