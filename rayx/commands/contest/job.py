"""`rayx contest`: can an equally good model decide a case otherwise, and at what cost?"""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from rayx.cluster.evaluations import Evaluation
from rayx.commands.contest.cases import CaseQueue
from rayx.commands.contest.objective import ContestObjective
from rayx.commands.contest.problem import problem_of
from rayx.commands.contest.results import Contest
from rayx.commands.contest.settings import ContestSettings
from rayx.commands.equally_good import small_validation_warning
from rayx.core.errors import InputError
from rayx.core.feedback import notice, progress_bar
from rayx.core.summary import Summary
from rayx.jobs.attempt import Attempt, where_from
from rayx.jobs.cases import read_cases, with_cells
from rayx.jobs.forecast import Forecast, held_out_metrics, probe
from rayx.jobs.problem import sites_of, write_start
from rayx.jobs.reference import load, trained
from rayx.jobs.runner import Runner, unbatched
from rayx.jobs.spreading import spread_passes
from rayx.runs import Record, RunWriter, layout
from rayx.runs.usage import search_seconds
from rayx.runs.writer import TrialRecord
from rayx.settings import takes
from rayx.tables.exports import csv_bytes

_KEPT_BYTES = 2**26


@takes(ContestSettings)
def contest(
    model: Any,
    data: Any,
    out: str | Path,
    *,
    weights: Any = None,
    cases: Any = None,
    val: Any = None,
    test: Any = None,
    resume_if_exists: bool = False,
    check: bool = False,
    progress: bool = False,
    **options: Any,
) -> Summary:
    """For each case, find the cheapest model that decides it otherwise: its witness.

    >>> found = rayx.contest(my_model, "loans.csv", "runs/c", label="repaid", cases=applicant)
    >>> found.answers[0]["flip_cost"], found.answers[0]["member"]

    Args:
        model: A trained `nn.Module`, a function that returns one, or any name `--model` takes.
        data: A name, a path, arrays, torch Datasets, or a function that returns them.
        out: A new run folder. Its cases.csv has a row for each case.
        weights: A file of weights, the folder of `rayx.train`, or a state dict.
        cases: Samples like those of `data`, labelled or not; for a table also a dict or a pandas
            row. Default: the test split.
        val, test: Held-out data, in place of those splits of `data`.
        resume_if_exists: If `out` holds this run, continue it, and add the cases that are new.
        check: Load everything, estimate the time, and stop.
        progress: Show progress bars.
    """
    settings = ContestSettings.parse(**options)
    sources = {"weights": weights, "data": data, "val": val, "test": test}
    _check_unused(out, resume_if_exists)
    with Attempt(out, "contest", resume=resume_if_exists, tables=[layout.CASES]) as attempt:
        settings, earlier = attempt.continued(settings), attempt.earlier
        reference = load(model, sources, settings, attempt, in_sample=True)
        sites, offered = sites_of(reference, settings), read_cases(cases, reference, settings.limit)
        origin = where_from(cases=cases).get("cases")
        with spread_passes(settings, attempt, check=check):
            reference = trained(reference, settings, earlier, progress)
            queue = CaseQueue(
                offered, origin, reference.predictor, earlier, samples=settings.samples
            )
            reference, problem = problem_of(reference, sites, queue, settings, earlier, progress)

        def answers(found: Contest) -> list[dict[str, Any]]:
            own = found.answers(queue.offered)
            return with_cells(own, offered, reference) if settings.samples else own

        keep = _KEPT_BYTES // problem.output_bytes if settings.keep is None else settings.keep
        configs = list(queue.batches(problem.plan.batch, keep))
        runner = Runner(ContestObjective, problem, configs, settings, "flipped")
        if check:
            return _forecast(runner, queue.left).summary(attempt.notices)
        if not (configs or queue.new) and (finished := attempt.finished()):
            found = Contest(Record(out))
            exact = found.exact and problem.plan.exact
            return Summary(finished, exact=exact, answers=answers(found), notices=attempt.notices)
        if configs:
            reference.architecture.check_form()
        with runner.started() as workers:

            def describe(writer: RunWriter) -> dict[str, Any]:
                if problem.curvature:
                    writer.add_file(layout.CURVATURE, problem.curvature.to_bytes())
                given, search = {**sources, "cases": cases}, {"plan": problem.plan.saved()}
                return write_start(writer, reference, problem, workers.outputs, given, search)

            limit = {"limit": settings.limit}
            writer = attempt.begin(describe, workers.about, limit, {"cases": origin})
            queue.write(writer, reference.splits.schema)
            show = progress and len(configs) > 1
            with progress_bar("Contesting", queue.left, show=show) as advance:
                usage = workers.run(
                    writer.root, lambda done: advance(_write(writer, done, keep), "cases")
                )
        found = Contest(Record(writer.root))
        writer.add_file(layout.CASES, csv_bytes(found.written, header=True))
        if warning := small_validation_warning(found):
            notice(warning)
        return attempt.finish(
            found.measures(),
            answers=answers(found),
            **usage,
            search_seconds=search_seconds(found.trials),
        )


def _check_unused(out: str | Path, resume: bool) -> None:
    if not resume and Record.is_at(out) and Record(out).kind == "contest":
        raise InputError(
            f"{out} already holds a contest. Add cases to it with `rayx resume {out} --cases FILE` "
            "or --resume-if-exists, or choose a new --out."
        )


def _forecast(runner: Runner, cases: int) -> Forecast:
    """The cost of that many cases, from solving their first batch here."""
    problem, first = runner.problem, next(iter(runner.configs), None)
    objective, seconds = probe(runner.objective, problem, first, allocation := runner.allocation())
    each, task = seconds / len(range(*first["rows"])) if first else 0.0, problem.predictor.task
    metrics = held_out_metrics(task, objective.reference().outputs, problem.splits)
    total = each * cases / allocation.evaluators
    return Forecast({"cases": cases}, total, {"case": each}, allocation.evaluators, task, metrics)


def _write(writer: RunWriter, batches: list[Evaluation], keep: int) -> int:
    """Write a shard for each block, whose size shapes the arrays. Returns the number of trials."""
    for _, block in groupby(batches, lambda batch: batch.config["block"]):
        writer.add_trials([trial for batch in block for trial in _trials(batch, keep)])
    return sum(len(range(*batch.config["rows"])) for batch in batches)


def _trials(batch: Evaluation, keep: int) -> Iterator[TrialRecord]:
    first, count = batch.config["first"], len(range(*batch.config["rows"]))

    def stored(name: str, at: int) -> bool:
        if not batch.arrays["witness"][at]:
            return name == "ends"  # A case without a witness still has a viable range.
        is_output = name.startswith(("val_", "test_")) and batch.arrays[name].ndim > 1
        return first + at < keep or not is_output

    columns = {key: own for key, own in batch.scores.items() if key in ("evaluator", "failure")}
    return unbatched(batch, range(first, first + count), {"witness": False} | columns, stored)
