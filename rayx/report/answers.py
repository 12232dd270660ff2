"""One short answer to each question, from the summary of the command that asked it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rayx.analysis.fairness import GAPS
from rayx.analysis.proportions import wilson_interval
from rayx.analysis.tasks import task_named
from rayx.commands.alternatives.sections import overview
from rayx.core.errors import listing
from rayx.core.summary import amount
from rayx.report.defense import conclusion_of, more_trials
from rayx.report.groups import percent, points
from rayx.report.provenance import (
    YOUR_CODE,
    bounds_in_words,
    command,
    flags_of,
    inputs_of,
    own_model,
    repeat_command,
)
from rayx.report.section import Answer, cell, sentence_list
from rayx.report.terms import SCORES
from rayx.runs import Record
from rayx.runs.upgrade import RUN_AGAIN
from rayx.settings import BoundSettings, TrainSettings

Measures = Mapping[str, Any]
_GAPS = {
    "parity": "in how often they are predicted as {}",
    "opportunity": "in how often those who are {0} are predicted as {0}",
    "odds": "in their rates of error",
}


def _between(count: float, total: float) -> str:
    low, high = wilson_interval(count, total)
    return f"{low:.1%} to {high:.1%}"


def _equally_good(record: Record) -> str:
    return f"Equally good means {bounds_in_words(record)}."


def _export(record: Record, where: str, stem: str, *flags: Any) -> str:
    suffix = (record.about.model.schema_ or {}).get("estimator", {}).get("suffix", ".pt2")
    if suffix == ".pt2" and record.task.takes_logits and record.task.threshold is not None:
        flags = (*flags, "--flags")  # A plain program returns logits, and applies no threshold.
    return command("export", where, *own_model(record), *flags, "--out", f"{stem}{suffix}")


def of_rashomon(found: Measures, record: Record) -> Answer:
    question = "Do equally good models disagree with yours?"
    flags = [*flags_of(record, TrainSettings, but=["post_hoc"]), *flags_of(record, BoundSettings)]
    aim = command("contest", *inputs_of(record), *flags, "--out", "runs/contest")
    test, share = record.outcomes("test"), found["ambiguity"]
    samples, size = test.rows, found.get("effective_samples", test.independent_size)
    changed = found.get("ambiguous", round(share * samples))
    if not changed:
        finding = (
            f"None was found to, among the {found['members']:,} equally good models that the "
            "search found."
        )
        return Answer(
            question,
            finding,
            "That does not show that there is none.",
            "Aim a search at each case:",
            aim,
        )
    by_weight = " by weight" * (test.weights is not None)
    return Answer(
        question,
        f"Yes. For {changed:,} of {samples:,} test samples ({share:.1%}{by_weight}), at least "
        f"one of {found['members']:,} equally good models gives another "
        f"{record.task.wording.decision}.",
        f"On other samples like these, expect {_between(share * size, size)}. A longer search "
        f"would find more. {found['holds_on_test']:.0%} of the models are equally good on test "
        f"data too. {_equally_good(record)}",
        "A search that aims at each case usually finds far more:",
        aim,
    )


def of_contest(found: Measures, record: Record, where: str) -> Answer:
    question = "Can an equally good model decide these cases otherwise?"
    contested, cases = found["contested"], found["cases"]
    if not contested:
        certainty = (
            "The model is linear, and the closest one on train data that decides otherwise is "
            "outside the bound. One that is further away may still pass on validation data."
            if found["exact"]
            else "That does not show that there is none."
        )
        which = f"any of the {cases:,} cases" if cases > 1 else "this case"
        finding = f"No such model was found for {which}."
        return Answer(
            question, finding, certainty, "cases.csv says how much worse a model would have to be."
        )
    case = next((row for row in found["cheapest"] if row["contested"]), None)
    example = case and (
        f" For example, your model says {cell(case['prediction'])} for {case['sample']}, and an "
        f"equally good one says {cell(case['rival'])}."
    )
    size = found.get("effective_cases", cases)
    between = _between(contested / cases * size, size)
    spread = f"On other cases like these, expect {between}. " * (cases >= 20)
    share = f", for {contested:,} of {cases:,} cases ({found['ambiguity']:.1%})"
    return Answer(
        question,
        f"Yes{share if cases > 1 else ''}.{example or ''}",
        f"{spread}The model differs from case to case. For {found['holds_on_test']:.0%} of them, "
        f"it is equally good on test data too. {_equally_good(record)}",
        "Review the cases that are cheapest to flip first."
        + " To keep the example's model:" * bool(case),
        _export(record, where, "witness", "--member", case["member"]) if case else "",
    )


def of_alternatives(found: Measures, record: Record, where: str) -> Answer:
    if "reliance" in found:
        *findings, _ = overview(found).findings
        certainty = "A longer search might find a model that needs a column less."
        return Answer(
            "Which columns does every good model need?",
            " ".join(findings),
            certainty,
            "reliance.csv has every column.",
        )
    question, key = "Is an equally good model fairer?", f"{found['gap']}_gap"
    own, other, change = found["reference"], found["alternative"], found["changes"][key]
    left_out = set.intersection(*(set(found["unjudged"][rate]) for rate in GAPS[found["gap"]]))
    judged = [str(row["group"]) for row in own["groups"] if row["group"] not in left_out]
    groups = sentence_list(judged) if len(judged) < 5 else ""
    gap = (
        f"The groups {groups}{' ' * bool(groups)}differ "
        f"{_GAPS[found['gap']].format(found['positive'])} by {points(own[key])} "
        "points under your model"
    )
    low, high = (points(end, "+") for end in change["interval"]) if change else ("–", "–")
    certainty = (
        f"The gap changes by {low} to {high} points (95% interval), on {found['test_samples']:,} "
        f"test samples that played no part in the choice. {_equally_good(record)}"
    )
    if found.get("outdated"):
        return Answer(
            question,
            f"That cannot be told from this run. {gap}.",
            RUN_AGAIN,
            "To run it again:",
            repeat_command(record) or "",
        )
    if not found["holds_on_test"]:
        certainty += " The alternative meets that on validation data, but not on test data."
    if not found["improved"]:
        finding = (
            f"None was shown to be. {gap}, and by {points(other[key])} under the best alternative."
        )
        return Answer(
            question,
            finding,
            f"{certainty} A fairer model may still exist.",
            "More test data, or wider bounds (--within), may show one.",
        )
    yes = "Yes" if found["holds_on_test"] else "Yes, but on test data it is not quite as good"
    return Answer(
        question,
        f"{yes}. {gap}, and by {points(other[key])} under an alternative. Its accuracy is "
        f"{percent(other['accuracy'])}, against your {percent(own['accuracy'])}.",
        certainty,
        "Check each group's rates before you adopt it. To keep it:",
        _export(record, where, "alternative"),
    )


def of_nes(found: Measures, record: Record, where: str) -> Answer:
    task, samples = task_named(found.get("task", "classification")), len(record.samples("test"))
    certainty = f"That is on {samples:,} test samples, from one search."
    if record.task.has_classes:
        right = round(found["test_accuracy"] * samples)
        certainty += f" On others like them, expect {_between(right, samples)} correct."
    if (gain := found.get("gain_interval")) and gain[0] <= 0 and len(found["members"]) > 1:
        certainty += " It is not clearly better than its best network alone, which may be enough."
    return Answer(
        "Which ensemble should I train?",
        f"The best that {found['trainings']:,} trainings found has {len(found['members'])} "
        f"networks: {task.verdict(found, 'test_')} together, and "
        f"{task.verdict(found['mean_member'])} for the average one alone.",
        certainty,
        "It is trained already. To keep it:",
        _export(record, where, "ensemble"),
    )


def of_best_trial(found: Measures) -> Answer:
    best = found["best"]
    config = listing((f"{name} = {cell(value)}" for name, value in best["config"].items()), 8)
    return Answer(
        "Which trial was best?",
        f"Trial {best['trial']}, with {found['metric']} {amount(best['value'])}"
        + (f": {config}." if config else "."),
        f"The best of {found['trials']:,} trials is partly lucky, so a rerun will probably do a "
        "little worse.",
    )


def of_ensemble(found: Measures, where: str | None, needs_model: bool = True) -> Answer:
    """`where` is the folder of trials that may have weights."""
    question, test, count = (
        "Do the models do better together?",
        found["test"],
        len(found["selection"]),
    )
    own, best = test["ensemble"]["nll"], test["best_member"]["nll"]
    if found["selected"] and count == 1:
        finding = f"No. No ensemble beats trial {found['best_member']} on validation data."
        return Answer(
            question,
            finding,
            f"{found['members']:,} finished trials were tried.",
            "Use that trial alone.",
        )
    low, high = found["gain_interval"]
    word = "Yes" if low > 0 else "No" if high < 0 else "Not clearly"
    size = (
        f"{count} of the {found['members']:,} trials"
        if found["selected"]
        else f"The {found['members']:,} models"
    )
    keeps = bool(where and found["selected"] and high > 0)
    return Answer(
        question,
        f"{word}. {size} together have a test loss of {own:.4f}, against {best:.4f} for the best "
        "alone.",
        f"They lower the loss by {low:.4f} to {high:.4f} (95% interval over the test samples).",
        "If the trials saved their weights, keep the ensemble with:" * keeps,
        command("export", where, *["--model", YOUR_CODE] * needs_model, "--out", "ensemble.pt2")
        * keeps,
    )


def of_uncertainty(found: Measures, record: Record | None, where: str | None) -> Answer:
    question, best = "Which predictions should I distrust?", found["recommended"]
    flags = found["flags"].get(best)
    if not flags or not np.isfinite(flags["errors_caught"]):
        return Answer(
            question,
            "That cannot be told.",
            "There are too few errors to learn from.",
            "Give more validation data.",
        )
    errors, runs = (
        flags["errors"],
        bool(where and (record is None or record.kind != "sweep" or record.weighted)),
    )
    model = own_model(record) if record else ["--model", YOUR_CODE]
    size = flags["effective_errors"]
    whose = "The ensemble's predictions" if found["members"] > 1 else "Those"
    return Answer(
        question,
        f"{whose} where {SCORES[best]}. They are {flags['flagged']:.1%} of the test samples, and "
        f"hold {flags['errors_caught']:.0%} of the errors. Of the rest, "
        f"{flags['error_of_the_rest']:.1%} are wrong.",
        f"With {errors:,} errors in the test data, the share that is caught is "
        f"{_between(flags['errors_caught'] * size, size)} (95% interval).",
        "To flag new samples, and get a guarantee for them:" * runs,
        command(
            "predict", where, *model, "--data", "NEW", "--coverage", 0.9, "--out", "predictions.csv"
        )
        * runs,
    )


def of_defense(found: Measures) -> Answer:
    finding, certainty = conclusion_of(found)
    advice = more_trials(found) or ["Report it together with the ranges that were searched."]
    return Answer(f"Does {found['a']} beat {found['b']}?", finding, certainty, advice[0])
