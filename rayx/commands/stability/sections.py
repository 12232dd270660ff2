"""The sections on a model's stability. `rayx stability` prints the first."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.stability import UNSTABLE
from rayx.commands.stability.results import Stability
from rayx.core.errors import listing
from rayx.core.summary import amount
from rayx.core.task import Task
from rayx.report.chances import chance_text, span
from rayx.report.run_report import Measures
from rayx.report.section import Card, Chart, Gallery, Section, Table, cell

_MOST_DRAWN, _MOST_REFITS_DRAWN, _MOST_GROUPS, _MOST_CARDS = 2000, 20, 12, 18


def main_section(task: Task, measures: Measures) -> Section:
    findings = [_seed(measures), _ranking(measures)]
    if measures["spread"] is not None:
        findings.append(
            "Over retrainings, a prediction has a standard deviation of "
            f"{amount(measures['spread'])} on average."
        )
    if test := measures["on_test"]:
        findings.append(
            f"For comparison, {test['unstable']:.1%} of the {test['cases']:,} test samples are "
            f"unstable, and their mean chance is {test['churn']:.1%}."
        )
    section = Section("Would retraining change a decision?", list(filter(None, findings)))
    section.warnings += cautions_of(measures)
    if measures["groups"]:
        section.parts.append(_group_table(measures["groups"], "group"))
    if measures["least_stable"] and not measures["answers"]:
        section.parts.append(_least_stable(task, measures))
    return section


def cautions_of(measures: Measures) -> list[str]:
    found = []
    if measures["obstacle"]:
        found.append(f"The model was not refitted, because {measures['obstacle']}.")
    found += filter(None, [measures["caveat"], measures["misfit"]])
    if failures := measures["failures"]:
        numbers = listing((str(own["trial"]) for own in failures), 12)
        found.append(
            f"{len(failures):,} of {measures['evaluations']:,} refits failed and are left out, "
            f"which may hide some instability. Their numbers are {numbers}, and the first error "
            f"was {failures[0]['failure']}"
        )
    return found


def _seed(measures: Measures) -> str | None:
    if (share := measures["seed_share"]) is None:
        return None
    if share < 0.005:
        return (
            "The seed plays next to no part: the refits differ by their samples of training data."
        )
    return (
        f"The seed alone causes about {share:.0%} of the variance between refits, and the sample "
        "of training data causes the rest."
    )


def _ranking(measures: Measures) -> str | None:
    if measures["estimated"]:
        return (
            "Such an estimate ranks the cases little better than their margins, the distances from "
            "the threshold. What it adds is the scale."
        )
    if not (found := measures["ranking"]):
        return None
    verdict = (
        "The chance ranks better."
        if found["recommended"] == "chance"
        else "To rank cases, the margin will do."
    )
    return (
        f"At finding the decisions that other refits change, the chance has an AUROC of "
        f"{found['chance']:.3f}, and your model's own margin {found['margin']:.3f}. {verdict}"
    )


def _output_name(task: Task) -> str:
    if task.has_classes and task.has_cut_off:
        return f"probability of {task.names[1]}"
    return "probability" if task.takes_logits else "prediction"


def _least_stable(task: Task, measures: Measures) -> Table:
    header = ["case", "decision", "chance", _output_name(task)]
    rows = [
        [case["sample"], case["prediction"], chance_text(case["chance"]), amount(case["output"])]
        for case in measures["least_stable"]
    ]
    if not measures["estimated"]:
        header += ["in the refits", "changed in"]
        for row, case in zip(rows, measures["least_stable"], strict=True):
            row += [
                f"{amount(case['low'])} to {amount(case['high'])}",
                f"{case['changed']} of {measures['refits']}",
            ]
    return Table("The least stable cases.", header, rows, in_terminal=True)


def _group_table(groups: Sequence[Measures], name: str) -> Table:
    rows = [
        (
            own["group"],
            f"{own['cases']:,}",
            *(
                text
                for key in ("churn", "unstable")
                for text in (f"{own[key]:.1%}", span(own[f"{key}_interval"]))
            ),
        )
        for own in groups[:100]
    ]
    header = [name, "cases", "churn", "95% interval", "unstable", "95% interval"]
    return Table(f"By {name}.", header, rows, in_terminal=name == "group" and len(rows) <= 40)


def _chance_chart(found: Stability) -> Chart:
    caption = "Each case's chance of changing. Those above the line are unstable."
    return Chart(caption, partial(_chances, found, _output_name(found.task)))


def main_chart(found: Stability) -> Chart:
    if found.estimated:
        return _chance_chart(found)
    caption = (
        "The instability plot: what each refit gives for a case, against what your model gives. "
        "Orange points are changed decisions."
    )
    return Chart(caption, partial(_instability, found, _output_name(found.task)))


def stability_sections(found: Stability, measures: Measures) -> list[Section]:
    section = main_section(found.task, measures)
    charts = [main_chart(found), *[_chance_chart(found)] * (not found.estimated)]
    if measures["groups"]:
        charts.append(
            Chart("The largest groups, with 95% intervals.", partial(_groups, measures["groups"]))
        )
    section.parts[:0] = charts
    if measures["by_class"]:
        section.parts.append(_group_table(measures["by_class"], "decision"))
    if (pictures := found.cases.thumbnails()) is not None:
        section.parts.append(_gallery(found.table, pictures))
    return [section]


def _some(found: Stability) -> np.ndarray:
    return np.random.default_rng(0).permutation(len(found.own))[:_MOST_DRAWN]


def _instability(found: Stability, name: str, ax: Any) -> None:
    (own, refits), rows = found.followed, _some(found)
    assert refits is not None
    y, changed = refits[:_MOST_REFITS_DRAWN, rows], found.changed[:_MOST_REFITS_DRAWN, rows]
    x = np.broadcast_to(own[rows], y.shape)
    for among in (~changed, changed):
        ax.scatter(x[among], y[among], s=3, alpha=0.3, linewidths=0, rasterized=True)
    ax.axline((own[0], own[0]), slope=1, color="0.3", linewidth=0.8)
    ax.set(xlabel=f"your model's {name}"[:48], ylabel="in the refits")


def _chances(found: Stability, name: str, ax: Any) -> None:
    rows = _some(found)
    ax.scatter(
        found.followed[0][rows], found.chance[rows], s=6, alpha=0.5, linewidths=0, rasterized=True
    )
    ax.axhline(UNSTABLE, color="0.4", linestyle=":", linewidth=1)
    ax.set(xlabel=f"your model's {name}"[:48], ylabel="chance of changing")
    ax.yaxis.set_major_formatter("{x:.0%}")


def _groups(groups: Sequence[Measures], ax: Any) -> None:
    groups = sorted(groups, key=lambda own: -own["cases"])[:_MOST_GROUPS]
    for shift, key in ((-0.12, "churn"), (0.12, "unstable")):
        shares = np.array([own[key] for own in groups])
        errors = abs(np.array([own[f"{key}_interval"] for own in groups]).T - shares)
        ax.errorbar(
            shares, np.arange(len(groups)) + shift, xerr=errors, fmt="o", capsize=3, label=key
        )
    ax.set_yticks(range(len(groups)), [own["group"][:28] for own in groups])
    ax.set(xlabel="share of the cases", xlim=(0, None), ylim=(len(groups) - 0.5, -0.5))
    ax.locator_params(axis="x", nbins=5)
    ax.xaxis.set_major_formatter("{x:.0%}")
    ax.legend()


def _gallery(table: pd.DataFrame, pictures: Sequence[np.ndarray]) -> Gallery:
    least = table.nlargest(_MOST_CARDS, "chance").to_dict("index")
    cards = [
        Card(
            pictures[at],
            case["sample"],
            [
                *([f"True: {cell(case['label'])}"] if pd.notna(case.get("label")) else []),
                f"Your model: {cell(case['prediction'])}",
                f"Chance of changing: {chance_text(case['chance'])}",
            ],
        )
        for at, case in least.items()
    ]
    return Gallery("The least stable cases.", cards)
