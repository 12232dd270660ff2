"""`rayx rashomon`: search for equally good models that disagree with the user's."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rayx.errors import InputError
from rayx.feedback import collect_notices, notice, progress_bar
from rayx.film.objective import Problem
from rayx.film.sensitivity import sensitivity
from rayx.jobs.attempt import Attempt, noted
from rayx.jobs.cluster import allocated, ray_session, this_machine
from rayx.jobs.multiplicity.forecast import forecast
from rayx.jobs.multiplicity.log import Log
from rayx.jobs.multiplicity.methods import Method, method_of
from rayx.jobs.multiplicity.problem import set_up
from rayx.jobs.rounds import run_rounds
from rayx.jobs.training import write_reference
from rayx.models.inference import torch_threads
from rayx.runs import Record, RunWriter, layout
from rayx.runs.rashomon import RashomonSet, advice, doubt_of_validation
from rayx.runs.usage import search_seconds
from rayx.searchers.strategy import import_cma
from rayx.settings import RashomonSettings, takes
from rayx.summary import Summary
from rayx.trainables import Channel, EvaluatorPool
from rayx.trainables.resources import Allocation

_KEPT_BYTES = 2**30


@takes(RashomonSettings)
def rashomon(
    model: Any,
    data: Any,
    out: str | Path,
    *,
    weights: Any = None,
    val: Any = None,
    test: Any = None,
    ood: Any = None,
    resume_if_exists: bool = False,
    check: bool = False,
    progress: bool = False,
    **options: Any,
) -> Summary:
    """Find models whose validation loss is within ε of `model`'s, and measure how they disagree.

    >>> summary = rayx.rashomon(my_model, {"train": (x, y), "test": (x_test, y_test)}, "runs/a")
    >>> summary.members, summary.ambiguity

    Args:
        model: A trained `nn.Module`, a function that returns one, or any name `--model` takes.
        data: A name, a path, arrays, torch Datasets, or a function that returns them.
        out: A new run folder. `rayx.open_run` opens it.
        weights: A file of weights, the folder of `rayx.train`, or a state dict.
        val, test: Held-out data, in place of those splits of `data`.
        ood: Samples of another kind, against which the scores of doubt are judged.
        resume_if_exists: If `out` holds this run, continue it.
        check: Load everything, estimate time and memory, and stop.
        progress: Show progress bars.
    """
    settings = RashomonSettings.parse(**options)
    method = method_of(settings)
    inputs = {"weights": weights, "data": data, "val": val, "test": test, "ood": ood}
    with (
        collect_notices() as notices,
        Attempt(out, "rashomon", resume=resume_if_exists) as attempt,
        allocated(settings, method.round_size) as allocation,
    ):
        attempt.same_settings(settings.model_dump())
        _advise_islands(method, allocation)
        with torch_threads(this_machine().cpus):
            reference, problem = set_up(model, inputs, method, attempt, progress)
        method, raised = _with_budget(method, attempt.earlier, reference.classes)
        total, earlier = method.evaluations(reference.classes), attempt.earlier
        held_out = sum(map(len, problem.splits.values())) - len(problem.splits["train"])
        member_bytes = 4 * (reference.classes + 3) * held_out
        keep = _KEPT_BYTES // member_bytes if settings.keep is None else settings.keep
        if check:
            return Summary(
                forecast(problem, method, total, allocation, member_bytes * min(keep, total)),
                notices=notices,
            )
        if finished := attempt.finished(raised):
            return finished
        how: dict[str, Any] = {
            "allocation": allocation,
            "alike": settings.method != "retrain",
            "timeout": settings.timeout,
        }
        with (
            ThreadPoolExecutor(1) as meanwhile,
            ray_session(settings),
            EvaluatorPool(method.objective, {"problem": problem}, **how) as pool,
        ):
            channel = Channel()
            import_cma()  # It takes a second, in which the evaluators are starting anyway.
            (start,) = pool.call("reference")
            for message in start["notices"]:
                notice(message)
            sites = [site.name for site in problem.projection.sites]
            search = (
                earlier.manifest["search"]
                if earlier
                else {**method.calibrate(pool), "keep": keep, "sites": sites}
            )

            def describe(writer: RunWriter) -> dict[str, Any]:
                writer.add_file(layout.FILM, problem.projection.to_bytes())
                description = write_reference(
                    writer, reference, problem.head, start["outputs"], settings
                )
                return {
                    **description,
                    "search": search,
                    "sources": noted(**inputs),
                    "notices": notices,
                }

            writer = attempt.begin(describe, {**asdict(allocation), **start["evaluator"]}, raised)
            with progress_bar("Searching", total, show=progress) as advance:
                log = Log(writer, problem, search["keep"], advance)
                rounds = method.rounds(search, problem, reference.classes, log.feedback)
                if not earlier or log.replay(earlier, rounds) < total:
                    run_rounds(rounds, pool, channel, writer.root, log.add, log.arrived)
            found, usage = RashomonSet(Record(writer.root)), pool.usage()
            by_site = (
                _sensitivity(pool, found, problem)
                if settings.sensitivity and settings.modulates
                else None
            )
            measures = meanwhile.submit(found.measures)  # While Ray shuts down.
        if doubt := doubt_of_validation(found):
            notice(doubt)
        summary = Summary(
            measures.result(),
            method=settings.method,
            epsilon=settings.epsilon,
            bound=settings.bound,
            sigma=search.get("sigma"),
            sites=len(sites),
            sensitivity=by_site,
            **usage,
            search_seconds=search_seconds(found.record.trials),
            advice=advice(found),
            notices=notices,
        )
        writer.finish(summary)
    return Summary(summary, out=str(out))


def _with_budget(
    method: Method, earlier: Record | None, classes: int
) -> tuple[Method, dict[str, int]]:
    """The method to go on with, and the setting that it raises. A budget never shrinks."""
    if earlier is None:
        return method, {}
    settings = method.settings
    before = method_of(
        settings.model_copy(update={"budget": earlier.manifest["settings"]["budget"]})
    )
    if not settings.budget or method.evaluations(classes) <= before.evaluations(classes):
        return before, {}
    if (
        settings.grid
        and earlier.manifest["settings"]["grid"]
        and len({v.dim for v in settings.variants()}) > 1
    ):
        raise InputError(
            "A --grid over dim cannot be extended, as its islands end at different rounds."
        )
    return method, {"budget": settings.budget}


def _advise_islands(method: Method, allocation: Allocation) -> None:
    room, size = method.settings.evaluators or allocation.room, method.round_size
    if room > size:
        islands = math.ceil(room * method.settings.islands / size)
        notice(
            f"There is room for {room} evaluators, but a round has {size} candidates. "
            f"--islands {islands} would fill them."
        )


def _sensitivity(
    pool: EvaluatorPool, found: RashomonSet, problem: Problem
) -> list[dict[str, Any]] | None:
    """Over a few members spread through the set, at a small share of the search's cost."""
    names, members = [site.name for site in problem.projection.sites], found.members
    if members.empty:
        return None
    count = min(8, max(1, len(found.trials) // (8 * len(names))))
    latents = found.record.stack("z").of(members["trial"][:: -math.ceil(len(members) / count)])[:]
    return sensitivity(lambda pairs: pool.call("difference", pairs), list(latents), names)
