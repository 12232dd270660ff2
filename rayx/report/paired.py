"""The answers on two fitted models, and on two methods over several data sets."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from rayx.core.summary import amount
from rayx.report.section import Answer, Chart, Section, Table

Found = Mapping[str, Any]
_MOST_DRAWN = 20


def paired_answer(found: Found) -> Answer | None:
    """None for a comparison of trials."""
    if "differing" in found:
        return _of_models(found)
    return _of_data_sets(found) if "data_sets" in found else None


def paired_details(found: Found) -> Section:
    """What goes with `paired_answer`: the samples on which models differ, or each data set."""
    a, b = found["a"], found["b"]
    if "data_sets" in found:
        rows = [
            (r["data_set"], r["pairs"], *r["means"], _signed(r["difference"]), _span(r["interval"]))
            for r in found["data_sets"]
        ]
        header = [found["paired_by"][0], "pairs", a, b, f"{a} − {b}", "95% interval"]
        caption = f"The mean {found['metric']}. Each interval is over that row's pairs alone."
        return Section(f"{a} and {b}, one by one", parts=[Table(caption, header, rows, True)])
    own = found["differing"]
    section = Section(f"Where do {a} and {b} differ?")
    if not own["samples"]:
        section.findings.append(f"{a} and {b} decide all {found['samples']:,} test samples alike.")
        return section
    section.findings.append(
        f"{a} and {b} decide {own['samples']:,} of the {found['samples']:,} test samples "
        f"differently. {a} is {own['by']} on {own['better'][0]:,} of them, and {b} on "
        f"{own['better'][1]:,}."
    )
    if ways := [list(way.values()) for way in own["ways"]]:
        header = [f"{a} says", f"{b} says", "samples"]
        section.parts.append(Table("How they differ most often.", header, ways, True))
    if listed := [list(case.values()) for case in own["listed"]]:
        caption = "The first of those samples. --export-samples FILE.csv writes them all."
        section.parts.append(Table(caption, ["sample", "label", a, b, own["by"]], listed, True))
    return section


def _signed(value: float) -> str:
    return "+" * (value > 0) + amount(value)


def _span(interval: list[float] | None) -> str | None:
    return " to ".join(map(_signed, interval)) if interval else None


def _luck(own: Found) -> str:
    return "p < 0.001" if own["p"] < 0.001 else f"p = {own['p']:.2g}"


def _of_models(found: Found) -> Answer:
    a, b, metric, own = found["a"], found["b"], found["metric"], found["conclusion"]
    winner, figures = own["winner"], [amount(mean) for mean in found["means"]]
    if figures[0] == figures[1]:
        figures = [f"{mean:.7g}" for mean in found["means"]]
    finding = f"It is not settled whether {a} or {b} is better on {metric}"
    if winner:
        finding = f"{winner} beats {b if winner == a else a} on {metric}"
    over = f"the same {found['samples']:,} test samples"
    over += f" in {own['counts'][0]:,} groups" * (own["over"] == "clusters")
    confidence = f"{100 * (1 - own['level']):g}% interval"
    certainty = (
        f"{a} − {b} is {_signed(own['difference'])} ({confidence} {_span(own['interval'])}, "
        f"{_luck(own)}), paired over {over}."
    )
    if not np.isfinite(own["interval"]).all():
        certainty = f"Too few of {over} are independent, or of the rarer class, for a test."
    caption = f"The difference in {metric}, with its {confidence}."
    return Answer(
        f"Does {a} beat {b}?",
        f"{finding}: {' against '.join(figures[:: -1 if winner == b else 1])}.",
        f"{certainty} This is about these two fitted models, "
        "not about how they were trained: training again could reverse it.",
        "Look at the samples on which they differ."
        if winner
        else "If a difference within that interval would matter, test both on more samples.",
        chart=Chart(caption, partial(_intervals, found=found, rows={metric: own}, unit=metric)),
        cautions=found["warnings"],
    )


def _of_data_sets(found: Found) -> Answer:
    a, b, metric, own = found["a"], found["b"], found["metric"], found["conclusion"]
    winner, count, unit = own["winner"], own["counts"][0], found["unit"]
    if winner:
        loser = b if winner == a else a
        finding = f"{winner} beats {loser} on {max(own['wins'])} of {count} {unit}, by {metric}."
        claim = f"The claim is that {winner} is better on most {unit} like these, not by how much."
    else:
        finding = (
            f"It is not settled whether {a} or {b} is better on {metric}: {a} leads on "
            f"{own['wins'][0]} of {count} {unit}, and {b} on {own['wins'][1]}."
        )
        claim = f"The question is which is better on most {unit} like these."
    advice = "Report the whole table." if winner else f"Add more {unit}, and raise --look by one."
    if count < own["fewest"]:
        advice = (
            f"It takes at least {own['fewest']} {unit} to settle it. For one alone, use --where."
        )
    rows = {}
    for row in found["data_sets"][:_MOST_DRAWN]:
        percent = 100 / (np.abs(row["means"]).mean() or 1)
        ends = row["interval"] and [percent * end for end in row["interval"]]
        rows[row["data_set"]] = {"difference": percent * row["difference"], "interval": ends}
    caption = f"Each difference as a share of its own mean {metric}, with a 95% interval."
    caption += f" These are the first {_MOST_DRAWN}." * (count > _MOST_DRAWN)
    return Answer(
        f"Does {a} beat {b}?",
        finding,
        f"{claim} Each counts once, since more seeds on one say nothing about another (sign "
        f"test, {_luck(own)}).",
        advice,
        chart=Chart(caption, partial(_intervals, found=found, rows=rows, unit="%")),
        cautions=found["warnings"],
    )


def _intervals(ax: Any, found: Found, rows: Mapping[str, Found], unit: str) -> None:
    """A line for each of `rows`, which have a `difference` and maybe an `interval`."""
    for at, row in enumerate(rows.values()):
        ax.plot(row["interval"] or [np.nan] * 2, [at, at], "|-", color="C0")
        ax.plot(row["difference"], at, "o", color="C0", markersize=4)
    ax.axvline(0, color="0.3", linewidth=1)
    reach = max(map(abs, ax.get_xlim()))
    left, right = (found["b"], found["a"])[:: 1 if found["mode"] == "max" else -1]
    ax.set(xlim=(-reach, reach), ylim=(len(rows) - 0.5, -0.5))
    ax.set_xlabel(f"difference in {unit}\n← {left[-16:]} better    {right[-16:]} better →")
    ax.set_yticks(*([range(len(rows)), list(rows)] if len(rows) > 1 else [[]]))
    ax.locator_params(axis="x", nbins=5)
    ax.figure.set_figheight(max(1.5, 1.1 + 0.2 * len(rows)))
