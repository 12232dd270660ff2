"""The sections of a Rashomon run."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.multiplicity import growth, multiplicity
from rayx.analysis.predictions import of_true_class
from rayx.analysis.quality import auroc
from rayx.commands.equally_good import small_validation_warning
from rayx.commands.rashomon.results import RashomonSet, advice
from rayx.core.errors import plural
from rayx.core.summary import amount
from rayx.core.task import Task
from rayx.report.equally_good import range_findings, range_tables
from rayx.report.section import Card, Chart, Gallery, Section, Table, cell, measure_name

TITLE = "Equally good models that disagree"
AIM_AT_THEM = (
    "This search does not aim at the test samples. `rayx contest` does, and usually flips far more."
)
_MOST_SAMPLES = 24
_MOST_PARTS = 20


def sample_table(found: RashomonSet) -> pd.DataFrame:
    """A row for each test sample."""
    task, changed = found.task, found.changed
    rivals = np.full(len(found.labels), None)
    if len(contested := np.flatnonzero(changed.any(0))):
        own = found.reference_predicted
        each = [task.rival(found.predicted[changed[:, at], at], own[at]) for at in contested]
        rivals[contested] = task.text(np.stack(each))
    columns = {
        "sample": found.record.samples("test")["id"],
        "label": task.text(found.labels),
        "reference": task.text(found.reference_predicted),
        "disagreeing": changed.sum(0),
        "rival": rivals.tolist(),
        "viable_range": found.viable_range.reshape(len(rivals), -1).max(1),
    }
    return pd.DataFrame(columns | ({} if found.capacity is None else {"capacity": found.capacity}))


def measure_rows(task: Task, measures: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    """Each measure's name, value and meaning."""
    by_some = f"of samples get another {task.wording.decision} from some member"
    by_one = "of samples get another from one member alone"
    rows = [
        ("ambiguity", f"{measures['ambiguity']:.2%}", by_some),
        ("discrepancy", f"{measures['discrepancy']:.2%}", by_one),
        ("viable range", amount(measures["vpr"]), f"mean spread of {task.wording.followed}"),
    ]
    if measures["capacity"] is not None:
        meaning = f"mean number of classes in play, over {plural(measures['kept'], 'member')}"
        rows.append(("capacity", f"{measures['capacity']:.3f}", meaning))
    return rows


def main_chart(found: RashomonSet) -> Chart:
    caption = (
        "The share of samples in dispute as the search went on. While it rises, there are more."
    )
    return Chart(caption, partial(_over_evaluations, found))


def main_sections(found: RashomonSet, measures: Mapping[str, Any]) -> list[Section]:
    overview = Section(TITLE)
    if "val_loss" in found.trials:
        caption = "Every candidate. Those within the bound are members."
        overview.parts.append(Chart(caption, partial(_candidates, found)))
    if "log_fitness" in found.trials:
        caption = "The progress of CMA-ES: each island's best fitness in a generation."
        overview.parts.append(Chart(caption, partial(_fitness, found)))
    if not measures["members"]:
        overview.findings.append(str(advice(found)))
        return [overview]
    task = found.task
    overview.warnings += filter(None, [small_validation_warning(found)])
    overview.findings += [
        f"{measures['members']:,} of {measures['evaluations']:,} candidates are as good as the "
        f"reference on validation data ({measures['within']}), and "
        f"{measures['holds_on_test']:.1%} of those hold the bound on test data too.",
        f"They change the {task.wording.decision} of at least {measures['ambiguity']:.1%} of "
        f"test samples, and one of them alone changes {measures['discrepancy']:.1%}.",
        *filter(None, [task.wording.change]),
        *range_findings(measures),
        AIM_AT_THEM,
    ]
    by_epsilon = "Among the members that meet a tighter ε. A search at that ε would find more."
    caption = "On test data. Each is a lower bound that grows with the budget."
    overview.parts += [
        Chart(by_epsilon, partial(_over_epsilon, found)),
        main_chart(found),
        Table(caption, ["measure", "at least", "meaning"], measure_rows(task, measures)),
        *range_tables(measures),
    ]
    shown = measures["ambiguity"] and found.record.shows_samples
    return [overview, *([_contested(found)] if shown else []), _parts(found)]


def _candidates(found: RashomonSet, ax: Any) -> None:
    trials, low, limit = found.trials, found.reference["val_loss"], found.limit("val")
    far = (trials["val_loss"] > low + 4 * (limit - low)) & ~trials["member"]
    shown = trials[~far] if (~far).sum() > 1 else trials
    for member, name, colour in ((False, "outside", "0.6"), (True, "member", "C0")):
        part = shown[shown["member"] == member]
        x, y = part["val_loss"], part["val_disagreement"]
        ax.scatter(x, y, s=10, c=colour, alpha=0.6, label=name, rasterized=True)
    ax.locator_params(axis="x", nbins=5)
    if found.bounds_loss:
        ax.axvline(limit, color="C1", label="bound")
    ax.plot(low, 0, "k*", markersize=10, label="reference")
    hidden = len(trials) - len(shown)
    beyond = f" ({hidden} more lie further right)" if hidden else ""
    ax.set(xlabel=f"validation loss{beyond}", ylabel="decisions changed")
    ax.yaxis.set_major_formatter("{x:.1%}")
    ax.legend()


def _fitness(found: RashomonSet, ax: Any) -> None:
    for _, island in found.trials.groupby("island"):
        ax.plot(island.groupby("generation")["log_fitness"].max(), linewidth=1)
    ax.set(xlabel="generation", ylabel="log fitness")


