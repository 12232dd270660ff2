"""The sections of a Rashomon run."""

from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.predictions import of_true_class
from rayx.analysis.quality import auroc
from rayx.report.section import Card, Chart, Gallery, Section, Table, side_by_side
from rayx.runs.rashomon import RashomonSet, advice, doubt_of_validation

_TITLE = "Equally good models that disagree"
_MOST_SAMPLES = 24
_MOST_CLASSES = 20


def sample_table(found: RashomonSet) -> pd.DataFrame:
    """A row for each test sample."""
    names = np.array(found.class_names, dtype=object)
    votes = found.votes.copy()
    votes[np.arange(len(votes)), found.reference_predicted] = 0
    return pd.DataFrame(
        {
            "sample": found.record.samples("test")["id"],
            "label": names[found.labels],
            "reference": names[found.reference_predicted],
            "disagreeing": votes.sum(1),
            "rival": np.where(votes.any(1), names[votes.argmax(1)], None),
            "viable_range": found.viable_range,
            "capacity": found.capacity,
        }
    )


def multiplicity_sections(sets: list[RashomonSet], measures: list[dict[str, Any]]) -> list[Section]:
    if not sets:
        return [Section(_TITLE, needs="This needs the folder of `rayx rashomon`.")]
    if len(sets) == 1:
        return _of_one(sets[0], measures[0])
    columns = ("evaluations", "members", "holds_on_test", "ambiguity", "discrepancy", "vpr")
    names = (found.record.root.name for found in sets)
    table = side_by_side(names, measures, (*columns, "capacity"), "its samples and classes")
    return [Section(_TITLE, parts=[table])]


def _of_one(found: RashomonSet, measures: dict[str, Any]) -> list[Section]:
    overview = Section(_TITLE)
    if "val_loss" in found.trials:
        overview.parts.append(
            Chart(
                "Every candidate. Those left of the bound are members.",
                lambda ax: _candidates(ax, found),
            )
        )
    if "log_fitness" in found.trials:
        overview.parts.append(
            Chart(
                "The progress of CMA-ES: each island's best fitness in a generation.",
                lambda ax: _fitness(ax, found),
            )
        )
    if not measures["members"]:
        overview.findings.append(str(advice(found)))
        return [overview]
    overview.warnings += filter(None, [doubt_of_validation(found)])
    overview.findings += [
        f"{measures['members']:,} of {measures['evaluations']:,} candidates are as good as the "
        f"reference on validation data (loss at most {measures['val_loss_limit']:.4g}), and "
        f"{measures['holds_on_test']:.1%} of those hold the bound on test data too.",
        f"They change the label of at least {measures['ambiguity']:.1%} of test samples, and one "
        f"of them alone changes {measures['discrepancy']:.1%}.",
    ]
    overview.parts += [
        Chart(
            "Among the members that meet a tighter ε. A search at that ε would find more.",
            lambda ax: _over_epsilon(ax, found),
        ),
        Chart(
            "Ambiguity as the search went on. If it still rises, more budget finds more.",
            lambda ax: _over_evaluations(ax, found),
        ),
        Table(
            "On test data. Each is a lower bound that grows with the budget.",
            ["measure", "at least", "meaning"],
            [
                (
                    "ambiguity",
                    f"{measures['ambiguity']:.2%}",
                    "samples whose label some member changes",
                ),
                (
                    "discrepancy",
                    f"{measures['discrepancy']:.2%}",
                    "the most labels that one member changes",
                ),
                ("viable range", measures["vpr"], "mean spread of the true class's probability"),
                (
                    "capacity",
                    measures["capacity"],
                    f"mean number of classes in play, over {measures['kept']:,} members",
                ),
            ],
        ),
    ]
    return [overview, *([_contested(found)] if measures["ambiguity"] else []), _classes(found)]


def _candidates(ax: Any, found: RashomonSet) -> None:
    trials, low, limit = found.trials, found.reference["val_loss"], found.limit("val")
    far = trials["val_loss"] > low + 4 * (limit - low)
    shown = trials[~far] if (~far).sum() > 1 else trials
    for member, name, colour in ((False, "outside", "0.6"), (True, "member", "C0")):
        part = shown[shown["member"] == member]
        ax.scatter(
            part["val_loss"],
            part["val_disagreement"],
            s=10,
            c=colour,
            alpha=0.6,
            label=name,
            rasterized=True,
        )
    ax.locator_params(axis="x", nbins=5)
    ax.axvline(limit, color="C1", label="bound")
    ax.plot(low, 0, "k*", markersize=10, label="reference")
    beyond = (
        f" ({len(trials) - len(shown)} more lie further right)" if len(shown) < len(trials) else ""
    )
    ax.set(xlabel=f"validation loss{beyond}", ylabel="labels changed")
    ax.yaxis.set_major_formatter("{x:.1%}")
    ax.legend()


def _fitness(ax: Any, found: RashomonSet) -> None:
    for _, island in found.trials.groupby("island"):
        ax.plot(island.groupby("generation")["log_fitness"].max(), linewidth=1)
    ax.set(xlabel="generation", ylabel="log fitness")


