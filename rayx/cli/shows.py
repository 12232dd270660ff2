"""How the commands' summaries read in the terminal. A report's code is imported when needed."""

import shlex
from typing import Any

from rayx.commands import part
from rayx.core.errors import listing, plural
from rayx.core.summary import Summary, amount
from rayx.report.terminal import (
    say,
    say_answer,
    say_next,
    show_sections,
    table,
)

_MOST_CLASSES = 20
_QUANTITIES = {
    "max-softmax": "1 − confidence",
    "sigma": "σ",
    "margin": "exp(−margin)",
    "columns": "a cell's distance",
}


def of_a_run(name: str, summary: Summary) -> None:
    """For a command that writes a run, or with --check would."""
    from rayx.commands.reports import report_of
    from rayx.commands.run import open_run
    from rayx.report.run_report import reference_in_words

    if "out" in summary:
        report_of(open_run(summary.out)).show(summary)
        return
    if "reference" in summary:
        say(reference_in_words(summary))
    say(part(name, "report").forecast(summary))
    say_next("Run the same command without --check.")


def _report_command(summary: Summary) -> str:
    return shlex.join(["rayx", "analyze", summary.out, "--report", "report.html"])


def _verdict(summary: Summary, metrics: Any, prefix: str = "") -> str:
    from rayx.analysis.tasks import task_named

    return task_named(summary.get("task", "classification")).verdict(metrics, prefix)


def sites(summary: Summary) -> None:
    table((site.values() for site in summary.sites), ["site", "kind", "channels"])


def resume(summary: Summary) -> None:
    of_a_run("resume", summary)


def demo(summary: Summary) -> None:
    from rayx.report.section import Answer

    say(summary.about)
    for answer in summary.answers:
        say()
        say_answer(Answer(**answer))
    say()
    say_next("Open the report in a browser. It has every case, and the commands that made it.")
    say(f"Report: {summary.report}", "bold")


def analyze(summary: Summary) -> None:
    answers = summary.page.answers
    for answer in answers:
        say_answer(answer)
        say()
    for sentence in summary.terms:
        say(sentence)
    if answers:
        say("Details", "underline")
    show_sections(summary.page.details, brief=True)
    for key in ("export_trials", "export_samples", "report"):
        if key in summary:
            say(f"{key.removeprefix('export_').capitalize()}: {summary[key]}")
    if first := next((answer for answer in answers if answer.command), None):
        say_next(first.advice, first.command)
    elif "report" not in summary:
        say_next("Add --report FILE.html to this command, for the charts.")


def defend(summary: Summary) -> None:
    from rayx.report.defense import defense_section
    from rayx.report.paired import paired_answer

    if answer := paired_answer(summary):
        say_answer(answer)
    show_sections([defense_section(summary)], said=answer.cautions if answer else ())
    if "export_samples" in summary:
        say(f"Samples: {summary.export_samples}")
    say_next(
        f"{answer.advice + ' ' if answer else ''}For the charts, give the same flags to `rayx "
        "analyze`, with --compare A B and --report FILE.html."
    )


def uncertainty(summary: Summary) -> None:
    others = (
        f", also on {plural(summary.ood_samples, 'sample')} of another kind"
        if summary.ood_samples
        else ""
    )
    say(
        f"Fitted {plural(summary.heads, 'head')}, and scored "
        f"{plural(summary.members, 'model')}{others}.",
        "bold",
    )
    say_next("See which score does best:", _report_command(summary))


def predict(summary: Summary) -> None:
    right = f": {_verdict(summary, summary)}" if "nll" in summary else ""
    say(
        f"{plural(summary.members, 'model')} predicted {plural(summary.samples, 'sample')}{right}.",
        "bold",
    )
    differ = f" The models disagree on {summary.contested:,}." if summary.members > 1 else ""
    if summary.score:
        say(
            f"{plural(summary.flagged, 'is', 'are')} flagged as likely to be wrong, "
            f"for {_QUANTITIES.get(summary.score, summary.score)} above "
            f"{amount(summary.threshold)}{_unfamiliar(summary)}.{differ}"
        )
    if len(areas := summary.val_auroc) > 1:
        say(
            f"At finding errors in the validation data, {summary.score} has an AUROC of "
            f"{areas[summary.score]:.3f}, and the model's own margin {areas['margin']:.3f}."
        )
    if "unstable" in summary:
        say(
            f"{plural(summary.unstable, 'is', 'are')} unstable, with a chance of 5% or more to "
            "change by retraining."
        )
    if coverage := summary.get("coverage"):
        size = amount(coverage["mean_size"])
        kind, size = (
            ("intervals", f"are {size} wide")
            if coverage["scale"]
            else ("sets", f"have {size} entries")
        )
        within = f", within each {coverage['by']}" if coverage["by"] else ""
        within += ", which these are not" * bool(summary.drift and summary.drift["drifted"])
        seen = f" Here {coverage['observed']:.1%} do." if coverage["observed"] is not None else ""
        say(
            f"The {kind} hold the truth for {100 * coverage['promised']:g}% of samples like the "
            f"{summary.calibration['samples']:,} of {summary.calibration['source']}"
            f"{within}.{seen} On average they {size}."
        )
        _coverage_by_class(coverage)
    if review := summary.get("review"):
        seen = f" Here {review['observed']:.1%} are." if review["observed"] is not None else ""
        say(
            f"{plural(review['samples'], 'is', 'are')} marked for review. With "
            f"{100 * review['confidence']:g}% confidence, at most {100 * review['max_error']:g}% "
            f"of samples like the rest are wrong.{seen}"
        )
    if clusters := summary.get("calibration", {}).get("clusters"):
        say(f"That rests on {clusters:,} groups of --split-by, and each group counts once.")
    if summary.advice:
        say(summary.advice)
    _validation(summary)
    say(f"Predictions: {summary.out}")
    if summary.get("calibration"):
        say_next("Have a person look at the samples that are flagged, unfamiliar or for review.")
    else:
        say_next("For a guarantee, add --coverage 0.9 or --max-error 0.02 to this command.")