def _over_epsilon(found: RashomonSet, ax: Any) -> None:
    losses = found.members["val_loss"].to_numpy()
    order = np.argsort(losses, kind="stable")
    epsilons = np.linspace(0, float(found.settings.epsilon), 41)
    limits = [found.limit("val", epsilon) for epsilon in epsilons]
    counts = losses[order].searchsorted(limits, "right")
    for name, values in growth(found.changed[order], found.weights).items():
        ax.plot(epsilons, values[counts], label=name)
    ax.set(xlabel="ε", ylim=(0, None))
    ax.yaxis.set_major_formatter("{x:.1%}")
    ax.legend()


def _over_evaluations(found: RashomonSet, ax: Any) -> None:
    values = growth(found.changed, found.weights)["ambiguity"]
    spent = [0, *(found.members["trial"] + 1), found.trials["trial"].max() + 1]
    ax.step(spent, [*values, values[-1]], where="post")
    ax.set(xlabel="evaluations", ylabel="samples in dispute", ylim=(0, None))
    ax.yaxis.set_major_formatter("{x:.1%}")


def _contested(found: RashomonSet) -> Section:
    """Ranked by how evenly the members are divided, then by the viable range."""
    table, members = sample_table(found), len(found.members)
    table["lead"] = (2 * table["disagreeing"] - members).abs()
    table = table[table["disagreeing"] > 0]
    table = table.sort_values(["lead", "viable_range"], ascending=[True, False])
    pictures, cards = found.record.thumbnails(), []
    for row in table.head(_MOST_SAMPLES).itertuples():
        differ = f"{row.disagreeing:,} of {members:,} members differ, such as: {cell(row.rival)}"
        lines = [f"True: {cell(row.label)}", f"Reference: {cell(row.reference)}", differ]
        cards.append(Card(None if pictures is None else pictures[row.Index], row.sample, lines))
    caption = "The test samples that divide the members most evenly."
    return Section("The most contested samples", parts=[Gallery(caption, cards)])


def _parts(found: RashomonSet) -> Section:
    """The section that gives the ambiguity and scores of each class, label or target."""
    task, score = found.task, measure_name(found.task.wording.part_score)
    decisions, rows = np.concatenate([found.reference_predicted[None], found.predicted]), []
    for name, changed, scores, outcomes in task.parts(decisions, found.outcomes):
        ambiguity = multiplicity(changed, outcomes.weights)["ambiguity"]
        rows.append((name, outcomes.rows, ambiguity, scores[0], scores.min(), scores.max()))
    table = pd.DataFrame(rows, columns=["name", "samples", "ambiguity", "own", "lowest", "highest"])
    table = table.sort_values("ambiguity", ascending=False, kind="stable")
    top, shown = table.iloc[0], table.head(_MOST_PARTS).iloc[::-1]
    section = Section(f"By {task.wording.part}")
    text = "{:.1%}".format if score in ("recall", "accuracy") else amount
    if top["ambiguity"]:
        section.findings.append(
            f"The most contested {task.wording.part} is {top['name']} ({top['ambiguity']:.1%} of "
            f"its samples): its {score} is anywhere from {text(top['lowest'])} to "
            f"{text(top['highest'])}."
        )
    if task.has_classes and len(task.names) == len(table) == 2:
        areas = _aurocs(found)
        section.findings.append(
            f"AUROC runs from {min(areas):.4f} to {max(areas):.4f}; the reference has "
            f"{areas[0]:.4f}."
        )
    which = f" The {_MOST_PARTS} most contested." if len(table) > _MOST_PARTS else ""
    listed = table.head(100).itertuples(index=False)
    cells = [(*row[:2], f"{row[2]:.1%}", *map(text, row[3:])) for row in listed]
    header = ["samples", "ambiguity", f"reference's {score}", "lowest", "highest"]
    caption = f"The members' range of {score}. The dot is the reference."
    section.parts += [
        Chart(f"Ambiguity by {task.wording.part}.{which}", partial(_bars, shown)),
        Chart(caption, partial(_ranges, shown, score, text)),
        Table("", [task.wording.part, *header], cells),
    ]
    return section


def _aurocs(found: RashomonSet) -> list[float]:
    """The test AUROC of the reference, and then of each member."""
    positive, stack = found.labels == 1, found.stack("test_true_prob")
    own = np.exp(of_true_class(found.record.reference("test"), found.labels))
    every = (own if member < 0 else stack[member] for member in range(-1, len(stack)))
    return [auroc(np.where(positive, true, 1 - true), positive, found.weights) for true in every]


def _named_axis(ax: Any, table: pd.DataFrame, name: str, text: Callable[[float], str]) -> None:
    ax.set_yticks(range(len(table)), [label[:24] for label in table["name"]])
    ax.set_xlabel(name)
    ax.locator_params(axis="x", nbins=4)
    ax.xaxis.set_major_formatter(lambda value, _: text(value))


def _bars(table: pd.DataFrame, ax: Any) -> None:
    ax.barh(range(len(table)), table["ambiguity"])
    _named_axis(ax, table, "ambiguity", "{:.1%}".format)


def _ranges(table: pd.DataFrame, score: str, text: Callable[[float], str], ax: Any) -> None:
    ax.hlines(range(len(table)), table["lowest"], table["highest"], linewidth=5, alpha=0.6)
    ax.plot(table["own"], range(len(table)), "ko", markersize=4)
    ax.set_ylim(-0.6, len(table) - 0.4)
    _named_axis(ax, table, score, text)
