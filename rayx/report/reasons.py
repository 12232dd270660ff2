"""What is said of the hyperparameters that mattered."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from rayx.core.errors import plural
from rayx.report.section import Answer, Chart, Section, Table, cell, sentence_list
from rayx.trials.reasons import FEWEST_TRIALS, LEAST_EXPLAINED, Reason

_TITLE = "What mattered"
_MOST_NAMED, _MOST_DRAWN = 4, 12


def by_metric(reasons: Sequence[Reason]) -> list[list[Reason]]:
    metrics = dict.fromkeys(own["metric"] for own in reasons)
    return [[own for own in reasons if own["metric"] == metric] for metric in metrics]


def of_reasons(reasons: Sequence[Reason], trials: int, stopped: int, *, edges: bool) -> Answer:
    """`reasons` are those of one metric. A scheduler `stopped` some of the `trials`. With `edges`,
    it cautions where the best trial lies at the edge of a range.
    """
    metric, explained = reasons[0]["metric"], max(0, reasons[0]["explained"])
    question = f"Which hyperparameters mattered for {metric}?"
    model = f"trees that predict {explained:.0%} of its variance in trials that they have not seen"
    mattered = [own for own in reasons if own["matters"]]
    if not mattered:
        why = "Either none did, or" if explained < LEAST_EXPLAINED else "None stands out, since"
        return Answer(
            question,
            f"That cannot be told. {why} {plural(trials, 'trial')} are too few to show it.",
            f"The best guess is from {model}.",
        )
    named = sentence_list(
        "{} ({:.0%}, likely {:.0%} to {:.0%})".format(
            own["parameter"], own["share"], *own["interval"]
        )
        for own in mattered[:_MOST_NAMED]
    )
    rest = [own["parameter"] for own in reasons if not own["matters"]]
    idle = sentence_list(rest) if 0 < len(rest) <= _MOST_NAMED else f"the other {len(rest)}"
    cautions = [_at_the_edge(own) for own in mattered if edges and _could_go_further(own)]
    return Answer(
        question,
        f"Most of all {named}." + f" No effect shows for {idle}." * bool(rest),
        f"Those are shares of the effect on {metric}, among the configs that were tried. They come "
        f"from {model}."
        + f" {plural(stopped, 'trial counts', 'trials count')} as when stopped early."
        * bool(stopped),
        chart=Chart(f"Each one's share of the effect on {metric}.", partial(_draw, reasons)),
        cautions=cautions,
    )


def _could_go_further(reason: Reason) -> bool:
    """A rate or a decay of 0 cannot."""
    at_zero = reason["edge"] == "low" and reason["best"] == 0
    return bool(reason["edge"]) and reason["share"] >= 0.05 and not at_zero


def _at_the_edge(reason: Reason) -> str:
    low, high = map(cell, reason["range"] or ())
    way = "lower" if reason["edge"] == "low" else "higher"
    return (
        f"The best {reason['parameter']} for {reason['metric']}, {cell(reason['best'])}, lies at "
        f"the edge of its range, {low} to {high}. If it can be {way}, search there too."
    )


def reasons_section(reasons: Sequence[Reason]) -> Section:
    if not reasons:
        needs = f"Log at least {FEWEST_TRIALS} trials with a --metric and varying hyperparameters."
        return Section(_TITLE, needs=needs)
    header = ["hyperparameter", "share", "likely range", "in the best trial", "at an edge"]
    tables: list[Any] = [
        Table(
            f"Shares of the effect on {each[0]['metric']}. The range holds nine in ten of the "
            f"shares that resamples of the trials give.",
            header,
            [
                [
                    own["parameter"],
                    f"{own['share']:.0%}",
                    "{:.0%} to {:.0%}".format(*own["interval"]),
                    own["best"],
                    own["edge"],
                ]
                for own in each
            ],
        )
        for each in by_metric(reasons)
    ]
    return Section(_TITLE, parts=tables)


def _draw(reasons: Sequence[Reason], ax: Any) -> None:
    shown = list(reasons[:_MOST_DRAWN])[::-1]
    places, colours = np.arange(len(shown)), ["C0" if own["matters"] else "0.7" for own in shown]
    ax.barh(places, [100 * own["share"] for own in shown], color=colours)
    ax.hlines(places, *100 * np.transpose([own["interval"] for own in shown]), color="k")
    ax.set_yticks(places, [own["parameter"] for own in shown])
    ax.set_xlabel("share, in %")
