"""How each command's summary reads in the terminal. The report's code is imported when needed."""

from typing import Any

from rayx.cli.printing import duration, say, say_usage, show_sections, table
from rayx.core.summary import Summary, amount

_QUANTITIES = {"max-softmax": "1 − confidence", "sigma": "σ"}


def train(summary: Summary) -> None:
    val, test = (_verdict(summary, summary, split) for split in ("val_", "test_"))
    say(
        f"Trained {summary.parameters:,} parameters: {val} on validation data, and {test} on test "
        "data.",
        "bold",
    )
    say(f"Weights: {summary.weights}")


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
    _reference(summary)
    if "estimated_seconds" in summary:
        say(
            f"{summary.evaluations:,} evaluations of {duration(summary.seconds_per_evaluation)} at "
            f"{summary.sites} sites, on {summary.evaluators} evaluator(s), would take about "
            f"{duration(summary.estimated_seconds)}, {summary.estimated_memory_bytes / 1e9:.1f} GB "
            f"of memory and up to {summary.estimated_disk_bytes / 1e9:.2f} GB of disk."
        )
        return
    from rayx.report.equally_good import range_findings
    from rayx.report.multiplicity import AIM_AT_THEM, measure_rows
    from rayx.runs import Record

    within = summary.get("within") or f"loss at most {summary.val_loss_limit:.4f}"
    say(
        f"{summary.members:,} of {summary.evaluations:,} candidates are equally good (validation "
        f"{within}), found in {duration(summary.search_seconds)}.",
        "bold",
    )
    if summary.members:
        task = Record(summary.out).task
        say(f"On test data {summary.holds_on_test:.1%} of them hold the bound too, and at least:")
        table(measure_rows(task, summary))
        for line in filter(None, [task.change_meaning, *range_findings(summary), AIM_AT_THEM]):
            say(line)
    if summary.failed:
        say(f"{summary.failed} candidates failed; the run's trials have their errors.", "yellow")
    if summary.advice:
        say(summary.advice, "yellow")
    say_usage(summary)
    say(f"Run folder: {summary.out}")


def contest(summary: Summary) -> None:
    _reference(summary)
    if "estimated_seconds" in summary:
        say(
            f"{summary.cases:,} distinct cases of {duration(summary.seconds_per_case)} each, on "
            f"{summary.evaluators} evaluator(s), would take about "
            f"{duration(summary.estimated_seconds)}."
        )
        return
    from rayx.report.contest import terminal_section
    from rayx.runs import Record

    show_sections([terminal_section(Record(summary.out).task, summary)], brief=True)
    say_usage(summary)
    say(f"Every case: {summary.out}/cases.csv")
    if shown := [
        row["member"] for row in summary.answers or summary.cheapest if row["member"] is not None
    ]:
        say(f"To keep a witness: {_export(summary.out, f'--member {shown[0]} --out witness')}")


def _export(run: str, flags: str) -> str:
    """The command, with what that run's kind of model needs. `flags` end in a file's stem."""
    from rayx.runs import Record, layout

    about = Record(run).about
    own = about.model.family == "user" and layout.ESTIMATOR not in about.files
    suffix = (about.model.schema_ or {}).get("estimator", {}).get("suffix", ".pt2")
    return f"rayx export {run} {'--model file.py:function ' * own}{flags}{suffix}"


def alternatives(summary: Summary) -> None:
    if "estimated_seconds" in summary:
        _reference(summary)
        say(f"One evaluator would take at most about {duration(summary.estimated_seconds)}.")
        return
    from rayx.report.alternatives import overview

    show_sections([overview(summary)], brief=True)
    say_usage(summary)
    if "reliance" in summary:
        say(f"Every column, with the member at each end: {summary.out}/reliance.csv")
        return
    say(f"The frontier of gap against accuracy: {summary.out}/frontier.csv")
    say(f"To keep the alternative: {_export(summary.out, '--out alternative')}")


def nes(summary: Summary) -> None:
    if "estimated_seconds" in summary:
        say(
            f"{summary.trainings:,} trainings on {summary.evaluators} evaluator(s) would take "
            f"about {duration(summary.estimated_seconds)}: {duration(summary.seconds_per_proxy)} "
            f"for a proxy and {duration(summary.seconds_per_member)} for a member."
        )
        return
    from rayx.report.architectures import findings, member_rows

    first, *rest = findings(summary)
    say(first, "bold")
    for finding in rest:
        say(finding)
    table(*member_rows(summary)[::-1])
    if summary.failed:
        say(f"{summary.failed} trainings failed; the run's trials have their errors.", "yellow")
    say_usage(summary)
    say(f"Run folder: {summary.out}")


