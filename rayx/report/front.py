"""What is said of a search with several objectives, or with constraints."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import combinations, islice
from typing import Any

import numpy as np

from rayx.core.errors import listing, plural
from rayx.core.objectives import Objectives
from rayx.core.summary import amount
from rayx.report.search import scale_of
from rayx.report.section import Answer, Chart, Section, Table, cell, sentence_list
from rayx.trials.front import feasible, front_rows
from rayx.trials.log import TrialLog

Measures = Mapping[str, Any]
_MOST_CHARTS, _MOST_ROWS, _MOST_PARAMETERS, _MOST_LABELS = 6, 30, 6, 12


def values_of(trial: Measures) -> str:
    """'loss 0.12 and size 300'."""
    return sentence_list(f"{name} {amount(value)}" for name, value in trial["values"].items())


def config_of(trial: Measures) -> str:
    """': lr = 0.1, width = 8.', to end a sentence."""
    config = listing((f"{name} = {cell(value)}" for name, value in trial["config"].items()), 6)
    return f": {config}." if config else "."


def within(found: Measures) -> str:
    """A sentence on how many trials meet the constraints, if there are any."""
    if "constraints" not in found:
        return ""
    verb = "meets" if found["feasible"] == 1 else "meet"
    limits = sentence_list(found["constraints"])
    return f"{found['feasible']:,} of {plural(found['trials'], 'trial')} {verb} {limits}. "


def of_no_feasible_trial(found: Measures) -> Answer:
    nearest = found["nearest"]
    return Answer(
        "Which trial was best?",
        f"None. No trial meets {sentence_list(found['constraints'])}.",
        f"Trial {nearest['trial']} comes nearest, with {values_of(nearest)}{config_of(nearest)}"
        if nearest
        else "No trial has a value for each of those.",
        "Loosen the constraints, widen the space, or search for longer.",
    )


def of_front(found: Measures, suggest: Callable[..., str] | None) -> Answer:
    front, objectives = found["front"], found["objectives"]
    ends = {
        end["trial"]: end
        for name, mode in objectives.items()
        for end in [(min if mode == "min" else max)(front, key=lambda own: own["values"][name])]
    }
    each = "; ".join(f"trial {trial} has {values_of(own)}" for trial, own in ends.items())
    finding = f"{len(front):,} trials are on the front. At its ends, {each}."
    if len(front) == 1:
        finding = f"One trial is best on every metric: {each}{config_of(front[0])}"
    return Answer(
        f"Which trials best trade off {sentence_list(objectives)}?",
        finding,
        f"{within(found)}A trial is on the front if no other is as good on every metric and better "
        "on one. A rerun of it will probably do a little worse.",
        "Choose a trial. If it saved its weights, keep it with:" * bool(suggest),
        suggest("export", "--where", f"trial={front[0]['trial']}", "--out", "model.pt2")
        if suggest
        else "",
    )


def front_table(found: Measures) -> Table:
    front = found["front"]
    shown = [
        front[at] for at in dict.fromkeys(np.linspace(0, len(front) - 1, _MOST_ROWS, dtype=int))
    ]
    named = list(dict.fromkeys(name for own in shown for name in own["config"]))[:_MOST_PARAMETERS]
    rows = [
        [own["trial"], *own["values"].values(), *map(own["config"].get, named)] for own in shown
    ]
    caption = "The front." + f" These are {len(shown)} of its trials; --json has all." * (
        len(shown) < len(front)
    )
    return Table(caption, ["trial", *front[0]["values"], *named], rows, in_terminal=True)


def front_section(log: TrialLog, objectives: Objectives, found: Measures) -> Section:
    section = Section("The front" if "front" in found else "The constraints")
    for pair in islice(combinations(objectives.names, 2), _MOST_CHARTS):
        caption = "{} against {}. Trials far from all others are left out.".format(*pair)
        section.parts.append(Chart(caption, partial(_draw, log, objectives, *pair)))
    section.parts += [front_table(found)] if found.get("front") else []
    return section


def _draw(log: TrialLog, objectives: Objectives, up: str, across: str, ax: Any) -> None:
    x, y, kept = log.numbers(across), log.numbers(up), feasible(log, objectives)
    front = front_rows(log, objectives)
    x, y = (_without_outliers(own, front) for own in (x, y))
    if not kept.all():
        ax.scatter(x[~kept], y[~kept], s=12, c="0.7", marker="x", label="breaks a constraint")
    ax.scatter(x[kept], y[kept], s=12, alpha=0.5, c="C0", rasterized=True, label="trial")
    label = "front" if len(objectives.metrics) > 1 else "best"
    ax.scatter(x[front], y[front], s=28, c="C1", zorder=3, label=label)
    if objectives.metrics == (up, across):
        ax.plot(x[front], y[front], "C1", drawstyle="steps-pre", linewidth=1)
    names = [str(name) for name in log.table["trial"].iloc[front]]
    for at, name in zip(front, names, strict=True) if len(front) <= _MOST_LABELS else ():
        ax.annotate(name[-8:], (x[at], y[at]), (3, 3), textcoords="offset points", fontsize=7)
    for own in objectives.constraints:
        if line := {across: ax.axvline, up: ax.axhline}.get(own.metric):
            line(own.limit, color="0.4", linestyle="--", linewidth=1)
    ax.set(xlabel=across, ylabel=up, xscale=scale_of(x), yscale=scale_of(y))
    ax.legend()


def _without_outliers(values: np.ndarray, front: np.ndarray) -> np.ndarray:
    """With NaN for the few that would squeeze the front into a corner."""
    if not len(front) or len(known := values[np.isfinite(values)]) < 20:
        return values
    bulk = [*np.quantile(known, [0.1, 0.9]), *values[front]]
    low, high = np.nanmin(bulk), np.nanmax(bulk)
    return np.where((2 * low - high <= values) & (values <= 2 * high - low), values, np.nan)
