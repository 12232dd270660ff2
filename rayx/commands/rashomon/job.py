"""`rayx rashomon`: search for equally good models that disagree with the user's."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rayx.cluster.rounds import round_runner
from rayx.cluster.session import allocated, this_machine
from rayx.commands.equally_good import small_validation_warning
from rayx.commands.rashomon.forecast import forecast, forecast_of_large, timed
from rayx.commands.rashomon.log import RoundLog
from rayx.commands.rashomon.methods import Method, method_of
from rayx.commands.rashomon.problem import planned, problem_of
from rayx.commands.rashomon.results import RashomonSet, advice
from rayx.commands.rashomon.sensitivity import sensitivity
from rayx.commands.rashomon.settings import RashomonSettings
from rayx.commands.rashomon.time_limit import MOST_CANDIDATES, TimeLimit
from rayx.core.errors import InputError, plural
from rayx.core.feedback import notice, progress_bar
from rayx.core.summary import Summary
from rayx.core.task import Task
from rayx.jobs.attempt import Attempt
from rayx.jobs.here import asks_for_pool, is_quicker_here, rounds_here
from rayx.jobs.objective import Problem
from rayx.jobs.problem import write_start
from rayx.jobs.runner import announced
from rayx.jobs.spreading import spread_passes
from rayx.models.inference import torch_threads
from rayx.runs import Record, RunWriter
from rayx.runs.usage import search_seconds
from rayx.searchers.strategy import import_cma
from rayx.settings import takes
from rayx.trainables import EvaluatorPool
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
        ood: Samples of another kind, against which the uncertainty scores are judged.
        resume_if_exists: If `out` holds this run, continue it.
        check: Load everything, estimate time and memory, and stop.
        progress: Show progress bars.
    """
    settings = RashomonSettings.parse(**options)
    began = time.monotonic()
    sources = {"weights": weights, "data": data, "val": val, "test": test, "ood": ood}
    attempt = Attempt(out, "rashomon", resume=resume_if_exists)
    with attempt, allocated(settings, method_of(settings).round_size) as allocation:
        earlier = attempt.earlier
        if settings.minutes and not (settings.budget or earlier):
            settings = settings.model_copy(update={"budget": MOST_CANDIDATES})
        method = method_of(settings := attempt.continued(settings))
        _advise_islands(method, allocation)
        with torch_threads(this_machine().cpus), spread_passes(settings, attempt, check=check):
            reference, depth, train = planned(
                model, sources, method, attempt, progress, check=check
            )
            if check and depth.large:
                cost = forecast_of_large(reference, depth, train, method, allocation)
                return cost.summary(attempt.notices)
            reference, problem = problem_of(reference, depth, train, method, earlier, progress)
        task, settings = problem.predictor.task, problem.settings
        method, raised = _with_budget(method_of(settings), earlier, task)
        keep = _KEPT_BYTES // problem.output_bytes if settings.keep is None else settings.keep
        if check:
            return forecast(problem, method, keep, allocation).summary(attempt.notices)
        if finished := attempt.finished(raised):
            return finished
        reference.architecture.check_form()
        running = _running(
            problem, method, allocation, earlier, large=depth.large and not depth.shortcut
        )
        with ThreadPoolExecutor(1) as meanwhile, running as runner:
            pool = runner.pool
            import_cma()  # It takes a second, in which the evaluators are starting anyway.
            outputs, _, evaluator = announced(pool.call("reference")[0])
            if earlier:
                search = earlier.about.search
            else:
                search = method.calibrate(pool, progress=progress)
                search |= {"keep": keep, "train_samples": len(train)}

            def describe(writer: RunWriter) -> dict[str, Any]:
                return write_start(writer, reference, problem, outputs, sources, search)

            writer = attempt.begin(describe, workers := asdict(pool.allocation) | evaluator, raised)
            limit, total = TimeLimit.of(settings, earlier, began), method.evaluations(task)
            with progress_bar("Searching", limit.seconds or total, show=progress) as advance:
                log = RoundLog(writer, problem, search["keep"], limit.counting(advance))
                rounds = method.rounds(search, problem, log.feedback)
                if not earlier or log.replay(earlier, rounds) < total:
                    rounds.stop = limit.is_up
                    runner.run(rounds, writer.root, log.add, log.arrived)
            limit.record(writer, workers)
            found, usage = RashomonSet(Record(writer.root)), pool.usage()
            sites = [site.name for site in problem.projection.sites]
            by_site = _sensitivity(pool, found, sites)
            measures = meanwhile.submit(found.measures)  # While Ray shuts down.
        if warning := small_validation_warning(found):
            notice(warning)
        return attempt.finish(
            measures.result(),
            **{"epsilon": None} | settings.model_dump(include={"method", "epsilon", "bound"}),
            sigma=search.get("sigma"),
            sites=len(sites),
            sensitivity=by_site,
            **usage,
            search_seconds=search_seconds(found.record.trials),
            advice=advice(found),
        )


def _running(
    problem: Problem, method: Method, allocation: Allocation, earlier: Record | None, *, large: bool
) -> AbstractContextManager[Any]:
    """The runner of the rounds. A `large` model or a retraining is not even timed here."""
    settings, arguments = method.settings, {"problem": problem}
    if not (asks_for_pool(settings) or large or settings.retrains):
        left = method.evaluations(problem.predictor.task) - (len(earlier.trials) if earlier else 0)
        seconds, built = timed(problem, method, allocation)
        if is_quicker_here(left * seconds, allocation):
            return rounds_here(built or method.objective, arguments, allocation, settings.together)
    how: Any = {"alike": not settings.retrains, "together": settings.together}
    return round_runner(method.objective, arguments, settings, allocation, **how)


def _with_budget(
    method: Method, earlier: Record | None, task: Task
) -> tuple[Method, dict[str, int]]:
    """The method to go on with, and the setting that it raises. A budget never shrinks."""
    if earlier is None:
        return method, {}
    settings = method.settings
    before = method_of(settings.model_copy(update={"budget": earlier.about.settings["budget"]}))
    if not settings.budget or method.evaluations(task) <= before.evaluations(task):
        return before, {}
    if len({variant.dim for variant in settings.variants()}) > 1:
        raise InputError(
            "A --grid over dim cannot be extended, as its islands end at different rounds."
        )
    return method, {"budget": settings.budget}


def _advise_islands(method: Method, allocation: Allocation) -> None:
    room, size = method.settings.evaluators or allocation.room, method.round_size
    if room > size:
        islands = math.ceil(room * method.settings.islands / size)
        notice(
            f"There is room for {plural(room, 'evaluator')}, but a round has "
            f"{plural(size, 'candidate')}. --islands {islands} would fill them."
        )


def _sensitivity(pool: EvaluatorPool, found: RashomonSet, names: list[str]) -> list[Any] | None:
    """What each site adds to a few members spread through the set, at little further cost."""
    members, wanted = found.members, found.record.about.settings.get("sensitivity", True)
    if members.empty or not (wanted and found.settings.modulates):
        return None
    count = min(8, max(1, len(found.trials) // (8 * len(names))))
    latents = found.record.stack("z").of(members["trial"][:: -math.ceil(len(members) / count)])[:]
    return sensitivity(lambda pairs: pool.call("difference", pairs), list(latents), names)
