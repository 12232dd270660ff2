"""The sections of a contest. `rayx contest` prints the first."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.stability import UNSTABLE
from rayx.commands.contest.results import Contest
from rayx.commands.equally_good import small_validation_warning
from rayx.core.errors import plural
from rayx.core.summary import amount
from rayx.core.task import Task
from rayx.report.chances import case_sentence, chance_text
from rayx.report.equally_good import range_findings, range_tables
from rayx.report.section import Card, Chart, Gallery, Section, Table, cell

_TITLE = "The worst case: a model aimed at each decision"
_NEARLY_ALL, _ENOUGH_CASES = 0.9, 20
_MOST_CARDS, _MOST_CURVES = 18, 8

Measures = Mapping[str, Any]


def _cost(measures: Measures, value: float) -> str:
    """A rise in the loss, in the unit of ε."""
    if not math.isfinite(value):
        return "no witness"
    if measures["bound"] == "absolute":
        return f"{value:.2g}"
    return f"{value:,.0%}" if abs(value) >= 0.995 else f"{round(100 * value, 4) + 0:.2g}%"


def _with_error(measures: Measures, case: Mapping[Any, Any]) -> str:
    return f"{_cost(measures, case['flip_cost'])} ± {_cost(measures, case['flip_cost_error'])}"


def _answer(task: Task, measures: Measures, case: Mapping[str, Any]) -> str:
    text = f"{case_sentence(case)} "
    if case["member"] is None:
        text += (
            "No model was found that decides otherwise, at any cost. That does not show that there "
            "is none."
        )
    elif case["contested"]:
        text += (
            f"In the worst case, an equally good model that was aimed at this case, member "
            f"{case['member']}, says {cell(case['rival'])}. It costs "
            f"{_with_error(measures, case)} in validation loss, and "
            f"{'holds' if case['holds_on_test'] else 'breaks'} the bound on test data."
        )
    else:
        text += (
            f"Member {case['member']} was aimed at it and says {cell(case['rival'])}, but it costs "
            f"{_with_error(measures, case)} in validation loss, and is outside the bound."
        )
    if (
        case["contested"]
        and (case.get("chance") or 0) < UNSTABLE
        and case.get("chance") is not None
    ):
        text += " Retraining would rarely give such a model, so this decision is not arbitrary."
    if "viable_range" in case:
        what = task.wording.followed + (f" ({case['viable_of']})" if "viable_of" in case else "")
        what = f"the probability of {case['prediction']}" if task.has_classes else what
        text += (
            f" Within the bound, {what} runs from {amount(case['viable_low'])} to "
            f"{amount(case['viable_high'])}."
        )
    return text


def _findings(task: Task, measures: Measures) -> list[str]:
    cases, contested = measures["cases"], measures["contested"]
    lines = [
        f"An equally good model (validation {measures['within']}) could be aimed to change the "
        f"{task.wording.decision} of {contested:,} of {plural(cases, 'case')}: "
        f"{measures['ambiguity']:.1%}."
    ]
    if contested:
        lines.append(
            f"For {measures['holds_on_test']:.1%} of those, that model holds the bound on test "
            "data too."
        )
    if measures["vpr"] is not None and cases:
        what = "the predicted class's probability" if task.has_classes else task.wording.followed
        lines.append(f"The mean viable range of {what} is {amount(measures['vpr'])}.")
    return lines + _meaning(task, measures)


def _meaning(task: Task, measures: Measures) -> list[str]:
    lines = [task.wording.change] if task.wording.change else []
    if measures["exact"]:
        lines.append(
            "The model is linear, so the search is exact: for each case it found the linear model "
            "that decides otherwise and is closest to yours on train data."
        )
    elif measures["contested"] < measures["cases"]:
        lines.append(
            "Where no witness was found within the bound, there may still be one: a cost that was "
            "found is only an upper limit."
        )
    return lines


def _warnings(measures: Measures) -> list[str]:
    warnings, cases = [], measures["cases"]
    if measures["ambiguity"] >= _NEARLY_ALL and cases >= _ENOUGH_CASES:
        warnings.append(
            "The bound is so wide that nearly every case flips, so being contested says little "
            "about a case. Go by its chance of changing."
        )
    if measures["no_witness"]:
        warnings.append(
            f"No witness was found for {plural(measures['no_witness'], 'case')}, at any cost. "
            "That does not make their decisions certain."
        )
    if measures["failed"]:
        warnings.append(
            f"{plural(measures['failed'], 'case')} failed; the run's trials have the errors."
        )
    return warnings


def _estimate(measures: Measures) -> str | None:
    caveat = measures.get("caveat")
    return caveat and f"The chance is an estimate from the one model. {caveat}"


def _curve_table(measures: Measures, groups: Sequence[Measures] = (), name: str = "") -> Table:
    epsilons = [_cost(measures, epsilon) for epsilon in measures["curve"]["epsilon"]]

    def shares(own: Measures) -> list[str]:
        return [f"{share:.1%}" for share in own["curve"]["ambiguity"]]

    caption = "The share of cases that flip within each ε of extra validation loss, by that alone."
    if not groups:
        return Table(caption, ["ε", *epsilons], [("flip", *shares(measures))], in_terminal=True)
    rows = [
        (own["group"], own["cases"], _cost(measures, own["median_flip_cost"]), *shares(own))
        for own in groups[:100]
    ]
    return Table(caption, [name, "cases", "median cost", *epsilons], rows, name == "group")


def _ranked_table(measures: Measures) -> Table:
    rows = [
        (
            case["sample"],
            case["prediction"],
            None if case["chance"] is None else chance_text(case["chance"]),
            amount(case["margin"]) if "margin" in case else None,
            case["rival"],
            None if case["member"] is None else _with_error(measures, case),
            case["member"],
        )
        for case in measures["least_stable"]
    ]
    caption = (
        "The cases that retraining is likeliest to change. The margin, your model's own distance "
        "from the threshold, ranks them about as well. The flip cost ranks them worse."
    )
    header = ["case", "prediction", "chance", "margin", "rival", "flip cost", "member"]
    return Table(caption, header, rows, in_terminal=True)


def _overview(task: Task, measures: Measures) -> Section:
    findings = _findings(task, measures) + range_findings(measures)
    tables = [
        _curve_table(measures),
        *([_ranked_table(measures)] if measures.get("least_stable") else []),
    ]
    return Section(_TITLE, findings, _warnings(measures), [*tables])


def terminal_section(task: Task, measures: Measures) -> Section:
    """A sentence for each case, if only a few were asked about."""
    if not measures["answers"]:
        return _overview(task, measures)
    lines = [_answer(task, measures, case) for case in measures["answers"]]
    lines += filter(None, [_estimate(measures)])
    lines.append(f"Equally good means validation {measures['within']}.")
    contested = sum(case["contested"] for case in measures["answers"])
    lines += _meaning(task, {**measures, "cases": len(measures["answers"]), "contested": contested})
    return Section(_TITLE, lines + range_findings({"member_ranges": measures["member_ranges"]}))


def cautions_of(found: Contest, measures: Measures) -> list[str]:
    more = _estimate(measures), small_validation_warning(found)
    return [*_warnings(measures), *filter(None, more)]


def main_chart(found: Contest, measures: Measures) -> Chart:
    caption = "The share of cases that are contested, for each ε of extra validation loss."
    return Chart(caption, partial(_curves, found, measures, {"all cases": found.table}))


def contest_sections(
    found: Contest, measures: Measures, groups: np.ndarray | None
) -> list[Section]:
    """`groups` has each case's, and `measures['groups']` their measures."""
    if not measures["cases"]:
        return [Section(_TITLE, ["No case has been solved yet."])]
    overview = _overview(found.task, measures)
    if found.record.shows_samples:
        overview.findings += [_answer(found.task, measures, case) for case in found.answers()]
    overview.warnings = cautions_of(found, measures)
    overview.parts[:0] = [
        main_chart(found, measures),
        Chart(
            "Each witness's cost on validation data, and on test data that it never saw.",
            partial(_on_test, found, measures),
        ),
    ]
    overview.parts += range_tables(measures)
    sections = [overview, *_pictures(found, measures)]
    if measures["by_class"]:
        classes = found.table["prediction"].to_numpy()
        sections.append(_by(found, measures, measures["by_class"], classes, "predicted class"))
    if groups is not None:
        sections.append(_by(found, measures, measures["groups"], groups, "group"))
    return sections


