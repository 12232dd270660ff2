"""The report of `rayx alternatives`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rayx.analysis.fairness import FEWEST, GAPS
from rayx.commands.alternatives.aims import AIMS
from rayx.commands.alternatives.scores import SCORES
from rayx.core.errors import listing
from rayx.report.groups import Measures, percent, points, rates_chart, rates_table
from rayx.report.section import Chart, Section, Table, measure_name
from rayx.runs.upgrade import RUN_AGAIN

Format = Callable[..., str]
"""Writes a value, and with '+' as a second argument, its sign."""


def _decimals(value: float | None, sign: str = "") -> str:
    return "–" if value is None else f"{value:{sign}.3f}"


_ROWS: dict[str, tuple[str, Format]] = {
    "accuracy": ("accuracy, %", points),
    "weighted_accuracy": ("weighted accuracy, %", points),
    "selection_rate": ("selected, %", points),
    **{f"{gap}_gap": (f"{gap} gap, points", points) for gap in GAPS},
    "selection_ratio": ("selection ratio", AIMS["ratio"].text),
    **{key: (name, _decimals) for key, name in SCORES.items()},
}
_MODELS = ("reference", "alternative", "threshold", "greatest")
_WORSE_CALIBRATED = 0.02
"""A rise in the calibration error that is worth a caution, if it is also a rise by half."""
_SHOWN_POINTS = 10


def overview(measures: Measures) -> Section:
    section = _reliance(measures) if "reliance" in measures else _gaps(measures)
    section.warnings[:0] = [RUN_AGAIN] * measures.get("outdated", False) + cautions_of(measures)
    return section


def alternatives_section(measures: Measures) -> Section:
    section = overview(measures)
    if "reliance" not in measures:
        models = {"your model": measures["reference"], "alternative": measures["alternative"]}
        section.parts.append(rates_chart(models))
    section.parts.append(main_chart(measures))
    return section


def main_chart(measures: Measures) -> Chart:
    if "reliance" in measures:
        caption = "Each column's least and greatest reliance on test data. The dot is your model."
        return Chart(caption, partial(_ranges, measures["reliance"][:25]))
    caption = (
        "The frontier: the models with the best accuracy for their gap on validation data, as they "
        "do on test data. Hollow ones are outside the bounds."
    )
    return Chart(caption, partial(_frontier, measures))


def cautions_of(measures: Measures) -> list[str]:
    """Whatever changes how the finding should be read."""
    cautions = []
    if not measures["complete"]:
        cautions.append("The search has not finished. `rayx resume` continues it.")
    if "reliance" in measures:
        return cautions
    if not measures["holds_on_test"]:
        cautions.append(
            "On test data the alternative is outside the bounds that it meets on validation data."
        )
    before, after = (measures[model].get("calibration_error", 0) for model in _MODELS[:2])
    if after > max(before + _WORSE_CALIBRATED, 1.5 * before):
        cautions.append(
            f"The alternative's calibration error is {after:.3f}, against your {before:.3f}. Use "
            "its decisions, and do not read its scores as probabilities."
        )
    unjudged = measures["unjudged"]
    if names := sorted({name for rate in AIMS[measures["gap"]].rates for name in unjudged[rate]}):
        cautions.append(_left_out(names, f"the {AIMS[measures['gap']].label}"))
    return cautions


def _left_out(groups: list[str], gaps: str) -> str:
    return (
        f"Too small to judge, or not known, and left out of {gaps}: {listing(groups, 8)}. A rate "
        f"needs {FEWEST} samples in both the validation and the test data."
    )


def has_bolder(measures: Measures) -> bool:
    """Whether another member has a smaller gap on validation data than the alternative."""
    chosen = measures["alternative"]
    return bool(measures.get("boldest", chosen)["val_gap"] < chosen["val_gap"])


def _change(change: Measures | None, text: Format) -> str:
    if change is None:
        return "–"
    ends = " to ".join(text(end, "+") for end in change["interval"] or ())
    return text(change["change"], "+") + (f" ({ends})" if ends else "")


def _findings(measures: Measures) -> list[str]:
    aim = AIMS[measures["gap"]]
    reference, alternative, threshold, greatest = (measures[name] for name in _MODELS)

    def of(model: Measures) -> str:
        return aim.text(model[aim.key]) + aim.unit

    start = f"from {aim.text(reference[aim.key])} to"
    if measures["improved"]:
        first = (
            f"An equally good model {aim.verb} the {aim.label} {start} {of(alternative)} on "
            "test data."
        )
    elif not measures["gap_is_real"]:
        first = (
            f"Your model's {aim.label}, {of(reference)} on test data, is within noise, so no "
            "improvement can be shown."
        )
    else:
        first = (
            f"No clear gain was found: the {aim.label} goes {start} {of(alternative)} on test "
            "data, which is within noise or worse. That does not show that no fairer model exists."
        )
    bolder = [
        f"Member {model['member']} is bolder, at {of(model)} and an accuracy of "
        f"{percent(model['accuracy'])}, but may well break the bounds on new data. "
        f"--member {model['member']} takes it."
        for model in ([measures["boldest"]] if has_bolder(measures) else [])
    ]
    return [
        first,
        f"The alternative is member {measures['member']}. Its accuracy is "
        f"{percent(alternative['accuracy'])} against {percent(reference['accuracy'])}, and it "
        f"decides {percent(measures['decided_otherwise'])} of the cases otherwise.",
        *bolder,
        f"Only moving your model's threshold, as far as the bounds allow, takes the {aim.label} "
        f"{start} {of(threshold)}, and the share that is selected from "
        f"{percent(reference['selection_rate'])} to {percent(threshold['selection_rate'])}.",
        f"The least fair of the equally good models that were found is at {of(greatest)}.",
        f"Equally good means {measures['within']} on validation data, where the models were "
        f"chosen. Selected means predicted as {measures['positive']}.",
    ]


def _warnings(measures: Measures) -> list[str]:
    warnings, changes = [], measures["changes"]
    for gap in GAPS:
        if (own := changes[f"{gap}_gap"]) and own["change"] >= 0.01 and gap != measures["gap"]:
            noise = "" if own["interval"][0] > 0 else ", though that is within noise"
            warnings.append(f"The {gap} gap widened by {points(own['change'])} points{noise}.")
    low, high = (rate := changes["selection_rate"])["interval"]
    if abs(rate["change"]) >= 0.01 and low * high > 0:
        warnings.append(
            f"The alternative selects {points(abs(rate['change']))} points "
            f"{'more' if low > 0 else 'fewer'} overall. That alone can close a gap, so look at "
            "each group's rate. --hold-rate prevents it."
        )
    unjudged = measures["unjudged"]
    aimed = {name for rate in AIMS[measures["gap"]].rates for name in unjudged[rate]}
    if names := sorted({name for own in unjudged.values() for name in own} - aimed):
        warnings.append(_left_out(names, "some error rates' gaps"))
    return warnings


def _gaps(measures: Measures) -> Section:
    models, changes = [measures[name] for name in _MODELS], measures["changes"]
    rows = []
    for key, (name, text) in _ROWS.items():
        if key in models[0]:
            own = [text(model.get(key)) for model in models]
            rows.append((name, *own[:2], _change(changes.get(key), text), *own[2:]))
    header = ["", "yours", "alternative", "change (95%)", "threshold", "greatest"]
    parts = [
        Table(f"On {measures['test_samples']:,} test samples.", header, rows, in_terminal=True),
        rates_table(*models[:2], caption="Each group: your model → the alternative."),
    ]
    return Section("Alternatives", _findings(measures), _warnings(measures), list(parts))


def _frontier(measures: Measures, ax: Any) -> None:
    aim = AIMS[measures["gap"]]
    score = "weighted_accuracy" if "weighted_accuracy" in measures["reference"] else "accuracy"

    def place(*models: Measures) -> Any:
        pairs = np.array([[m[aim.key] for m in models], [m[score] for m in models]], float)
        return pairs * [[aim.scale], [100]]

    frontier = measures["frontier"]
    ax.plot(*place(*frontier), "o-", color="grey", mfc="white", ms=4, lw=0.8)
    ax.plot(*place(*(m for m in frontier if m["member"] is not None)), "o", color="grey", ms=4)
    names = ("your model", "alternative", "best threshold", "greatest gap")
    for model, name, marker in zip(_MODELS, names, "oDs^", strict=True):
        ax.plot(*place(measures[model]), marker, ms=8, label=name)
    ax.set(xlabel=aim.axis, xlim=aim.limits)
    # A model that decides alike for everyone has no gap, and would flatten all the others.
    named, others = place(*(measures[model] for model in _MODELS))[1], place(*frontier)[1]
    shown = [*named, *others[others > named.min() - _SHOWN_POINTS]]
    ax.set_ylim(min(shown) - 0.3, max(shown) + 0.3)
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
