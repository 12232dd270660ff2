"""`rayx.optimize`: a user's own objective on the pool of warm evaluators."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ray.tune.search import Searcher
from ray.tune.utils import flatten_dict

from rayx.cluster.evaluations import Evaluation
from rayx.cluster.rounds import round_runner
from rayx.cluster.session import allocated
from rayx.core.errors import InputError, nearest
from rayx.core.feedback import progress_bar
from rayx.core.summary import Summary, strict_json
from rayx.jobs.attempt import Attempt
from rayx.runs import Record, RunWriter
from rayx.runs.usage import search_seconds
from rayx.runs.writer import TrialRecord
from rayx.searchers import CMAESSearcher, Rounds
from rayx.searchers.generational import GenerationalSearcher
from rayx.settings import OptimizeSettings, takes


@takes(OptimizeSettings)
def optimize(
    objective: Callable[..., Any],
    space: dict[str, Any],
    out: str | Path,
    *,
    arguments: Mapping[str, Any] | None = None,
    searcher: Searcher | None = None,
    progress: bool = False,
    **options: Any,
) -> Summary:
    """Search a Tune space for the best config of an objective that is too cheap for a trial each.

    >>> best = rayx.optimize(lambda c: (c["x"] - 1) ** 2, {"x": tune.uniform(-5, 5)}, "runs/b").best
    >>> best["config"], best["value"]

    Args:
        objective: A function of a config, or a class that each evaluator builds once: see
            `rayx.trainables.EvaluatorPool`. A bare number is called `value`. Arrays are stored.
        space: A Tune search space.
        out: A new run folder.
        arguments: Keywords for the objective, such as its data.
        searcher: Any Tune searcher. Default: `CMAESSearcher(seed=seed)`.
        progress: Show a progress bar.
    """
    settings = OptimizeSettings.parse(**options)
    sign, best = 1 if settings.mode == "min" else -1, dict[str, Any]()
    with Attempt(out, "optimize") as attempt:
        searcher = searcher or CMAESSearcher(seed=settings.seed)
        if not searcher.set_search_properties(settings.metric, settings.mode, space):
            raise InputError(
                "The searcher has a space of its own. Give the space to optimize() only."
            )
        with (
            allocated(settings, settings.budget) as allocation,
            round_runner(objective, arguments, settings, allocation) as runner,
            progress_bar("Searching", settings.budget, show=progress) as advance,
        ):
            runner.pool.wait(1)
            allocation = runner.pool.allocation
            description = {"settings": settings.model_dump(), "searcher": type(searcher).__name__}
            writer = attempt.begin(lambda _: description, asdict(allocation))

            def record(candidates: list[Evaluation]) -> None:
                _write(writer, candidates, settings.metric)
                for trial, config, scores, _ in candidates:
                    value: Any = scores.get(settings.metric)
                    known = isinstance(value, int | float) and value == value
                    if known and (not best or sign * value < sign * best["value"]):
                        best.update(trial=trial, value=float(value), config=config)
                advance(len(candidates), "")

            size = _round_size(searcher, settings.budget, allocation.at_once)
            runner.run(Rounds(searcher, budget=settings.budget, size=size), writer.root, record)
            trials, usage = Record(writer.root).trials, runner.pool.usage()
        if not best:
            errors = trials["failure"].dropna().tolist() if "failure" in trials else []
            raise InputError(
                f"No candidate gave a value: {errors[0] if errors else 'all were NaN'}"
            )
        failed = int(trials[settings.metric].isna().sum())
        usage = {**usage, "search_seconds": search_seconds(trials)}
        return attempt.finish(evaluations=len(trials), failed=failed, best=best, **usage)


def _round_size(searcher: Searcher, budget: int, evaluators: int) -> int:
    """Candidates in a round. For rayx's own searchers it does not depend on the evaluators."""
    if isinstance(searcher, CMAESSearcher):
        return searcher.at_once
    # Any other searcher learns only between rounds, so its rounds are kept short.
    return budget if isinstance(searcher, GenerationalSearcher) else 4 * evaluators


def _write(writer: RunWriter, candidates: list[Evaluation], metric: str) -> None:
    trials, shapes = [], dict[str, tuple[int, ...]]()
    for trial, config, scores, arrays in candidates:
        if metric not in scores and "failure" not in scores:
            raise InputError(f"The objective returned no {metric!r}. {nearest(metric, scores)}")
        for name, values in arrays.items():
            if shapes.setdefault(name, values.shape) != values.shape:
                raise InputError(
                    f"The objective's array {name!r} changes its shape. Pad it to one."
                )
        row = {**flatten_dict({"config": strict_json(config)}), **scores, "trial": trial}
        trials.append(TrialRecord(row, arrays))
    writer.add_trials(trials)
