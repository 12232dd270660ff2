"""`rayx contest`: can an equally good model decide a case otherwise, and at what cost?"""

from pathlib import Path
from typing import Any

from rayx.commands.contest.cases import Docket, read_cases, with_cells
from rayx.commands.contest.forecast import forecast
from rayx.commands.contest.log import write_batches
from rayx.commands.contest.problem import afresh, recorded
from rayx.commands.contest.results import Contest
from rayx.commands.contest.settings import ContestSettings
from rayx.commands.equally_good import small_validation_warning
from rayx.core.errors import InputError
from rayx.core.feedback import notice, progress_bar
from rayx.core.summary import Summary
from rayx.jobs import runner
from rayx.jobs.attempt import Attempt, where_from
from rayx.jobs.reference import load_with_sites
from rayx.runs import Record, RunWriter, layout
from rayx.runs.usage import search_seconds
from rayx.settings import takes
from rayx.tables.exports import csv_bytes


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
        reference, sites = load_with_sites(model, sources, settings, attempt, in_sample=True)
        offered = read_cases(cases, reference, settings.limit)
        if earlier:
            ground = recorded(reference, settings, earlier, progress)
        else:
            ground = afresh(reference, sites, settings, progress)
        origin = where_from(cases=cases).get("cases")
        docket = Docket(offered, origin, ground.whole.predictor, earlier, samples=settings.samples)

        def answers(found: Contest) -> list[dict[str, Any]]:
            own = found.answers(docket.offered)
            return with_cells(own, offered, reference) if settings.samples else own

        problem = ground.problem(docket)
        configs = list(docket.batches(ground.plan.batch, ground.keep))
        if check:
            return Summary(forecast(problem, configs, docket.left), notices=attempt.notices)
        if not (configs or docket.new) and (finished := attempt.finished({})):
            found = Contest(Record(out))
            exact = found.exact and ground.plan.exact
            return Summary(finished, exact=exact, answers=answers(found), notices=attempt.notices)
        if configs:
            reference.architecture.check_form()
        with runner.started(problem, configs) as (start, pool, solve):
            for message in start["notices"]:
                notice(message)

            def describe(writer: RunWriter) -> dict[str, Any]:
                about = ground.write(writer, start["outputs"])
                return {**about, "sources": where_from(**sources, cases=cases)}

            limit = {"limit": settings.limit}
            writer = attempt.begin(describe, pool | start["evaluator"], limit, {"cases": origin})
            docket.write(writer, reference.splits.schema)
            show = progress and len(configs) > 1
            with progress_bar("Contesting", docket.left, show=show) as advance:
                usage = solve(
                    writer.root,
                    lambda done: advance(write_batches(writer, done, ground.keep), "cases"),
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
