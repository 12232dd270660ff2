"""`rayx alternatives`: is an equally good model fairer, and must it rely on this column?"""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rayx.analysis.bounds.accuracy import WeightedAccuracy
from rayx.commands.alternatives.gaps import GapProblem
from rayx.commands.alternatives.protected import columns_of, read_groups, terms_of
from rayx.commands.alternatives.reliance import RelianceProblem, cells_by_split, columns_named
from rayx.commands.alternatives.results import alternatives_in
from rayx.commands.alternatives.settings import (
    USUAL_WEIGHTED_BOUNDS,
    AlternativesSettings,
    has_usual_bound,
)
from rayx.core.errors import InputError
from rayx.core.feedback import notice, progress_bar
from rayx.core.summary import Summary
from rayx.data.split import SPLIT_NAMES
from rayx.film.modulation import Projection, unprojected
from rayx.film.sites import Site, last_layer_site
from rayx.jobs import runner
from rayx.jobs.attempt import Attempt, where_from
from rayx.jobs.depth import choose_depth, with_head_of
from rayx.jobs.loading import load_head, load_projection
from rayx.jobs.reference import load_with_sites, with_measured_epsilon
from rayx.jobs.writing import with_hcm_head, write_reference
from rayx.models.reference import Reference, example_inputs, fit
from rayx.runs import Record, RunWriter, layout
from rayx.runs.groups import Groups
from rayx.runs.usage import search_seconds
from rayx.settings import takes
from rayx.tables.exports import csv_bytes

_TABLES = ("frontier.csv", "reliance.csv")
_TRAIN_SAMPLES = 4000
"""Of a large model."""


@takes(AlternativesSettings)
def alternatives(
    model: Any,
    data: Any,
    out: str | Path,
    *,
    protected: Any = None,
    weights: Any = None,
    val: Any = None,
    test: Any = None,
    resume_if_exists: bool = False,
    check: bool = False,
    progress: bool = False,
    **options: Any,
) -> Summary:
    """Find the equally good model with the least gap between groups, or each column's reliance.

    >>> found = rayx.alternatives(pipeline, "loans.csv", "runs/f", label="repaid", protected="sex")
    >>> found.reference["parity_gap"], found.alternative["parity_gap"], found.member

    Args:
        model: A trained `nn.Module`, a fitted estimator or Pipeline, a function that returns one,
            or any name `--model` takes.
        data: A name, a path, arrays, torch Datasets, or a function that returns them.
        out: A new run folder.
        protected: The column that holds the groups; several are crossed, and 'age>=40' cuts one in
            two. Or FILE:COLUMN, an array with a value for each row, or a dict of arrays by split.
        weights: A file of weights, the folder of `rayx.train`, or a state dict.
        val, test: Held-out data, in place of those splits of `data`.
        resume_if_exists: If `out` holds this run, continue it.
        check: Load everything, estimate the time, and stop.
        progress: Show progress bars.
    """
    settings = AlternativesSettings.parse(**options)
    sources = {"weights": weights, "data": data, "val": val, "test": test}
    with Attempt(out, "alternatives", resume=resume_if_exists, tables=_TABLES) as attempt:
        usual, earlier = has_usual_bound(options), attempt.earlier
        if usual and earlier and earlier.about.settings.get("within") == USUAL_WEIGHTED_BOUNDS:
            settings = settings.model_copy(update={"within": USUAL_WEIGHTED_BOUNDS})
        settings = attempt.continued(settings)
        if not earlier and (protected is None) == (settings.reliance is None):
            raise InputError("Give either --protected COLUMN or --reliance. A run answers one.")
        reference, sites = load_with_sites(
            model, sources, settings, attempt, in_sample=True, withheld=columns_of(protected)
        )
        if not earlier and WeightedAccuracy.differs(reference.predictor.task):
            settings = _for_unequal_costs(settings, usual=usual)
        problem, reference = _problem(reference, sites, protected, settings, earlier, progress)
        done = set(earlier.trials.get("number", ())) if earlier else set()
        configs = [config for config in problem.configs if config["number"] not in done]
        if check:
            return Summary(_forecast(problem, configs), notices=attempt.notices)
        if not configs and (finished := attempt.finished({})):
            return finished
        if configs:
            reference.architecture.check_form()
        with runner.started(problem, configs) as (start, pool, solve):
            for message in start["notices"]:
                notice(message)

            def describe(writer: RunWriter) -> dict[str, Any]:
                writer.add_file(layout.FILM, problem.projection.to_bytes())
                search: dict[str, Any] = {"sites": [site.name for site in problem.projection.sites]}
                search |= {"protected": terms_of(protected), "paths": len(problem.configs)}
                return {
                    **write_reference(writer, reference, start["outputs"], problem.settings),
                    "search": search | problem.write(writer),
                    "sources": where_from(**sources),
                }

            writer = attempt.begin(describe, pool | start["evaluator"])
            with progress_bar("Searching", len(configs), show=progress) as advance:
                usage = solve(writer.root, lambda paths: advance(_write(writer, paths), "paths"))
        found = alternatives_in(Record(writer.root))
        writer.add_file(found.table_name, csv_bytes(found.written, header=True))
        return attempt.finish(
            found.measures(), **usage, search_seconds=search_seconds(found.trials)
        )


