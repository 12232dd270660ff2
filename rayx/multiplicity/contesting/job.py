"""`rayx contest`: can an equally good model decide a case otherwise, and at what cost?"""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from rayx.core.errors import InputError
from rayx.core.feedback import notice, progress_bar
from rayx.core.location import Location
from rayx.core.summary import Summary
from rayx.models.job import write_reference
from rayx.multiplicity.contesting import workers
from rayx.multiplicity.contesting.cases import Docket, read_cases
from rayx.multiplicity.contesting.objective import ContestProblem
from rayx.multiplicity.contesting.problem import afresh, recorded
from rayx.multiplicity.reference import load_with_sites
from rayx.runs import Record, RunWriter, layout
from rayx.runs.attempt import Attempt, where_from
from rayx.runs.contest import IN_PYTHON, TEST_SPLIT, Contest
from rayx.runs.equally_good import small_validation_warning
from rayx.runs.usage import search_seconds
from rayx.settings import ContestSettings, takes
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
    with Attempt(out, "contest", resume=resume_if_exists) as attempt:
        settings, earlier = attempt.continued(settings), attempt.earlier
        reference, sites = load_with_sites(model, sources, settings, attempt, in_sample=True)
        offered = read_cases(cases, reference, settings.limit)
        if earlier:
            ground = recorded(reference, settings, earlier)
        else:
            ground = afresh(reference, sites, settings, progress)
        reference, settings, predictor = (
            ground.reference,
            ground.settings,
            ground.reference.predictor,
        )
        origin = where_from(cases=cases).get("cases", TEST_SPLIT)
        docket = Docket(
            offered, origin if isinstance(origin, str) else IN_PYTHON, predictor, earlier
        )
        splits = replace(reference.splits, train=ground.train)
        shared = predictor, ground.projection, splits, settings, ground.plan, ground.curvature
        problem = ContestProblem(*shared, docket.cases, docket.raw)
        member_bytes = 4 * (predictor.task.width + 3) * (len(splits.val) + len(splits.test))
        keep = _KEPT_BYTES // member_bytes if settings.keep is None else settings.keep
        configs = list(docket.batches(ground.plan.batch, keep))
        if check:
            return Summary(_forecast(problem, configs, docket.left), notices=attempt.notices)
        if not (configs or docket.new) and (finished := attempt.finished({})):
            answers = Contest(Record(out)).answers(docket.offered)
            return Summary(finished, answers=answers, notices=attempt.notices)
        place = (
            workers.on_the_pool if workers.needs_pool(problem, configs) else workers.in_this_process
        )
        with place(problem, configs) as (start, pool, solve):
            for message in start["notices"]:
                notice(message)

            def describe(writer: RunWriter) -> dict[str, Any]:
                writer.add_file(layout.FILM, ground.projection.to_bytes())
                if ground.curvature:
                    writer.add_file(layout.CURVATURE, ground.curvature.to_bytes())
                names = [site.name for site in ground.projection.sites]
                return {
                    **write_reference(writer, reference, start["outputs"], settings),
                    "search": {"plan": asdict(ground.plan), "sites": names},
                    "sources": where_from(**sources, cases=cases),
                }

            latest = {"cases": where_from(cases=cases).get("cases")}
            writer = attempt.begin(
                describe, pool | start["evaluator"], {"limit": settings.limit}, latest
            )
            docket.write(writer, pictures=settings.samples)
            with progress_bar(
                "Contesting", docket.left, show=progress and docket.left > 1
            ) as advance:
                usage = solve(writer.root, lambda solved: _write(writer, solved, keep, advance))
        found = Contest(Record(writer.root))
        writer.add_file(layout.CASES, csv_bytes(found.written, header=True))
        if warning := small_validation_warning(found):
            notice(warning)
        return attempt.finish(
            found.measures(),
            answers=found.answers(docket.offered),
            **usage,
            search_seconds=search_seconds(found.trials),
        )


def _check_unused(out: str | Path, resume: bool) -> None:
    if not Record.is_at(out):
        if (Location.of(out) / layout.CASES).is_file():
            raise InputError(
                f"{out} already holds {layout.CASES}, which a contest would write. Choose a new "
                "--out."
            )
    elif not resume and Record(out).kind == "contest":
        raise InputError(
            f"{out} already holds a contest. Add cases to it with `rayx resume {out} --cases FILE` "
            "or --resume-if-exists, or choose a new --out."
        )


def _write(
    writer: RunWriter, solved: list[workers.Solved], keep: int, advance: Callable[[int, str], None]
) -> None:
    """A row for each trial, and a shard for each sheet, since its size shapes the arrays."""
    for _, batches in groupby(solved, lambda batch: batch[1]["sheet"]):
        rows: list[dict[str, Any]] = []
        arrays: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
        for _, config, scores, results in batches:
            count = len(range(*config["rows"]))
            seconds = scores["eval_seconds"] / count
            for at, trial in enumerate(range(config["first"], config["first"] + count)):
                row: dict[str, Any] = {
                    key: scores[key] for key in ("evaluator", "failure") if key in scores
                }
                row |= {
                    "eval_started": scores["eval_started"] + at * seconds,
                    "eval_seconds": seconds,
                }
                rows.append({"trial": trial, "witness": False, **row})
                for name, values in results.items():
                    if values.ndim == 1 and results["witness"][at]:
                        rows[-1][name] = values[at].item()
                    elif name == "ends" or (
                        results["witness"][at]
                        and (trial < keep or not name.startswith(("val_", "test_")))
                    ):
                        arrays[name][trial] = values[at]
        writer.add_shard(rows, arrays)
        advance(len(rows), "cases")


def _forecast(problem: ContestProblem, configs: workers.Configs, left: int) -> dict[str, Any]:
    """From one batch, solved here as an evaluator would."""
    from rayx.cluster.session import allocated
    from rayx.models.inference import torch_threads

    seconds, evaluators, threads = 0.0, 1, math.inf
    if workers.needs_pool(problem, configs):
        with allocated(problem.settings, len(configs)) as allocation:
            evaluators, threads = allocation.evaluators, allocation.cpus
    with torch_threads(min(threads, 2**10)):
        objective = workers.objective_here(problem)
        if configs:
            start = time.perf_counter()
            objective(configs[0])
            seconds = (time.perf_counter() - start) / len(range(*configs[0]["rows"]))
    task, outputs = problem.predictor.task, objective.reference()["outputs"]
    reference: dict[str, float] = {}
    for name in ("val", "test"):
        reference |= task.judge(outputs[f"{name}_{task.array}"], problem.splits[name].labels, name)
    return {
        "task": task.name,
        "reference": reference,
        "cases": left,
        "evaluators": evaluators,
        "seconds_per_case": seconds,
        "estimated_seconds": seconds * left / evaluators,
    }
