"""How each command's summary reads in the terminal. The report's code is imported when needed."""

import shlex
from typing import Any

from rayx.core.summary import Summary, amount
from rayx.report.terminal import (
    duration,
    say,
    say_answer,
    say_next,
    say_usage,
    show_sections,
    table,
)

_WITHOUT_CHECK = "Run the same command without --check."
_MOST_CLASSES = 20
_QUANTITIES = {"max-softmax": "1 − confidence", "sigma": "σ"}


def train(summary: Summary) -> None:
    val, test = (_verdict(summary, summary, split) for split in ("val_", "test_"))
    say(
        f"Trained {summary.parameters:,} parameters: {val} on validation data, and {test} on test "
        "data.",
        "bold",
    )
    _terms(summary)
    say(f"Weights: {summary.weights}")
    say_next("See which predictions to distrust:", _report_command(summary))


def _record(summary: Summary) -> Any:
    from rayx.runs import Record

    return Record(summary.out)


def _terms(summary: Summary) -> None:
    from rayx.report.rule import unusual_terms

    for sentence in unusual_terms(_record(summary)):
        say(sentence)


def _report_command(summary: Summary) -> str:
    return shlex.join(["rayx", "analyze", summary.out, "--report", "report.html"])


def _end(summary: Summary, answer: Any, *files: str) -> None:
    """Where the results are, and the next command."""
    _terms(summary)
    say_usage(summary)
    for line in (*files, f"Run folder: {summary.out}", f"For a report: {_report_command(summary)}"):
        say(line, "dim" if line.startswith("For") else None)
    say_next(answer.advice, answer.command)


def _verdict(summary: Summary, metrics: Any, prefix: str = "") -> str:
    from rayx.analysis.tasks import task_named

    return task_named(summary.get("task", "classification")).verdict(metrics, prefix)


def sites(summary: Summary) -> None:
    table((site.values() for site in summary.sites), ["site", "kind", "channels"])


def _reference(summary: Summary) -> None:
    reference = summary.reference
    say(
        f"Reference: {_verdict(summary, reference, 'test_')} on test data, "
        f"validation loss {amount(reference['val_loss'])}."
    )


def rashomon(summary: Summary) -> None:
    if "estimated_seconds" in summary:
        _reference(summary)
        say(
            f"{summary.evaluations:,} evaluations of {duration(summary.seconds_per_evaluation)} at "
            f"{summary.sites} sites, on {summary.evaluators} evaluator(s), would take about "
            f"{duration(summary.estimated_seconds)}, {summary.estimated_memory_bytes / 1e9:.1f} GB "
            f"of memory and up to {summary.estimated_disk_bytes / 1e9:.2f} GB of disk."
        )
        say_next(_WITHOUT_CHECK)
        return
    from rayx.commands.rashomon.sections import measure_rows
    from rayx.report.answers import of_rashomon
    from rayx.report.equally_good import range_findings

    say_answer(answer := of_rashomon(summary, record := _record(summary)))
    _reference(summary)
    within = summary.get("within") or f"loss at most {summary.val_loss_limit:.4f}"
    say(
        f"{summary.members:,} of {summary.evaluations:,} candidates are equally good (validation "
        f"{within}), found in {duration(summary.search_seconds)}."
    )
    if summary.members:
        table(measure_rows(record.task, summary))
        for line in filter(None, [record.task.wording.change, *range_findings(summary)]):
            say(line)
    if summary.failed:
        say(f"{summary.failed} candidates failed; the run's trials have their errors.", "yellow")
    if summary.advice:
        say(summary.advice, "yellow")
    _end(summary, answer)


def contest(summary: Summary) -> None:
    if "estimated_seconds" in summary:
        _reference(summary)
        say(
            f"{summary.cases:,} distinct cases of {duration(summary.seconds_per_case)} each, on "
            f"{summary.evaluators} evaluator(s), would take about "
            f"{duration(summary.estimated_seconds)}."
        )
        say_next(_WITHOUT_CHECK)
        return
    from rayx.commands.contest.sections import terminal_section
    from rayx.report.answers import of_contest

    answer = of_contest(summary, record := _record(summary), summary.out)
    if not summary.answers:
        say_answer(answer)
        say(f"Equally good means validation {summary.within}.")
    section = terminal_section(record.task, summary)
    show_sections([section], brief=True, findings=bool(summary.answers))
    _reference(summary)
    _end(summary, answer, f"Every case: {summary.out}/cases.csv")


def alternatives(summary: Summary) -> None:
    if "estimated_seconds" in summary:
        _reference(summary)
        say(f"One evaluator would take at most about {duration(summary.estimated_seconds)}.")
        say_next(_WITHOUT_CHECK)
        return
    from rayx.commands.alternatives.sections import overview
    from rayx.report.answers import of_alternatives

    say_answer(answer := of_alternatives(summary, _record(summary), summary.out))
    section = overview(summary)
    for finding in section.findings[-1:] if "reliance" in summary else section.findings[2:]:
        say(finding)
    show_sections([section], brief=True, findings=False)
    if "reliance" in summary:
        _end(
            summary,
            answer,
            f"Every column, with the member at each end: {summary.out}/reliance.csv",
        )
    else:
        _end(summary, answer, f"The frontier of gap against accuracy: {summary.out}/frontier.csv")


