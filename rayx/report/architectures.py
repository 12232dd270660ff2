"""The section on an ensemble search: its cells, its surrogates and what the ensemble gained."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from rayx.report.section import Chart, Section, Table, side_by_side
from rayx.runs.ensemble import FoundEnsemble

_TITLE = "The ensemble search"
_MOST_DRAWN = 8
_COLOURS = {"conv": "#cfe3f5", "pool": "#fbe0c8", "skip": "#d5efe3"}


def findings(measures: Mapping[str, Any]) -> list[str]:
    mean, reused = measures["mean_member"], measures["reused"]
    lines = [
        f"An ensemble of {len(measures['members'])}, from {measures['trainings']:,} trainings"
        f"{f' ({reused:,} reused)' if reused else ''}, is {measures['test_accuracy']:.2%} "
        "correct on "
        f"test data with an NLL of {measures['test_nll']:.4f}; its mean member "
        f"{mean['accuracy']:.2%} "
        f"and {mean['nll']:.4f}."
    ]
    if quality := measures["surrogates"]:
        lines.append(
            f"On {quality['held_out']} held-out cells, predicted accuracy has Kendall's τ = "
            f"{quality['kendall_tau'] or 0:.2f} with the measured, and embedding distance "
            f"Spearman's ρ = {quality['spearman'] or 0:.2f} with similarity (−1 is best)."
        )
    return lines


def architectures_section(
    runs: list[FoundEnsemble], measures: list[dict[str, Any]]
) -> Section | None:
    if len(runs) < 2:
        return _of_one(runs[0], measures[0]) if runs else None
    columns = ("method", "trainings", "test_accuracy", "test_nll", "test_ece", "oracle_nll")
    names = (run.record.root.name for run in runs)
    table = side_by_side(names, measures, (*columns, "disagreement"), "its cells")
    return Section(_TITLE, parts=[table])


def _of_one(found: FoundEnsemble, measures: Mapping[str, Any]) -> Section:
    members = measures["members"]
    parts: list[Any] = [
        Chart("The ensemble against its members, on test data.", partial(_against, measures)),
        Chart(
            "Each training's validation accuracy, in the order asked for.", partial(_course, found)
        ),
    ]
    if found.surrogates:
        parts += [
            Chart(
                "The accuracy surrogate, on cells that it was not fitted on.", partial(_fit, found)
            ),
            Chart(
                "The diversity embedding's two main directions. Cells far apart should disagree.",
                partial(_embedding, found),
            ),
        ]
    drawn = {member["cell"]: graph for member, graph in zip(members, found.graphs, strict=True)}
    for cell, graph in list(drawn.items())[:_MOST_DRAWN]:
        trials = " and ".join(str(member["trial"]) for member in members if member["cell"] == cell)
        for kind, piece in _pieces(graph).items():
            caption = f"The {kind}cell of trial {trials}. A node sums what enters it."
            parts.append(Chart(caption, partial(_cell, *piece)))
    parts.append(
        Table(
            f"The members, on test data. Two of them differ on {measures['disagreement']:.1%} of "
            "the samples; the best one for each sample would give an NLL of "
            f"{measures['oracle_nll']:.4f}.",
            ["trial", "accuracy", "NLL", "parameters", "cell"],
            [
                (
                    m["trial"],
                    f"{m['test_accuracy']:.2%}",
                    f"{m['test_loss']:.4f}",
                    f"{m['parameters']:,}",
                    m["cell"],
                )
                for m in members
            ],
        )
    )
    return Section(_TITLE, findings(measures), found.doubts(), parts)


def _against(measures: Mapping[str, Any], ax: Any) -> None:
    members = measures["members"]
    ax.plot(
        [m["test_loss"] for m in members],
        [m["test_accuracy"] for m in members],
        "o",
        label="members",
    )
    ax.plot(measures["test_nll"], measures["test_accuracy"], "*", markersize=13, label="ensemble")
    ax.set(xlabel="NLL", ylabel="accuracy")
    ax.yaxis.set_major_formatter("{x:.1%}")
    ax.locator_params(nbins=5)
    ax.legend()


def _course(found: FoundEnsemble, ax: Any) -> None:
    trials = found.record.trials
    for label, rows in (
        ("others", trials[~trials["trial"].isin(found.trials)]),
        ("members", found.members),
    ):
        ax.plot(rows["trial"], rows["val_accuracy"], "o", markersize=4, label=label)
    ax.set(xlabel="trial", ylabel="validation accuracy")
    ax.locator_params(axis="x", integer=True)
    ax.yaxis.set_major_formatter("{x:.1%}")
    ax.legend()


def _by_trial(found: FoundEnsemble, name: str) -> tuple[Any, np.ndarray]:
    values = (found.surrogates or {})[name]
    rows = found.record.trials.set_index("trial").loc[list(map(int, values))]
    return rows, np.array(list(values.values()))


def _fit(found: FoundEnsemble, ax: Any) -> None:
    rows, predicted = _by_trial(found, "predicted")
    ax.axline((predicted.mean(),) * 2, slope=1, color="0.6", linewidth=0.8)
    ax.plot(rows["val_accuracy"], predicted, "o", markersize=4)
    ax.set(xlabel="measured accuracy", ylabel="predicted accuracy")
    ax.locator_params(nbins=5)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter("{x:.1%}")


def _embedding(found: FoundEnsemble, ax: Any) -> None:
    rows, points = _by_trial(found, "embedding")
    dots = ax.scatter(*points.T, c=rows["val_accuracy"], s=18)
    ax.figure.colorbar(dots, label="validation accuracy", format="{x:.0%}")
    chosen = points[rows["key"].isin(found.members["key"]).to_numpy()]
    if len(chosen):
        ax.scatter(*chosen.T, s=90, facecolors="none", edgecolors="C1", label="chosen")
        ax.legend()
    ax.set(xticks=[], yticks=[])


def _pieces(graph: Mapping[str, Any]) -> dict[str, tuple[dict[int, str], list[Any]]]:
    """The nodes and edges of each cell. Operations named 'conv/reduce' belong to one, 'reduce'."""
    pieces: dict[str, dict[int, str]] = {}
    for node, operation in enumerate(graph["operations"]):
        name, _, kind = operation.partition("/")
        pieces.setdefault(f"{kind} ".lstrip(), {})[node] = name
    return {
        kind: (names, [(a, b) for a, b in graph["edges"] if a in names and b in names])
        for kind, names in pieces.items()
    }


def _cell(names: dict[int, str], edges: list[tuple[int, int]], ax: Any) -> None:
    level = dict.fromkeys(names, 0)
    for start, end in sorted(edges):
        level[end] = max(level[end], level[start] + 1)
    place: dict[int, tuple[float, int]] = {}
    for depth in set(level.values()):
        row = [node for node in names if level[node] == depth]
        # Rows of one are set off to the side, so that edges that pass them stay in sight.
        aside = 0.13 * (-1) ** depth * (len(row) == 1 and 0 < depth < max(level.values()))
        place |= {node: ((at + 0.5) / len(row) + aside, -depth) for at, node in enumerate(row)}
    size = 8 if len(names) < 10 else 6
    boxes = {}
    for node, name in names.items():
        colour = next((c for word, c in _COLOURS.items() if word in name), "0.93")
        label = "+" if name == "sum" else name.removeprefix("nor_").replace("_", " ")
        box = {
            "boxstyle": "round,pad=0.25",
            "facecolor": colour,
            "edgecolor": "0.5",
            "linewidth": 0.5,
        }
        text = ax.text(
            *place[node], label, ha="center", va="center", size=size, bbox=box, parse_math=False
        )
        boxes[node] = text.get_bbox_patch()
    for (start, end), count in Counter(edges).items():
        arrow = {"arrowstyle": "-|>", "color": "0.4", "linewidth": 0.7 * count, "mutation_scale": 7}
        bend = 0.3 * (level[end] - level[start] > 1 and place[start][0] == place[end][0])
        arrow |= {
            "patchA": boxes[start],
            "patchB": boxes[end],
            "connectionstyle": f"arc3,rad={bend}",
        }
        ax.annotate("", place[end], place[start], arrowprops=arrow, zorder=1)
    ax.set(xlim=(0, 1), ylim=(-max(level.values()) - 0.4, 0.4))
    ax.set_axis_off()