def _unfamiliar(summary: Summary) -> str:
    if not (score := summary.unfamiliar_score):
        return ""
    causes = [f"{name} ({count:,})" for name, count in summary.unfamiliar_columns.items()]
    return f", and {summary.unfamiliar:,} as unfamiliar, " + (
        f"most often for their {listing(causes, 3)}"
        if causes
        else f"for {_QUANTITIES.get(score, score)} above {amount(summary.unfamiliar_threshold)}"
    )


def _coverage_by_class(coverage: dict[str, Any]) -> None:
    from rayx.report.groups import percent

    keys = {"calibration": "calibration_samples"}
    keys |= {} if coverage["observed"] is None else {"observed": "samples"}
    classes = [row for row in coverage["classes"] if any(row[count] for count in keys.values())]
    if not classes:
        return
    classes.sort(key=lambda row: min(row[key] for key in keys if row[key] is not None))
    cells = (
        [row["class"], *(f"{percent(row[key])} of {row[count]:,}" for key, count in keys.items())]
        for row in classes[:_MOST_CLASSES]
    )
    table(cells, ["class", "covered in calibration", "covered here"][: 1 + len(keys)])
    if len(classes) > _MOST_CLASSES:
        say(f"Those are the least covered of {len(classes):,} classes; --json has them all.")
    if not coverage["by"]:
        say("To promise that coverage for each class, add --by class.")


def _validation(summary: Summary) -> None:
    if rows := summary.get("validation"):
        cells = (
            [r["trial"], r["metric"], amount(r["logged"]), amount(r["recomputed"])] for r in rows
        )
        table(cells, ["trial", "metric", "logged", f"rebuilt, on --{rows[0]['on']}"])


def export(summary: Summary) -> None:
    what = (
        "One model"
        if summary.members == 1
        else f"{summary.members} models, to be combined with r = {summary.r:g}"
    )
    _validation(summary)
    if single := summary.get("single"):
        say(_merged(single), "bold")
    elif "rounds" in summary:
        logged = "".join(
            f", with {k} {amount(v)}" for k, v in summary.logged.items() if v is not None
        )
        say(f"Trial {summary.trials[0]} after {plural(summary.rounds, 'round')}{logged}.", "bold")
    say(f"{what}: {summary.out}")
    if summary.out.lower().endswith(".onnx"):
        say_next("Use it without rayx:", f"onnxruntime.InferenceSession({summary.out!r})")
    if summary.out.lower().endswith(".pt2"):
        say_next("Use it without rayx:", f"torch.export.load({summary.out!r}).module()(inputs)")


def _merged(single: dict[str, Any]) -> str:
    split, trials = "test" if single["test"] else "validation", single["trials"]
    own = single["test"] or single["val"]
    best, together = amount(own["best_member"]), amount(own["ensemble"])
    if single["method"] == "best member":
        return (
            f"No soup or student beats trial {trials[0]} on validation data, "
            f"so that is kept. Its {split} loss is {best}, and the ensemble's {together}."
        )
    what = f"A student of the ensemble, shaped like trial {trials[0]},"
    what = (
        f"The mean of the weights of {len(trials)} trials" if single["method"] == "soup" else what
    )
    kept = "The ensemble gains nothing there."
    if own["kept"] is not None:
        kept = f"It keeps {own['kept']:.0%} of the ensemble's gain."
    return (
        f"{what} has a {split} loss of {amount(own['single'])}, against {best} for the best trial "
        f"and {together} for the {single['members']} together. {kept}"
        + " That flatters it, since it was chosen there."
        * (not single["test"])
    )


def submit(summary: Summary) -> None:
    if summary.status == "pending":
        say(
            f"Submitted {summary.job}. See: rayx logs {summary.job} --follow --address "
            f"{summary.address}"
        )
    elif summary.command == "predict":
        predict(summary)
    elif summary.get("finished") or "://" in summary.out:
        say(f"The job has succeeded. Run folder: {summary.out}", "bold")
        say_next("The paths in its log are the cluster's. Here, use:", _report_command(summary))


def status(summary: Summary) -> None:
    if summary.jobs:
        table((job.values() for job in summary.jobs), list(summary.jobs[0]))
    else:
        say("The cluster has no job of rayx's.")


def logs(summary: Summary) -> None:
    say(f"{summary.job} has succeeded." if summary.followed else summary.log)


def stop(summary: Summary) -> None:
    say(f"{summary.job}: {summary.status}")


def fetch(summary: Summary) -> None:
    say(f"Brought home{'' if summary.finished else ', so far'}: {summary.out}")
