"""Short answers to the questions that any log of trials may support."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rayx.analysis.uncertainty import MARGIN
from rayx.core.errors import plural
from rayx.report.defense import conclusion_of, more_trials
from rayx.report.front import config_of, of_front, of_no_feasible_trial, values_of, within
from rayx.report.groups import between
from rayx.report.paired import paired_answer
from rayx.report.section import Answer
from rayx.report.terms import SCORES

Measures = Mapping[str, Any]
Suggest = Callable[..., str]
"""Writes out a command on the folder that has the models, from its name and its flags."""


def of_the_best(found: Measures, suggest: Suggest | None) -> Answer | None:
    """The best trial, or the front of several objectives."""
    if found.get("feasible") == 0:
        return of_no_feasible_trial(found)
    if found.get("front"):
        return of_front(found, suggest)
    if not (best := found["best"]):
        return None
    among = "those" if within(found) else plural(found["trials"], "trial")
    return Answer(
        "Which trial was best?",
        f"Trial {best['trial']}, with {values_of(best)}{config_of(best)}",
        f"{within(found)}The best of {among} is partly lucky, so a rerun will probably do a little "
        "worse.",
    )


def of_ensemble(found: Measures, suggest: Suggest | None) -> Answer:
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
            f"{plural(found['members'], 'finished trial was', 'finished trials were')} tried.",
            "Use that trial alone.",
        )
    low, high = found["gain_interval"]
    word = "Yes" if low > 0 else "No" if high < 0 else "Not clearly"
    size = (
        f"{count} of the {found['members']:,} trials"
        if found["selected"]
        else f"The {found['members']:,} models"
    )
    keeps = bool(suggest and found["selected"] and high > 0)
    return Answer(
        question,
        f"{word}. {size} together have a test loss of {own:.4f}, against {best:.4f} for the best "
        "alone.",
        f"They lower the loss by {low:.4f} to {high:.4f} (95% interval over the test samples).",
        "If the trials saved their weights, keep the ensemble with:" * keeps,
        suggest("export", "--out", "ensemble.pt2") if suggest and keeps else "",
    )


def of_uncertainty(found: Measures, suggest: Suggest | None) -> Answer:
    question, best = "Which predictions should I distrust?", found["recommended"]
    flags = found["flags"].get(best)
    if not flags or not np.isfinite(flags["errors_caught"]):
        return Answer(
            question,
            "That cannot be told.",
            "There are too few errors to learn from.",
            "Give more validation data.",
        )
    errors = flags["errors"]
    predicting = ("--data", "NEW", "--coverage", 0.9, "--out", "predictions.csv")
    size = flags["effective_errors"]
    whose = "The ensemble's predictions" if found["members"] > 1 else "Those"
    margin = None if best == MARGIN else found["flags"].get(MARGIN)
    beside = f" The margin alone catches {margin['errors_caught']:.0%}." if margin else ""
    return Answer(
        question,
        f"{whose} where {SCORES[best]}. They are {flags['flagged']:.1%} of the test samples, and "
        f"hold {flags['errors_caught']:.0%} of the errors.",
        f"Of the rest, {flags['error_of_the_rest']:.1%} are wrong.{beside} With "
        f"{plural(errors, 'error')} in the test data, the share that is caught is "
        f"{between(flags['errors_caught'] * size, size)} (95% interval).",
        "To flag new samples, and get a guarantee for them:" * bool(suggest),
        suggest("predict", *predicting) if suggest else "",
    )


def of_defense(found: Measures) -> Answer:
    if paired := paired_answer(found):
        return paired
    finding, certainty = conclusion_of(found)
    advice = more_trials(found) or ["Report it together with the ranges that were searched."]
    question = f"Does {found['a']} beat {found['b']}?"
    return Answer(question, finding, certainty, advice[0], cautions=found["warnings"])