def _by(
    found: Contest, measures: Measures, rows: Sequence[Measures], groups: np.ndarray, name: str
) -> Section:
    large = [row for row in rows if row["cases"] >= _ENOUGH_CASES]
    section = Section(f"By {name}", parts=[_curve_table(measures, rows, name)])
    if len(large) > 1:
        section.findings.append(
            f"Flips are cheapest for the {name} {large[0]['group']}, at a median of "
            f"{_cost(measures, large[0]['median_flip_cost'])}, and dearest for "
            f"{large[-1]['group']} ({_cost(measures, large[-1]['median_flip_cost'])})."
        )
    if len(large) < len(rows) and name == "group":
        section.warnings.append(
            f"Groups of fewer than {_ENOUGH_CASES} cases are too small to compare."
        )
    drawn, half = large or list(rows), _MOST_CURVES // 2
    drawn = drawn if len(drawn) <= _MOST_CURVES else [*drawn[:half], *drawn[-half:]]
    cases = {row["group"]: found.table[groups.astype(str) == row["group"]] for row in drawn}
    which = f" The {half} cheapest and the {half} dearest." * (len(large or rows) > len(drawn))
    section.parts.insert(
        0, Chart(f"Ambiguity over ε.{which}", partial(_curves, found, measures, cases))
    )
    return section


