"""The section on an ensemble search: its cells, its surrogates and what the ensemble gained."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from rayx.analysis.tasks import task_named
from rayx.commands.nes.results import FoundEnsemble
from rayx.core.errors import plural
from rayx.core.task import Task
from rayx.report.section import Chart, Section, Table, measure_name, measure_text

TITLE = "The ensemble search"
_MOST_DRAWN = 8
_COLOURS = {"conv": "#cfe3f5", "pool": "#fbe0c8", "skip": "#d5efe3"}


def _task(measures: Mapping[str, Any]) -> type[Task]:
    return task_named(measures.get("task", "classification"))


def member_rows(measures: Mapping[str, Any]) -> tuple[list[str], list[tuple[Any, ...]]]:
    """A header, and a row for each member."""
    keys = (_task(measures).headline, "loss")
    rows = []
    for at, member in enumerate(measures["members"]):
        scores = [measure_text(key, member[f"test_{key}"]) for key in keys]
        rows.append((at, *scores, f"{member['parameters']:,}", member["cell"]))
    return ["member", measure_name(keys[0]), "NLL", "parameters", "cell"], rows


def findings(measures: Mapping[str, Any]) -> list[str]:
    task, mean, reused = _task(measures), measures["mean_member"], measures["reused"]
    lines = [
        f"An ensemble of {len(measures['members'])}, from "
        f"{plural(measures['trainings'], 'training')}{f' ({reused:,} reused)' if reused else ''}, "
        f"on test data: {task.verdict(measures, 'test_')}, with an NLL of "
        f"{measures['test_nll']:.4f}. Its mean member: {task.verdict(mean)}, with "
        f"{mean['nll']:.4f}."
    ]
    if quality := measures["surrogates"]:
        lines.append(
            f"On {quality['held_out']} held-out cells, predicted accuracy has Kendall's τ = "
            f"{quality['kendall_tau'] or 0:.2f} with the measured, and embedding distance "
            f"Spearman's ρ = {quality['spearman'] or 0:.2f} with similarity (−1 is best)."
        )
    return lines


def main_chart(measures: Mapping[str, Any]) -> Chart:
    return Chart("The ensemble against its members, on test data.", partial(_against, measures))


def architectures_section(found: FoundEnsemble, measures: Mapping[str, Any]) -> Section:
    members = measures["members"]
    parts: list[Any] = [
        main_chart(measures),
        Chart("Each training on validation data, in the order asked for.", partial(_course, found)),
    ]
    if found.surrogates:
        caption = "The accuracy surrogate, on cells that it was not fitted on."
        parts.append(Chart(caption, partial(_fit, found)))
        caption = "The diversity embedding's two main directions. Cells far apart should disagree."
        parts.append(Chart(caption, partial(_embedding, found)))
    drawn = {member["cell"]: graph for member, graph in zip(members, found.graphs, strict=True)}
    for cell, graph in list(drawn.items())[:_MOST_DRAWN]:
        numbers = " and ".join(str(at) for at, own in enumerate(members) if own["cell"] == cell)
        for kind, piece in _pieces(graph).items():
            caption = f"The {kind}cell of member {numbers}. A node sums what enters it."
            parts.append(Chart(caption, partial(_cell, *piece)))
    caption = (
        f"The members, on test data. Two of them differ on {measures['disagreement']:.1%} of the "
        f"samples; the best one for each sample would give an NLL of {measures['oracle_nll']:.4f}."
    )
    parts.append(Table(caption, *member_rows(measures)))
    return Section(TITLE, findings(measures), found.caveats(), parts)


def _against(measures: Mapping[str, Any], ax: Any) -> None:
    members = measures["members"]
    key = next(k for k in ("test_accuracy", "test_rmse") if k in measures)
    ax.plot([m["test_loss"] for m in members], [m[key] for m in members], "o", label="members")
    ax.plot(measures["test_nll"], measures[key], "*", markersize=13, label="ensemble")
    ax.set(xlabel="NLL", ylabel=measure_name(key := key.removeprefix("test_")))
    ax.yaxis.set_major_formatter(lambda value, _: measure_text(key, value))
    ax.locator_params(nbins=5)
    ax.legend()


def _ranked_by(found: FoundEnsemble) -> str:
    return measure_name(found.record.task.headline)


def _course(found: FoundEnsemble, ax: Any) -> None:
    trials, score = found.record.trials, f"val_{found.record.task.headline}"
    others = trials[~trials["trial"].isin(found.trials)]
    for label, rows in (("others", others), ("members", found.members)):
        ax.plot(rows["trial"], rows[score], "o", markersize=4, label=label)
    ax.set(xlabel="trial", ylabel=f"validation {_ranked_by(found)}")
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
    ax.plot(rows[f"val_{found.record.task.headline}"], predicted, "o", markersize=4)
    ax.set(xlabel=f"measured {_ranked_by(found)}", ylabel=f"predicted {_ranked_by(found)}")
    ax.locator_params(nbins=5)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter("{x:.1%}")


def _embedding(found: FoundEnsemble, ax: Any) -> None:
    rows, points = _by_trial(found, "embedding")
    dots = ax.scatter(*points.T, c=rows[f"val_{found.record.task.headline}"], s=18)
    ax.figure.colorbar(dots, label=f"validation {_ranked_by(found)}", format="{x:.0%}")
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
    style = {"ha": "center", "va": "center", "size": size, "parse_math": False}
    boxes = {}
    for node, name in names.items():
        colour = next((c for word, c in _COLOURS.items() if word in name), "0.93")
        label = "+" if name == "sum" else name.removeprefix("nor_").replace("_", " ")
        box = {"boxstyle": "round,pad=0.25", "fc": colour, "ec": "0.5", "linewidth": 0.5}
        boxes[node] = ax.text(*place[node], label, bbox=box, **style).get_bbox_patch()
    for (start, end), count in Counter(edges).items():
        arrow = {"arrowstyle": "-|>", "color": "0.4", "linewidth": 0.7 * count, "mutation_scale": 7}
        bend = 0.3 * (level[end] - level[start] > 1 and place[start][0] == place[end][0])
        arrow.update(patchA=boxes[start], patchB=boxes[end], connectionstyle=f"arc3,rad={bend}")
        ax.annotate("", place[end], place[start], arrowprops=arrow, zorder=1)
    ax.set(xlim=(0, 1), ylim=(-max(level.values()) - 0.4, 0.4))
    ax.set_axis_off()
