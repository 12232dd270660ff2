"""The report of `rayx alternatives`."""

from functools import partial
from typing import Any

import numpy as np

from rayx.analysis.fairness import FEWEST, GAPS
from rayx.core.errors import listing
from rayx.report.groups import Measures, percent, points, rates_chart, rates_table
from rayx.report.section import Chart, Section, Table, measure_name
from rayx.runs.upgrade import RUN_AGAIN

_ROWS = {
    "accuracy": "accuracy, %",
    "weighted_accuracy": "weighted accuracy, %",
    "selection_rate": "selected, %",
    **{f"{gap}_gap": f"{gap} gap, points" for gap in GAPS},
}
_MODELS = ("reference", "alternative", "threshold", "greatest")


def overview(measures: Measures) -> Section:
    section = _reliance(measures) if "reliance" in measures else _gaps(measures)
    if not measures["complete"]:
        section.warnings.insert(0, "The search has not finished. `rayx resume` continues it.")
    if measures.get("outdated"):
        section.warnings.insert(0, RUN_AGAIN)
    return section


def alternatives_section(measures: Measures) -> Section:
    section = overview(measures)
    if "reliance" in measures:
        caption = "Each column's least and greatest reliance on test data. The dot is your model."
        section.parts.append(Chart(caption, partial(_ranges, measures["reliance"][:25])))
        return section
    caption = (
        "The frontier: the models with the best accuracy for their gap on validation data, as they "
        "do on test data. Hollow ones are outside the bounds."
    )
    models = {"your model": measures["reference"], "alternative": measures["alternative"]}
    section.parts += [Chart(caption, partial(_frontier, measures)), rates_chart(models)]
    return section


def _change(change: Measures | None) -> str:
    if change is None:
        return "–"
    low, high = (points(end, "+") for end in change["interval"])
    return f"{points(change['change'], '+')} ({low} to {high})"


def _findings(measures: Measures) -> list[str]:
    gap, key = measures["gap"], f"{measures['gap']}_gap"
    reference, alternative, threshold, greatest = (measures[name] for name in _MODELS)
    moved = f"from {points(reference[key])} to {points(alternative[key])} points"
    if measures["improved"]:
        first = f"An equally good model narrows the {gap} gap {moved} on test data."
    elif not measures["gap_is_real"]:
        first = (
            f"Your model's {gap} gap, {points(reference[key])} points on test data, is within "
            "noise, so no improvement can be shown."
        )
    else:
        first = (
            f"No clear gain was found: the {gap} gap goes {moved} on test data, which is within "
            "noise or worse. That does not show that no fairer model exists."
        )
    return [
        first,
        f"The alternative is member {measures['member']}. Its accuracy is "
        f"{percent(alternative['accuracy'])} against {percent(reference['accuracy'])}, and it "
        f"decides {percent(measures['decided_otherwise'])} of the cases otherwise.",
        f"Only changing your model's threshold takes the gap from {points(reference[key])} to "
        f"{points(threshold[key])} points, and the share that is selected from "
        f"{percent(reference['selection_rate'])} to {percent(threshold['selection_rate'])}.",
        f"The greatest gap found among equally good models is {points(greatest[key])} points.",
        f"Equally good means {measures['within']} on validation data, where the models were "
        f"chosen. Selected means predicted as {measures['positive']}.",
    ]


def _warnings(measures: Measures) -> list[str]:
    warnings, changes = [], measures["changes"]
    for gap in GAPS:
        if (own := changes[f"{gap}_gap"]) and own["change"] >= 0.01 and gap != measures["gap"]:
            noise = "" if own["interval"][0] > 0 else ", though that is within noise"
            warnings.append(f"The {gap} gap widened by {points(own['change'])} points{noise}.")
    if (rate := changes["selection_rate"])["change"] <= -0.01 and rate["interval"][1] < 0:
        warnings.append(
            f"The alternative selects {points(-rate['change'])} points fewer overall. Selecting "
            "fewer closes a gap too, so look at each group's rate."
        )
    if not measures["holds_on_test"]:
        warnings.append(
            "On test data the alternative is outside the bounds that it meets on validation data."
        )
    unjudged = measures["unjudged"]
    errors = sorted(
        {name for own in unjudged.values() for name in own} - {*unjudged["selection_rate"]}
    )
    for names, gaps in (
        (unjudged["selection_rate"], "every gap"),
        (errors, "some error rates' gaps"),
    ):
        if names:
            warnings.append(
                f"Too small to judge, or not known, and left out of {gaps}: {listing(names, 8)}. A "
                f"rate needs {FEWEST} samples in both the validation and the test data."
            )
    return warnings