def _curves(found: Contest, measures: Measures, cases: Mapping[str, pd.DataFrame], ax: Any) -> None:
    bound, costs = measures["epsilon"], found.table["flip_cost"].dropna()
    high = max(0.1, 2 * (bound or 0), min(costs.quantile(0.98), 10) if len(costs) else 0)
    epsilons = np.geomspace(min(1e-3, (bound or 1) / 10), high, 200)
    least = found.case_slider.contested_from
    lines = [
        ax.plot(epsilons, np.sort(least[own.index]).searchsorted(epsilons, "right") / len(own))[0]
        for own in cases.values()
    ]
    names = [name[:24] for name in cases]
    if bound:
        lines.append(ax.axvline(bound, color="0.4", linestyle=":", linewidth=1))
        names.append("your ε")
    ax.set(xscale="log", xlabel="ε", ylabel="cases that flip", ylim=(0, 1.02))
    ax.xaxis.set_major_formatter(lambda value, _: _cost(measures, value))
    ax.xaxis.set_minor_formatter("")
    ax.yaxis.set_major_formatter("{x:.0%}")
    ax.legend(lines, names)


def _on_test(found: Contest, measures: Measures, ax: Any) -> None:
    models = found.models
    ax.axline((0, 0), slope=1, color="0.6", linewidth=0.8)
    if len(models):
        shown = models[models["flip_cost"] <= models["flip_cost"].quantile(0.98, "higher")]
        ax.scatter(shown["flip_cost"], shown["test_cost"], s=8, alpha=0.5, rasterized=True)
    ax.set(xlabel="on validation data", ylabel="on test data")
    ax.locator_params(nbins=5)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(lambda value, _: _cost(measures, round(value, 12)))


def _pictures(found: Contest, measures: Measures) -> list[Section]:
    pictures = found.cases.thumbnails()
    ranked = found.ranked.dropna(subset="member")
    if pictures is None or ranked.empty:
        return []

    def gallery(caption: str, cases: pd.DataFrame) -> Gallery:
        cards = [
            Card(
                pictures[at],
                case["sample"],
                [
                    *([f"True: {cell(case['label'])}"] if pd.notna(case.get("label")) else []),
                    f"Your model: {cell(case['prediction'])}",
                    *(
                        [f"Chance: {chance_text(case['chance'])}"]
                        if pd.notna(case["chance"])
                        else []
                    ),
                    f"Member {case['member']}: {cell(case['rival'])}",
                    f"Cost: {_with_error(measures, case)}",
                ],
            )
            for at, case in cases.to_dict("index").items()
        ]
        return Gallery(caption, cards)

    rest = ranked.iloc[_MOST_CARDS:]
    parts: list[Any] = [gallery("The likeliest to change.", ranked.head(_MOST_CARDS))]
    parts += [gallery("The firmest.", rest.tail(_MOST_CARDS // 3).iloc[::-1])] * bool(len(rest))
    return [Section("The cases", parts=parts)]
