"""The sections on which predictions to distrust."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from rayx.analysis.guarantees import conformal_limits, coverage_of_scores
from rayx.analysis.uncertainty import FROM_FEATURES, MARGIN, risk_by_coverage
from rayx.core.summary import amount
from rayx.report.section import Card, Chart, Gallery, Section, Table, cell
from rayx.report.terms import SCORES
from rayx.runs.record import Record
from rayx.trials.scores import COLUMNS, HCM
from rayx.trials.uncertainty import Uncertainty

_TITLE = "Which predictions to distrust"
_MOST_SAMPLES, _MOST_TRIALS = 16, 10
_COVERAGE = 0.9
_ORDER = (
    MARGIN,
    HCM,
    "max-softmax",
    "entropy",
    "energy",
    "disagreement",
    "sigma",
    *FROM_FEATURES,
    COLUMNS,
)
_COLUMNS = {
    "val_spearman": "size of the error: val Spearman",
    "spearman": "test Spearman",
    "val_auroc": "errors: val AUROC",
    "test_auroc": "test AUROC",
    "test_aurc": "AURC",
    "ood_auroc": "OOD: AUROC",
    "ood_fpr95": "FPR at 95% TPR",
}


def _shown(name: str) -> str:
    return {HCM: "HCM's u", "sigma": "σ"}.get(name, name)


def _quantity(name: str) -> str:
    """What a score's values are. All rise with uncertainty."""
    return {"max-softmax": "1 − confidence", MARGIN: "exp(−margin)"}.get(name, _shown(name))


def _rounded(value: float | None) -> str:
    if value is None or np.isnan(value):
        return "–"
    if 0 < abs(value) < 0.01:
        return np.format_float_positional(value, 2, fractional=False)
    return f"{value:.3f}" if abs(value) < 10 else amount(value)


def uncertainty_section(found: Uncertainty | None, measures: Any, record: Record | None) -> Section:
    if found is None:
        return Section(
            _TITLE,
            needs="This needs predictions: call rayx.log_predictions(logits, labels, split=…) in a "
            "trial, with hcm=… if the model has an HCM head.",
        )
    scores, best = measures["scores"], measures["recommended"]
    section = Section(_TITLE, findings(measures))
    if found.task.wording.error:
        section.findings.append(found.task.wording.error)
    if found.choosing == found.judging:
        section.warnings.append("Only one split was logged, so scores are chosen and judged on it.")
    if found.wrong(found.judging).any():
        section.parts.append(
            Chart(
                "The error rate if only the most certain predictions are used.",
                partial(_risk, found),
            )
        )
    shown = HCM if HCM in scores else best or found.task.plain_score
    section.parts.append(
        Chart(f"How {_quantity(shown)} is distributed.", partial(_spread, found, shown))
    )
    section.parts.append(_score_table(found, measures))
    if not found.task.has_sigma:
        section.parts.append(_coverage_table(found))
    if measures["trials"]:
        section.parts.append(_trial_table(measures["trials"]))
    if (
        record
        and record.shows_samples
        and record.has_samples("test")
        and found.judging == "test"
        and record.about.data.splits
    ):
        section.parts.append(_least_certain(found, best or shown, record))
    return section


def _score_table(found: Uncertainty, measures: Mapping[str, Any]) -> Table:
    scores = measures["scores"]
    keys = [key for key in _COLUMNS if any(key in row for row in scores.values())]
    notes = {
        "How well each score finds errors.": True,
        "Disagreement needs two models.": "disagreement" not in scores,
        "Energy needs logits.": found.task.has_classes and "energy" not in scores,
        f"The HCM head was {measures['hcm']}.": measures["hcm"],
        "Give --ood to test on samples of another kind.": "ood" not in found.splits,
    }
    return Table(
        " ".join(note for note, applies in notes.items() if applies),
        ["score", *(_COLUMNS[key] for key in keys)],
        [(_shown(name), *(_rounded(row.get(key)) for key in keys)) for name, row in scores.items()],
        in_terminal=True,
    )


def _coverage_table(found: Uncertainty) -> Table:
    split, task = found.judging, found.task
    scores = task.nonconformity(found.splits[split].mean, found.labels[split])
    limits = conformal_limits(scores, _COVERAGE, by_column=False, clusters=found.clusters[split])
    each = coverage_of_scores(scores, limits, found.clusters[split])
    named = zip(task.names or task.numbered(len(each)), each, strict=False)
    rows = sorted((own.share, name, own.samples) for name, own in named if own.share is not None)
    return Table(
        f"Sets that hold the truth for {_COVERAGE:.0%} of all {split} samples, as with `rayx "
        f"predict --coverage {_COVERAGE}`, cover the classes so, the least covered first. "
        "`--by class` keeps the promise for each.",
        ["class", "samples", "covered"],
        [(name, f"{samples:,}", f"{share:.1%}") for share, name, samples in rows],
    )