def _gaps(measures: Measures) -> Section:
    models, changes = [measures[name] for name in _MODELS], measures["changes"]
    rows = []
    for key, name in _ROWS.items():
        if key in models[0]:
            own = [points(model[key]) for model in models]
            rows.append((name, *own[:2], _change(changes.get(key)), *own[2:]))
    ratios = ["–" if (r := m["selection_ratio"]) is None else f"{r:.2f}" for m in models]
    rows.append(("lowest ÷ highest rate", *ratios[:2], "", *ratios[2:]))
    header = ["", "yours", "alternative", "change (95%)", "threshold", "greatest"]
    parts = [
        Table(f"On {measures['test_samples']:,} test samples.", header, rows, in_terminal=True),
        rates_table(*models[:2], caption="Each group: your model → the alternative."),
    ]
    return Section("Alternatives", _findings(measures), _warnings(measures), list(parts))


def _frontier(measures: Measures, ax: Any) -> None:
    key = f"{measures['gap']}_gap"
    score = "weighted_accuracy" if "weighted_accuracy" in measures["reference"] else "accuracy"

    def place(*models: Measures) -> Any:
        return 100 * np.array([[m[key] for m in models], [m[score] for m in models]], float)

    frontier = measures["frontier"]
    ax.plot(*place(*frontier), "o-", color="grey", mfc="white", ms=4, lw=0.8)
    ax.plot(*place(*(m for m in frontier if m["member"] is not None)), "o", color="grey", ms=4)
    names = ("your model", "alternative", "best threshold", "greatest gap")
    for model, name, marker in zip(_MODELS, names, "oDs^", strict=True):
        ax.plot(*place(measures[model]), marker, ms=8, label=name)
    ax.set(xlabel=f"{measures['gap']} gap, in points", xlim=(0, None))
    ax.set_ylabel(f"{measure_name(score)}, in %")
    ax.legend()


def _reliance(measures: Measures) -> Section:
    columns = measures["reliance"]
    sentences = {
        "needed": "Every equally good model that was found relies on {}.",
        "dispensable": "Equally good models can do without any one of {}.",
        "unclear": "The test data is too small to tell for {}.",
    }
    findings = [
        sentence.format(listing(names, 12))
        for verdict, sentence in sentences.items()
        if (names := [own["column"] for own in columns if own["verdict"] == verdict])
    ]
    findings.append(
        "Reliance is the loss with a column shuffled, over the loss without: 1 means none. The "
        f"true ranges may be wider. Equally good means {measures['within']} on validation data."
    )
    rows = [
        (
            own["column"],
            f"{own['least']:.3f} ± {2 * own['least_error']:.3f}",
            *(f"{own[end]:.3f}" for end in ("reference", "greatest")),
            own["verdict"],
            f"{own['least_member']}, {own['greatest_member']}",
        )
        for own in columns
    ]
    header = ["column", "least (95%)", "yours", "greatest", "", "members"]
    return Section(
        "Reliance", findings, parts=[Table("On test data.", header, rows, len(rows) <= 40)]
    )


def _ranges(columns: list[Measures], ax: Any) -> None:
    places = range(len(columns))
    least, own, greatest = ([c[end] for c in columns] for end in ("least", "reference", "greatest"))
    ax.hlines(places, least, greatest, lw=5, alpha=0.4)
    ax.plot(own, places, "o", ms=5)
    ax.axvline(1, color="grey", lw=0.8)
    ax.set_yticks(places, [str(c["column"])[:28] for c in columns])
    ax.set(xlabel="loss with the column shuffled ÷ loss", ylim=(len(columns) - 0.5, -0.5))