def nes(summary: Summary) -> None:
    if "estimated_seconds" in summary:
        say(
            f"{summary.trainings:,} trainings on {summary.evaluators} evaluator(s) would take "
            f"about {duration(summary.estimated_seconds)}: {duration(summary.seconds_per_proxy)} "
            f"for a proxy and {duration(summary.seconds_per_member)} for a member."
        )
        say_next(_WITHOUT_CHECK)
        return
    from rayx.commands.nes.sections import member_rows
    from rayx.report.answers import of_nes

    say_answer(answer := of_nes(summary, _record(summary), summary.out))
    table(*member_rows(summary)[::-1])
    if summary.failed:
        say(f"{summary.failed} trainings failed; the run's trials have their errors.", "yellow")
    _end(summary, answer)


def sweep(summary: Summary) -> None:
    if "defenses" not in summary:
        say(
            f"The sweep is valid: {summary.trials:,} trials after at most "
            f"{summary.most_coarse_trials:,} coarse ones, {summary.evaluators} at a time."
        )
        say_next(_WITHOUT_CHECK)
        return
    from rayx.report.defense import defense_section

    show_sections([defense_section(found) for found in summary.defenses], brief=True)
    say_usage(summary)
    say(f"Run folder: {summary.out}")
    say_next("See the ranges, the budgets and the ensemble:", _report_command(summary))


def search(summary: Summary) -> None:
    if "best" not in summary:
        say(f"The search is valid: {summary.trials:,} trials, {summary.evaluators} at a time.")
        return
    from rayx.report.ensemble import ensemble_finding
    from rayx.report.section import cell

    if best := summary["best"]:
        config = ", ".join(f"{name} = {cell(value)}" for name, value in best["config"].items())
        say(
            f"The best of {summary.trials:,} trials has {summary.metric} "
            f"{amount(best['value'])}: {config}.",
            "bold",
        )
    if summary.ensemble:
        say(ensemble_finding(summary.ensemble))
    say_usage(summary)
    say(f"Run folder: {summary.out}")
    if "selection" in summary:
        flags = ["--model", "FILE.py:FUNCTION", "--out", "ensemble.pt2"]
        say_next("Keep the ensemble:", shlex.join(["rayx", "export", summary.out, *flags]))
    else:
        say_next("See the trials:", _report_command(summary))


def resume(summary: Summary) -> None:
    shows = {"cases": contest, "ambiguity": rashomon, "defenses": sweep}
    shows |= dict.fromkeys(("alternative", "reliance"), alternatives)
    next((show for key, show in shows.items() if key in summary), nes)(summary)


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
    show_sections(summary.sections, brief=True)
    for key in ("export_trials", "export_samples", "report"):
        if key in summary:
            say(f"{key.removeprefix('export_').capitalize()}: {summary[key]}")
    if first := next((answer for answer in answers if answer.command), None):
        say_next(first.advice, first.command)
    elif "report" not in summary:
        say_next("Add --report FILE.html to this command, for the charts.")


def defend(summary: Summary) -> None:
    from rayx.report.defense import defense_section

    show_sections([defense_section(summary)])
    say_next("For the charts, give the same flags to `rayx analyze`, and --report FILE.html.")


def uncertainty(summary: Summary) -> None:
    others = (
        f", also on {summary.ood_samples:,} samples of another kind" if summary.ood_samples else ""
    )
    say(f"Fitted {summary.heads} head(s), and scored {summary.members:,} model(s){others}.", "bold")
    say_next("See which score does best:", _report_command(summary))


def predict(summary: Summary) -> None:
    right = f": {_verdict(summary, summary)}" if "nll" in summary else ""
    say(f"{summary.members:,} model(s) predicted {summary.samples:,} samples{right}.", "bold")
    differ = f" The models disagree on {summary.contested:,}." if summary.members > 1 else ""
    if summary.score:
        errors, unfamiliar = (
            _QUANTITIES.get(s, s) for s in (summary.score, summary.unfamiliar_score)
        )
        say(
            f"{summary.flagged:,} are flagged as likely errors, for {errors} above "
            f"{amount(summary.threshold)}, and {summary.unfamiliar:,} as unfamiliar, for "
            f"{unfamiliar} above {amount(summary.unfamiliar_threshold)}.{differ}"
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
            f"{review['samples']:,} are marked for review. With {100 * review['confidence']:g}% "
            f"confidence, at most {100 * review['max_error']:g}% of samples like the rest are "
            f"wrong.{seen}"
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
    say(f"{what}: {summary.out}")
    if summary.out.lower().endswith(".pt2"):
        say_next("Use it without rayx:", f"torch.export.load({summary.out!r}).module()(inputs)")


def submit(summary: Summary) -> None:
    if summary.status == "pending":
        say(
            f"Submitted {summary.job}. See: rayx logs {summary.job} --follow --address "
            f"{summary.address}"
        )
    elif summary.get("finished") or "://" in summary.out:
        say(f"The job has succeeded. Run folder: {summary.out}", "bold")
        say_next("The paths in its log are the cluster's. Here, use:", _report_command(summary))


def status(summary: Summary) -> None:
    if summary.jobs:
        table((job.values() for job in summary.jobs), list(summary.jobs[0]))
    else:
        say("The cluster has no job of rayx's.")


def logs(summary: Summary) -> None:
    _, error, message = summary.log.rpartition("Error: ")
    say((error + message) * bool(error) if summary.followed else summary.log)


def stop(summary: Summary) -> None:
    say(f"{summary.job}: {summary.status}")


def fetch(summary: Summary) -> None:
    say(f"Run folder{'' if summary.finished else ', so far'}: {summary.out}")