def _trial_table(trials: list[dict[str, Any]]) -> Table:
    names = {key: name for key, name in _COLUMNS.items() if key in trials[0]}
    names |= (
        {"rmse": "test RMSE"} if "rmse" in trials[0] else {"test_accuracy": "test samples right"}
    )
    return Table(
        "The trials whose own u best finds their own errors, on validation data.",
        ["trial", *names.values()],
        [(row["trial"], *(_rounded(row[key]) for key in names)) for row in trials[:_MOST_TRIALS]],
    )


def findings(measures: Mapping[str, Any]) -> list[str]:
    scores, best = measures["scores"], measures["recommended"]
    key, measure = (
        ("spearman", "rank correlation with the error")
        if MARGIN not in scores
        else ("test_auroc", "AUROC")
    )
    if best is None:
        lines = ["No score can be chosen, since none varies."]
    else:
        others = [name for name in (MARGIN, HCM) if name != best and name in scores]
        beside = "".join(f"; {_shown(name)} has {_rounded(scores[name][key])}" for name in others)
        why = "no score is clearly better" if best == MARGIN else "it is the best score"
        lines = [
            f"To find errors, use {_shown(best)}: {why} on validation data. Its {measure} on test "
            f"data is {_rounded(scores[best][key])}{beside}."
        ]
    if unfamiliar := measures.get("recommended_for_unfamiliar"):
        area = scores.get(unfamiliar, {}).get("ood_auroc")
        lines.append(
            f"To find unfamiliar inputs, use {_shown(unfamiliar)}"
            + (f", which is high when {SCORES[COLUMNS]}." if unfamiliar == COLUMNS else ".")
            + (
                f" Against the --ood samples its AUROC is {area:.3f}."
                if area
                else " That is the default; no unfamiliar inputs were given to try it on."
            )
        )
    if "within_1_sigma" in measures:
        lines.append(
            f"{measures['within_1_sigma']:.0%} of the test targets lie within σ of their "
            f"prediction and {measures['within_2_sigma']:.0%} within 2σ; that should be 68% "
            "and 95%."
        )
    for name, flags in measures["flags"].items():
        if np.isfinite(flags["errors_caught"]):
            lines.append(
                f"Flagging {_quantity(name)} above {amount(flags['threshold'])} "
                f"({flags['rule']}) marks "
                f"{flags['flagged']:.1%} of test samples and {flags['errors_caught']:.1%} "
                "of the errors."
            )
    if HCM not in scores:
        lines.append(
            "The logs have no HCM outputs, so there is no u; `rayx uncertainty` adds them to a run."
        )
    return lines


def _risk(found: Uncertainty, ax: Any) -> None:
    wrong = found.wrong(found.judging)
    kept = np.unique(np.linspace(len(wrong) / 20, len(wrong) - 1, 300).astype(int))
    for name in found.names:
        risk = risk_by_coverage(found.splits[found.judging].scores[name], wrong)
        ax.plot(
            (kept + 1) / len(wrong),
            risk[kept],
            linewidth=1.2,
            color=f"C{(*_ORDER, name).index(name)}",
            linestyle="--" if name in (*FROM_FEATURES, COLUMNS) else "-",
            label=_shown(name),
        )
    ax.set(xlabel="predictions used", ylabel="errors among them", ylim=(0, None))
    ax.xaxis.set_major_formatter("{x:.0%}")
    ax.yaxis.set_major_formatter("{x:.1%}")
    ax.legend(ncols=1 + (len(found.names) > 5), fontsize=7)


def _spread(found: Uncertainty, name: str, ax: Any) -> None:
    values, wrong = found.splits[found.judging].scores[name], found.wrong(found.judging)
    groups = {"right": values[~wrong], "wrong": values[wrong]}
    if "ood" in found.splits and name in found.splits["ood"].scores:
        groups["out of distribution"] = found.splits["ood"].scores[name]
    every = np.concatenate(list(groups.values()))
    edges = np.histogram_bin_edges(every, 30, (every.min(), np.quantile(every, 0.995)))
    for label, part in groups.items():
        if len(part):
            shares = np.histogram(part.clip(max=edges[-1]), edges)[0] / len(part)
            ax.stairs(shares, edges, fill=True, alpha=0.5, label=f"{label} ({len(part):,})")
    ax.set(xlabel=_quantity(name), ylabel="share of the group")
    ax.yaxis.set_major_formatter("{x:.0%}")
    ax.legend()


def _least_certain(found: Uncertainty, name: str, record: Record) -> Gallery:
    test = found.splits["test"]
    true, predicted = map(found.task.text, (found.labels["test"], test.predicted))
    pictures, ids = record.thumbnails(), record.samples("test")["id"]
    cards = [
        Card(
            None if pictures is None else pictures[at],
            ids[at],
            [
                f"True: {cell(true[at])}",
                f"Predicted: {cell(predicted[at])}",
                f"{_quantity(name)}: {amount(test.scores[name][at])}",
            ],
        )
        for at in np.argsort(-test.scores[name], kind="stable")[:_MOST_SAMPLES]
    ]
    return Gallery(f"The least certain test samples, by {_shown(name)}.", cards)
