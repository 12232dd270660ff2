"""`rayx alternatives`: is an equally good model fairer, and must it rely on this column?"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rayx.analysis.bounds.accuracy import WeightedAccuracy
from rayx.cluster.evaluations import Evaluation
from rayx.commands.alternatives.gaps import PATHS, GapObjective, GapProblem
from rayx.commands.alternatives.protected import columns_of, read_groups, terms_of
from rayx.commands.alternatives.reliance import (
    ENDS,
    RelianceObjective,
    RelianceProblem,
    cells_by_split,
    columns_named,
)
from rayx.commands.alternatives.results import alternatives_in
from rayx.commands.alternatives.settings import (
    USUAL_BOUND,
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
from rayx.jobs.attempt import Attempt
from rayx.jobs.depth import choose_depth
from rayx.jobs.forecast import Forecast, allocation_here, held_out_metrics, probe
from rayx.jobs.problem import set_up, sites_of, write_start
from rayx.jobs.reference import load, trained
from rayx.jobs.runner import Runner, unbatched
from rayx.jobs.spreading import spread_passes
from rayx.models.reference import Reference, example_inputs
from rayx.runs import Record, RunWriter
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
        settings = attempt.continued(_with_default_bounds(settings, earlier, usual=usual))
        if not earlier and (protected is None) == (settings.reliance is None):
            raise InputError("Give either --protected COLUMN or --reliance. A run answers one.")
        withheld = columns_of(protected)
        reference = load(model, sources, settings, attempt, in_sample=True, withheld=withheld)
        sites = sites_of(reference, settings)
        if not earlier and WeightedAccuracy.differs(reference.predictor.task):
            settings = _for_unequal_costs(settings, usual=usual)
        with spread_passes(settings, attempt, check=check):
            reference, whole = _runner(reference, sites, protected, settings, earlier, progress)
        done = set(earlier.trials.get("number", ())) if earlier else set()
        problem, left = whole.problem, [own for own in whole.configs if own["number"] not in done]
        if check:
            return _forecast(whole, len(left)).summary(attempt.notices)
        if not left and (finished := attempt.finished()):
            return finished
        if left:
            reference.architecture.check_form()
        with replace(whole, configs=left).started() as workers:

            def describe(writer: RunWriter) -> dict[str, Any]:
                search = {"protected": terms_of(protected), "paths": len(whole.configs)}
                if isinstance(problem, GapProblem):
                    search |= problem.groups.write(writer)
                else:
                    search["columns"] = [config["column"] for config in whole.configs]
                return write_start(writer, reference, problem, workers.outputs, sources, search)

            writer = attempt.begin(describe, workers.about)
            with progress_bar("Searching", len(left), show=progress) as advance:
                usage = workers.run(writer.root, lambda new: advance(_write(writer, new), "paths"))
        found = alternatives_in(Record(writer.root))
        writer.add_file(found.table_name, csv_bytes(found.written, header=True))
        return attempt.finish(
            found.measures(), **usage, search_seconds=search_seconds(found.trials)
        )


def _with_default_bounds(
    settings: AlternativesSettings, earlier: Record | None, *, usual: bool
) -> AlternativesSettings:
    """`settings` with the bounds that go without saying. A run goes on with those that it had."""
    choices = (USUAL_BOUND, USUAL_WEIGHTED_BOUNDS, {}) if usual else ({},)
    each = [settings.with_bounds(defaults) for defaults in choices]
    recorded = earlier.about.settings.get("within") if earlier else None
    return next((own for own in each if own.within == recorded), each[0])


def _for_unequal_costs(settings: AlternativesSettings, *, usual: bool) -> AlternativesSettings:
    """`settings` with the weighted accuracy among the usual bounds. Under a threshold or class
    weights, deciding for the common class raises the plain accuracy.
    """
    if usual:
        return settings.with_bounds(USUAL_WEIGHTED_BOUNDS)
    if not settings.reliance and set(settings.within or ["loss"]) <= {"accuracy", "auc"}:
        notice(
            "These bounds ignore your model's threshold and class weights, so a model may close "
            "the gap by deciding alike for everyone. To prevent that, add weighted_accuracy=0.01 "
            "to --within."
        )
    return settings


def _runner(
    reference: Reference,
    sites: list[Site],
    protected: Any,
    settings: AlternativesSettings,
    earlier: Record | None,
    progress: bool,
) -> tuple[Reference, Runner]:
    """The trained reference, and all the paths to take. The question is checked before training."""
    splits, encoder = reference.splits, reference.architecture.encoder
    names = settings.reliance and columns_named(settings.reliance, splits)
    groups = None if names else _groups(protected, reference, settings, earlier)
    reference = trained(reference, settings, earlier, progress)
    depth = choose_depth(reference, sites, settings, earlier)
    depth = replace(depth, shortcut=None) if names else depth  # A shuffled column changes it all.
    rows: Any = slice(None)
    if depth.shortcut:
        rows = np.random.default_rng(settings.seed).permutation(len(splits.train))[:_TRAIN_SAMPLES]
    train, project = splits.train.take(rows), partial(_with_last_layer, reference)
    reference, shared = set_up(
        reference, depth, train, settings, earlier, progress=progress, project=project
    )
    if groups:
        gaps = GapProblem(**vars(shared), groups=groups, rows=rows)
        paths = [{"number": at, **path} for at, path in enumerate(PATHS)]
        return reference, Runner(GapObjective, gaps, paths, settings, "models")
    assert names
    (columns, wanted), cells = names, cells_by_split(splits, encoder)
    problem = RelianceProblem(**vars(shared), names=columns, encoder=encoder, cells=cells)
    paths = [{"number": at, "column": name} for at, name in enumerate(wanted)]
    return reference, Runner(RelianceObjective, problem, paths, settings, "models")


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


def _with_last_layer(reference: Reference, sites: list[Site]) -> Projection:
    """The sites and the last layer, so that a mere change of threshold is among the models."""
    example = example_inputs(reference.splits.train, reference.preprocess)
    last = None if sites[-1].linear else last_layer_site(reference.model, example)
    return unprojected([*sites, last] if last else sites)


def _write(writer: RunWriter, paths: list[Evaluation]) -> int:
    """Write a shard for each path. Every model keeps its z, and a member its outputs too."""
    first = len(Record(writer.root).trials)
    for path in paths:
        if not path.arrays:
            raise InputError(f"The search failed: {path.scores.get('failure')}")
        if "column" in path.config:  # Evaluators return no arrays of text.
            path.arrays["end"] = np.array(ENDS)
        trials = range(first, first + len(path.arrays["z"]))
        writer.add_trials([*unbatched(path, trials, path.config, partial(_is_stored, path))])
        first = trials.stop
    return len(paths)


def _is_stored(path: Evaluation, name: str, at: int) -> bool:
    return path.arrays[name].ndim == 1 or name == "z" or path.arrays["member"][at]


def _forecast(whole: Runner, left: int) -> Forecast:
    """The cost of the paths that are `left`, from one with a tenth of the steps, taken here."""
    problem, middle = whole.problem, whole.configs[len(whole.configs) // 2]
    steps, task = problem.settings.steps, problem.predictor.task
    short = problem.settings.model_copy(update={"steps": max(1, steps // 10)})
    quick = replace(problem, settings=short)
    objective, seconds = probe(whole.objective, quick, middle, allocation_here(short))
    metrics = held_out_metrics(task, objective.reference().outputs, problem.splits)
    total = seconds * steps / short.steps * left
    return Forecast({"paths": left}, total, task=task, reference=metrics)