def _for_unequal_costs(settings: AlternativesSettings, *, usual: bool) -> AlternativesSettings:
    """Under a threshold or class weights, deciding for the common class raises the accuracy."""
    if usual:
        return settings.model_copy(update={"within": USUAL_WEIGHTED_BOUNDS})
    if not settings.reliance and set(settings.within or ["loss"]) <= {"accuracy", "auc"}:
        notice(
            "These bounds ignore your model's threshold and class weights, so a model may close "
            "the gap by deciding alike for everyone. To prevent that, add weighted_accuracy=0.01 "
            "to --within."
        )
    return settings


def _problem(
    reference: Reference,
    sites: list[Site],
    protected: Any,
    settings: AlternativesSettings,
    earlier: Record | None,
    progress: bool,
) -> tuple[GapProblem | RelianceProblem, Reference]:
    """The question is checked before a model is trained for it."""
    splits, encoder = reference.splits, reference.architecture.encoder
    names = settings.reliance and columns_named(settings.reliance, splits)
    groups = None if names else _groups(protected, reference, settings, earlier)
    reference, recorded = fit(reference, settings, progress=progress), None
    if earlier:
        predictor = replace(reference.predictor, task=earlier.task, head=load_head(earlier, None))
        reference, recorded = (
            replace(reference, predictor=predictor),
            load_projection(earlier).sites,
        )
    depth = choose_depth(reference, sites, settings, recorded=recorded)
    depth = replace(depth, shortcut=None) if names else depth  # A shuffled column changes it all.
    rows: Any = slice(None)
    if depth.shortcut:
        rows = np.random.default_rng(settings.seed).permutation(len(splits.train))[:_TRAIN_SAMPLES]
    working = depth.working(reference, splits.train.take(rows), progress=progress)
    if not earlier:
        settings = with_measured_epsilon(settings, working)
        working = with_hcm_head(working, working.splits.train, settings)
    projection = unprojected(recorded) if recorded else _projection(reference, depth.sites)
    shared = working.predictor, projection, working.splits, settings
    if groups:
        return GapProblem(*shared, groups, rows), with_head_of(working, reference)
    assert names
    problem = RelianceProblem(*shared, *names, encoder, cells_by_split(splits, encoder))
    return problem, with_head_of(working, reference)


def _groups(
    protected: Any, reference: Reference, settings: AlternativesSettings, earlier: Record | None
) -> Groups:
    splits, task = reference.splits, reference.predictor.task
    if not earlier:
        return read_groups(protected, splits, task, settings)
    groups = Groups.read(earlier, splits.targets)
    given = groups if protected is None else read_groups(protected, splits, task, settings)
    if not all(np.array_equal(given.of[name], groups.of[name]) for name in SPLIT_NAMES):
        raise InputError("The run was started with other --protected groups. Choose a new --out.")
    return groups


def _projection(reference: Reference, sites: list[Site]) -> Projection:
    """The last layer moves too, so that a mere change of threshold is among the models."""
    example = example_inputs(reference.splits.train, reference.preprocess)
    last = None if sites[-1].linear else last_layer_site(reference.model, example)
    return unprojected([*sites, last] if last else sites)


def _write(writer: RunWriter, paths: list[runner.Solved]) -> int:
    """A shard for each path. Every model keeps its z, and a member its outputs too."""
    first = len(Record(writer.root).trials)
    for _, config, scores, result in paths:
        if not result:
            raise InputError(f"The search failed: {scores.get('failure')}")
        rows, arrays, count = [], dict[str, dict[int, np.ndarray]](), len(result["z"])
        for at, trial in enumerate(range(first, first + count)):
            seconds = scores["eval_seconds"] / count
            timing = {
                "eval_seconds": seconds,
                "eval_started": scores["eval_started"] + at * seconds,
            }
            rows.append({"trial": trial, **config, **timing})
            for name, values in result.items():
                if values.ndim == 1:
                    rows[-1][name] = values[at].item()
                elif name == "z" or result["member"][at]:
                    arrays.setdefault(name, {})[trial] = values[at]
        writer.add_shard(rows, arrays)
        first += count
    return len(paths)


def _forecast(problem: GapProblem | RelianceProblem, configs: runner.Configs) -> dict[str, Any]:
    """From a path with a tenth of the steps, taken here."""
    steps = problem.settings.steps
    short = problem.settings.model_copy(update={"steps": max(1, steps // 10)})
    objective, began = runner.objective_here(replace(problem, settings=short)), time.perf_counter()
    objective(problem.configs[len(problem.configs) // 2])
    seconds = (time.perf_counter() - began) * steps / short.steps
    task, outputs = problem.predictor.task, objective.reference()["outputs"]
    reference: dict[str, float] = {}
    for name in ("val", "test"):
        reference |= task.judge(outputs[f"{name}_{task.array}"], problem.splits[name], name)
    left = len(configs)
    return {
        "task": task.name,
        "reference": reference,
        "paths": left,
        "estimated_seconds": seconds * left,
    }
