"""From a trained model to what the evaluators of a search among equally good models need."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rayx.analysis.bounds import bounds_of, loss_bound
from rayx.core.errors import InputError
from rayx.core.feedback import notice
from rayx.data import Split
from rayx.film.modulation import Projection, unprojected
from rayx.film.sites import Site, find_sites, foldable
from rayx.jobs.attempt import where_from
from rayx.jobs.depth import Depth
from rayx.jobs.loading import load_head, load_projection
from rayx.jobs.objective import Own, Problem
from rayx.jobs.writing import with_hcm_head, write_reference
from rayx.models.reference import Reference, example_inputs
from rayx.runs import Record, RunWriter, layout
from rayx.settings.equally_good import EquallyGoodSettings


def sites_of(reference: Reference, settings: EquallyGoodSettings) -> list[Site]:
    """The sites that may move, once the bounds are seen to suit the model's task."""
    task, preprocess = reference.predictor.task, reference.preprocess
    bounds_of(task, settings.within, loss_bound(task, 1))
    example = example_inputs(reference.splits.train, preprocess, 8 if preprocess.tokens else 64)
    sites = find_sites(reference.model, example, patterns=settings.sites, skips=settings.skips)
    # A text model is exported only as weights of its own class.
    return foldable(reference.model, sites) if preprocess.tokens else sites


def set_up(
    reference: Reference,
    depth: Depth,
    train: Split,
    settings: Own,
    earlier: Record | None,
    *,
    progress: bool,
    project: Callable[[list[Site]], Projection] = unprojected,
    with_head: bool = True,
) -> tuple[Reference, Problem[Own]]:
    """The trained `reference` with its HCM head, and the problem of moving it to that `depth` on
    those samples of `train`. A run that goes on keeps its `earlier` projection and head.
    """
    working = depth.working(reference, train, progress=progress)
    if earlier:
        projection = load_projection(earlier)
        predictor = replace(working.predictor, head=load_head(earlier, None))
    else:
        settings, projection = _with_measured_epsilon(settings, working), project(depth.sites)
        if with_head:
            working = with_hcm_head(working, working.splits.train, settings)
        predictor = working.predictor
    # A tail keeps its modules' names, so its head fits the whole model.
    reference = replace(reference, predictor=replace(reference.predictor, head=predictor.head))
    return reference, Problem(predictor, projection, working.splits, settings)


def write_start(
    writer: RunWriter,
    reference: Reference,
    problem: Problem,
    outputs: dict[str, np.ndarray],
    sources: Mapping[str, Any],
    search: Mapping[str, Any],
) -> dict[str, Any]:
    """Store the projection, and the whole `reference` with its `outputs`. Returns the entries of
    the manifest, whose `search` gains the names of the sites.
    """
    writer.add_file(layout.FILM, problem.projection.to_bytes())
    return {
        **write_reference(writer, reference, outputs, problem.settings),
        "search": {**search, "sites": [site.name for site in problem.projection.sites]},
        "sources": where_from(**sources),
    }


def _with_measured_epsilon(settings: Own, reference: Reference) -> Own:
    """`settings`, with one standard error of the validation loss in place of --epsilon auto."""
    if settings.epsilon != "auto":
        return settings
    predictor, val = reference.predictor, reference.splits.val
    bound = loss_bound(predictor.task, 1, settings.bound)
    noise = bound.noise(predictor.outputs(val.inputs), val)
    if noise == math.inf:
        raise InputError("The validation data is one group of --split-by. Give --epsilon a number.")
    if not (epsilon := float(f"{noise:.2g}")) > 0:
        raise InputError("Every validation sample has the same loss. Give --epsilon a number.")
    notice(f"ε is {epsilon:g}: one standard error of the loss on {len(val):,} validation samples.")
    return settings.with_epsilon(epsilon)