def _over_epsilon(ax: Any, found: RashomonSet) -> None:
    losses = found.members["val_loss"].to_numpy()
    order = np.argsort(losses, kind="stable")
    epsilons = np.linspace(0, found.record.manifest["settings"]["epsilon"], 41)
    counts = losses[order].searchsorted(
        [found.limit("val", epsilon) for epsilon in epsilons], "right"
    )
    for name, values in found.growth(order).items():
        ax.plot(epsilons, values[counts], label=name)
    ax.set(xlabel="ε", ylim=(0, None))
    ax.yaxis.set_major_formatter("{x:.1%}")
    ax.legend()


def _over_evaluations(ax: Any, found: RashomonSet) -> None:
    values = found.growth(np.arange(len(found.members)))["ambiguity"]
    spent = [0, *(found.members["trial"] + 1), found.trials["trial"].max() + 1]
    ax.step(spent, [*values, values[-1]], where="post")
    ax.set(xlabel="evaluations", ylabel="ambiguity", ylim=(0, None))
    ax.yaxis.set_major_formatter("{x:.1%}")


def _contested(found: RashomonSet) -> Section:
    """Ranked by the members outside the majority, then by the viable range."""
    votes, names = found.votes, found.class_names
    contested = votes[np.arange(len(votes)), found.reference_predicted] < len(found.members)
    order = np.lexsort((-found.viable_range, votes.max(1)))
    pictures, ids = found.record.thumbnails(), found.record.samples("test")["id"]
    cards = []
    for sample in order[contested[order]][:_MOST_SAMPLES]:
        rivals = [label for label in np.argsort(-votes[sample])[:3] if votes[sample, label]]
        shares = [f"{votes[sample, label]:,} say {names[label]}" for label in rivals]
        facts = [
            f"True class: {names[found.labels[sample]]}",
            f"Reference: {names[found.reference_predicted[sample]]}",
        ]
        picture = None if pictures is None else pictures[sample]
        cards.append(Card(picture, ids[sample], [*facts, *shares]))
    caption = (
        "The test samples that divide the members most evenly, with how many predict each class."
    )
    return Section("The most contested samples", parts=[Gallery(caption, cards)])


def _classes(found: RashomonSet) -> Section:
    labels, reference = found.labels, found.reference_predicted
    ambiguous = (found.predicted != reference).any(0)
    rows = []
    for label in np.unique(labels):
        own = labels == label
        recall = (found.predicted[:, own] == label).mean(1)
        own_recall = np.mean(reference[own] == label)
        ends = (min(recall.min(), own_recall), max(recall.max(), own_recall))
        rows.append(
            (found.class_names[label], int(own.sum()), ambiguous[own].mean(), own_recall, *ends)
        )
    table = pd.DataFrame(
        rows, columns=["class", "samples", "ambiguity", "recall", "lowest", "highest"]
    )
    table = table.sort_values("ambiguity", ascending=False, kind="stable")
    top, shown = table.iloc[0], table.head(_MOST_CLASSES).iloc[::-1]
    section = Section("By class")
    if top["ambiguity"]:
        section.findings.append(
            f"Class {top['class']} is the most contested ({top['ambiguity']:.1%} of its samples): "
            f"its recall is anywhere from {top['lowest']:.1%} to {top['highest']:.1%}."
        )
    if len(found.class_names) == 2 and len(table) == 2:
        areas = _aurocs(found)
        section.findings.append(
            f"AUROC runs from {min(areas):.4f} to {max(areas):.4f}; the reference has "
            f"{areas[0]:.4f}."
        )
    which = f" The {_MOST_CLASSES} most contested classes." if len(table) > _MOST_CLASSES else ""
    percent = [
        (*row[:2], *(f"{value:.1%}" for value in row[2:])) for row in table.itertuples(index=False)
    ]
    section.parts += [
        Chart(
            f"Ambiguity among the samples of each true class.{which}", lambda ax: _bars(ax, shown)
        ),
        Chart(
            "The members' range of recall. The dot is the reference.", lambda ax: _ranges(ax, shown)
        ),
        Table("", [*table.columns[:3], "reference's recall", "lowest", "highest"], percent[:100]),
    ]
    return section


def _aurocs(found: RashomonSet) -> list[float]:
    """The reference's, then each member's."""
    positive, stack = found.labels == 1, found.stack("test_true_prob")
    own = np.exp(of_true_class(found.record.reference("test"), found.labels))
    every = (own if member < 0 else stack[member] for member in range(-1, len(stack)))
    return [auroc(np.where(positive, true, 1 - true), positive) for true in every]


def _class_axis(ax: Any, table: pd.DataFrame, name: str) -> None:
    ax.set_yticks(range(len(table)), [label[:24] for label in table["class"]])
    ax.set_xlabel(name)
    ax.xaxis.set_major_formatter("{x:.0%}" if np.ptp(ax.get_xlim()) > 0.08 else "{x:.1%}")


def _bars(ax: Any, table: pd.DataFrame) -> None:
    ax.barh(range(len(table)), table["ambiguity"])
    _class_axis(ax, table, "ambiguity")


def _ranges(ax: Any, table: pd.DataFrame) -> None:
    ax.hlines(range(len(table)), table["lowest"], table["highest"], linewidth=5, alpha=0.6)
    ax.plot(table["recall"], range(len(table)), "ko", markersize=4)
    ax.set_ylim(-0.6, len(table) - 0.4)
    _class_axis(ax, table, "recall")