def sweep(summary: Summary) -> None:
    if "defenses" not in summary:
        say(
            f"The sweep is valid: {summary.trials:,} trials after at most "
            f"{summary.most_coarse_trials:,} coarse ones, {summary.evaluators} at a time."
        )
        return
    from rayx.report.defense import defense_section

    show_sections([defense_section(found) for found in summary.defenses], brief=True)
    say_usage(summary)
    say(f"Run folder: {summary.out}")


def search(summary: Summary) -> None:
    if "best" not in summary:
        say(f"The search is valid: {summary.trials:,} trials, {summary.evaluators} at a time.")
        return
    from rayx.report.ensemble import ensemble_finding
    from rayx.report.section import cell

    if best := summary.best:
        config = ", ".join(f"{name} = {cell(value)}" for name, value in best["config"].items())
        say(
            f"The best of {summary.trials:,} trials has {summary.metric} "
            f"{amount(best['value'])}: {config}.",
            "bold",
        )
    if summary.ensemble:
        say(ensemble_finding(summary.ensemble))
    say_usage(summary)
    if "selection" in summary:
        say(f"To keep it: rayx export {summary.out} --model file.py:function --out ensemble.pt2")
    say(f"Run folder: {summary.out}")


def resume(summary: Summary) -> None:
    shows = {"cases": contest, "ambiguity": rashomon, "defenses": sweep}
    shows |= dict.fromkeys(("alternative", "reliance"), alternatives)
    next((show for key, show in shows.items() if key in summary), nes)(summary)


def demo(summary: Summary) -> None:
    from rayx.report.ensemble import ensemble_section
    from rayx.report.uncertainty import findings

    say("\nA model to audit (rayx train)", "bold underline")
    train(summary.train)
    say("\nWhich equally good models disagree with it? (rayx rashomon)", "bold underline")
    rashomon(summary.rashomon)
    say("\nWhich ensemble should I train? (rayx nes)", "bold underline")
    nes(summary.nes)
    say(
        "\nWhich of its predictions should I distrust? (rayx analyze, rayx predict)",
        "bold underline",
    )
    for finding in findings(summary.uncertainty):
        say(finding)
    say("\nDoes Adam beat SGD? (rayx sweep, rayx defend)", "bold underline")
    sweep(summary.sweep)
    say("\nHow are the sweep's models best combined? (rayx analyze)", "bold underline")
    show_sections([ensemble_section(summary.ensemble)], brief=True)
    say(f"\nReport: {summary.report}", "bold")


def analyze(summary: Summary) -> None:
    show_sections(summary.sections, brief=True)
    for key in ("export_trials", "export_samples", "report"):
        if key in summary:
            say(f"{key.removeprefix('export_').capitalize()}: {summary[key]}")


def defend(summary: Summary) -> None:
    from rayx.report.defense import defense_section

    show_sections([defense_section(summary)])


def uncertainty(summary: Summary) -> None:
    others = (
        f", also on {summary.ood_samples:,} samples of another kind" if summary.ood_samples else ""
    )
    say(f"Fitted {summary.heads} head(s), and scored {summary.members:,} model(s){others}.", "bold")
    say(f"See the result with: rayx analyze {summary.out}")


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
        seen = f" Here {coverage['observed']:.1%} do." if coverage["observed"] is not None else ""
        say(
            f"The {kind} hold the truth for {100 * coverage['promised']:g}% of samples like the "
            f"{summary.calibration['samples']:,} of {summary.calibration['source']}"
            f"{within}.{seen} On average they {size}."
        )
    if review := summary.get("review"):
        seen = f" Here {review['observed']:.1%} are." if review["observed"] is not None else ""
        say(
            f"{review['samples']:,} are marked for review. With {100 * review['confidence']:g}% "
            f"confidence, at most {100 * review['max_error']:g}% of samples like the rest are "
            f"wrong.{seen}"
        )
    if summary.advice:
        say(summary.advice)
    say(f"Predictions: {summary.out}")


def export(summary: Summary) -> None:
    what = (
        "One model"
        if summary.members == 1
        else f"{summary.members} models, to be combined with r = {summary.r:g}"
    )
    say(f"{what}: {summary.out}")


def submit(summary: Summary) -> None:
    if summary.status == "pending":
        say(
            f"Submitted {summary.job}. See: rayx logs {summary.job} --follow --address "
            f"{summary.address}"
        )
    elif summary.get("finished") or "://" in summary.out:
        say(f"The job has succeeded. Run folder: {summary.out}", "bold")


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
