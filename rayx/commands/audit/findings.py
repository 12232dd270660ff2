"""The answers that only an audit gives: performance, group rates, drift, and its requirements."""

from functools import partial
from typing import Any

import numpy as np

from rayx.analysis.performance import calibration, forecasts
from rayx.analysis.proportions import wilson_interval
from rayx.commands.audit.run import AuditRun
from rayx.core.errors import listing, plural
from rayx.core.requirements import in_words
from rayx.report.groups import difference_sentence, percent, rates_chart, too_small
from rayx.report.run_report import Measures
from rayx.report.section import (
    Answer,
    Chart,
    Section,
    Table,
    measure_name,
    measure_text,
    sentence_list,
)

_PARTS = {
    "stability": "Stability",
    "groups": "Rates by group",
    "alternative": "A fairer alternative",
    "drift": "Drift",
}
_FIGURES = (
    "auc",
    "accuracy",
    "f1",
    "loss",
    "brier",
    "calibration_error",
    "mean_score",
    "rmse",
    "mae",
    "r2",
)
_MOST_POINTS = 2000


def of_requirements(measures: Measures) -> Answer | None:
    if not (verdicts := measures.get("requirements")):
        return None
    unmet = [own for own in verdicts if not own["met"]]
    finding = f"No. It fails {len(unmet)} of {len(verdicts)}." if unmet else "Yes."
    return Answer(
        "Does it meet the requirements?",
        finding,
        " ".join(map(in_words, [*unmet, *(own for own in verdicts if own["met"])])),
    )


def of_performance(run: AuditRun, measures: Measures) -> list[Answer]:
    task, own = run.task, measures["reference"]
    outputs, outcomes = run.record.reference("test"), run.record.outcomes("test")
    on = f"That is on {plural(measures['test_samples'], 'test sample')}."
    if not task.takes_logits:
        chart = Chart(
            "Predictions against the truth, on test data.",
            partial(_against, outputs, outcomes.labels),
        )
        return [
            Answer("How well does it predict?", f"It has {task.verdict(own)}.", on, chart=chart)
        ]
    finding, roc = f"{own['accuracy']:.1%} of its decisions are right.", None
    if own["auc"] is not None:
        finding = f"Its AUC is {own['auc']:.3f}, and {finding}"
        on += " The AUC's 95% interval is {:.3f} to {:.3f}.".format(*own["auc_interval"])
    if task.has_classes and task.has_cut_off:
        roc = Chart("The ROC curve. The dot is your threshold.", partial(_roc, run))
    curve, (said, happened) = calibration(outputs, outcomes), forecasts(outputs, outcomes.labels)
    counts = np.array(curve["share"]) * outcomes.independent_size
    rates = np.array(curve["predicted"])
    noise = float(np.dot(curve["share"], np.sqrt(2 / np.pi * rates * (1 - rates) / counts)))
    event = task.names[1] if task.has_classes and task.has_cut_off else "right"
    event = event if task.has_classes else "a yes"
    calibrated = Answer(
        "Do its probabilities mean what they say?",
        f"They are off by {100 * curve['error']:.1f} points on average. It expects "
        f"{outcomes.mean(said).mean():.1%} to be {event}, and "
        f"{outcomes.mean(happened).mean():.1%} are.",
        "With so many samples, even exact probabilities would seem off by about "
        f"{100 * noise:.1f} points.",
        chart=Chart(
            "Observed frequencies in ten bins of probability, with 95% intervals.",
            partial(_calibration, curve, counts),
        ),
    )
    return [
        Answer("How well does it tell the outcomes apart?", finding, on, chart=roc),
        calibrated,
    ]


def performance_section(run: AuditRun, measures: Measures) -> Section:
    own, rows = measures["reference"], []
    for key in (key for key in _FIGURES if own.get(key) is not None):
        interval = " to ".join(measure_text(key, end) for end in own.get(f"{key}_interval", ()))
        rows.append(
            (measure_name(key).replace("_", " "), measure_text(key, own[key]), interval or None)
        )
    return Section(
        "Performance",
        parts=[Table("On test data.", ["measure", "value", "95% interval"], rows, True)],
    )


def of_groups(measures: Measures) -> Answer | None:
    own, question = measures["reference"], "Does it treat the groups alike?"
    if "groups" not in own:
        return None
    groups, cautions = own["groups"], too_small(own["groups"])
    if "positive" not in own:
        return Answer(
            question,
            difference_sentence(groups, "accuracy", "accuracy"),
            "With more than two classes, none counts as selected.",
            cautions=cautions,
        )
    if own["selection_ratio"] is None:
        return Answer(
            question,
            "That cannot be told.",
            "It takes two groups that are large enough, with someone selected.",
            cautions=cautions,
        )
    judged = sorted(
        (each for each in groups if each["judged"]), key=lambda each: each["selection_rate"]
    )
    low, high = (
        f"{percent(each['selection_rate'])} of the group {each['group']}"
        for each in (judged[0], judged[-1])
    )
    return Answer(
        question,
        f"It predicts {own['positive']} for {low} and {high}: a selection ratio of "
        f"{own['selection_ratio']:.2f}.",
        "The ratio's 95% interval is {:.2f} to {:.2f}. ".format(*own["selection_ratio_interval"])
        + "A difference in rates does not say what causes it, or whether it is lawful.",
        chart=rates_chart({"model": own}),
        cautions=cautions,
    )


def of_drift(run: AuditRun, measures: Measures) -> Answer | None:
    if not (drift := measures["drift"]):
        return None
    moved = [f"{own['column']} ({own['distance']:.0%})" for own in drift["columns"]]
    finding = "Yes. No drift was found."
    if drift["drifted"]:
        what = listing(moved) if moved else "the model's outputs"
        finding = f"No. The distributions differ in {what}."
    certainty = (
        f"The two distributions of the model's outputs lie {drift['distance']:.1%} apart at their "
        "widest. Drift is a distance above 5% that chance does not explain."
    )
    chart = Chart("The model's outputs on both splits.", partial(_both_splits, run))
    return Answer("Is the test data like the validation data?", finding, certainty, chart=chart)


def of_what_is_left_out(measures: Measures) -> Answer | None:
    if not (reasons := measures["left_out"]):
        return None
    names = [name for name in _PARTS if name in reasons]
    finding = sentence_list(_PARTS[name].lower() for name in names).capitalize()
    return Answer(
        "What was left out?",
        f"{finding}.",
        " ".join(f"{_PARTS[name]}: {reasons[name]}" for name in names),
    )


def _roc(run: AuditRun, ax: Any) -> None:
    outcomes, scores = run.record.outcomes("test"), run.scores("test")
    order = np.argsort(-scores, kind="stable")
    ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    ends = ends[np.linspace(0, len(ends) - 1, min(len(ends), _MOST_POINTS)).astype(int)]
    weights = [outcomes.amounts * (outcomes.labels == label) for label in (0, 1)]
    weights = [own / (own.sum() or 1) for own in weights]
    ax.plot(*(np.append(0, own[order].cumsum()[ends]) for own in weights))
    decided = run.task.decide(run.record.reference("test")) == 1
    ax.plot(*(own[decided].sum() for own in weights), "o")
    ax.axline((0, 0), slope=1, color="0.6", linewidth=0.8)
    ax.set(xlabel="false positive rate", ylabel="true positive rate", xlim=(0, 1), ylim=(0, 1.02))


def _calibration(curve: Measures, counts: np.ndarray, ax: Any) -> None:
    observed = np.array(curve["observed"])
    ends = np.array(
        [
            wilson_interval(share * count, count)
            for share, count in zip(observed, counts, strict=True)
        ]
    ).T
    ax.errorbar(
        curve["predicted"], observed, abs(ends - observed), fmt="o-", markersize=4, capsize=2
    )
    ax.axline((0, 0), slope=1, color="0.6", linewidth=0.8)
    ax.set(xlabel="predicted probability", ylabel="observed frequency", xlim=(0, 1), ylim=(0, 1.02))


def _against(outputs: np.ndarray, targets: np.ndarray, ax: Any) -> None:
    predicted, true = outputs[:_MOST_POINTS, 0, 0], targets[:_MOST_POINTS, 0]
    ax.scatter(predicted, true, s=5, alpha=0.4, linewidths=0, rasterized=True)
    ax.axline((predicted[0], predicted[0]), slope=1, color="0.4", linewidth=0.8)
    ax.set(xlabel="prediction", ylabel="truth")


def _both_splits(run: AuditRun, ax: Any) -> None:
    shares = np.linspace(0, 1, 201)
    for split, name in (("val", "validation"), ("test", "test")):
        ax.plot(np.quantile(run.scores(split), shares), shares, label=name)
    ax.set(xlabel="output", ylabel="share of samples below")
    ax.legend()
