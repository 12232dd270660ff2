"""From a Rashomon search's inputs to what its evaluators need, afresh or as a run recorded it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from rayx.commands.rashomon.methods import Method
from rayx.commands.rashomon.sensitivity import most_sensitive
from rayx.core.feedback import notice, progress_bar
from rayx.data import Split
from rayx.data.split import count_of
from rayx.film.gradients import Curvature, Gradients
from rayx.film.modulation import Direct
from rayx.jobs.attempt import Attempt
from rayx.jobs.depth import TRAIN_SAMPLES, Depth, choose_depth, with_head_of
from rayx.jobs.loading import load_head, load_projection
from rayx.jobs.objective import Problem
from rayx.jobs.reference import load_with_sites, with_measured_epsilon
from rayx.jobs.writing import with_hcm_head
from rayx.models.inference import default_device
from rayx.models.reference import (
    Reference,
    fit,
)

_TRAIN_SHARE, _CHECK_SECONDS, _PROBE_WORK = 0.25, 3, 2e10


def planned(
    model: Any,
    sources: Mapping[str, Any],
    method: Method,
    attempt: Attempt,
    progress: bool,
    *,
    check: bool,
) -> tuple[Reference, Depth, Split]:
    """The trained model, how much of it moves, and the samples of train that steer."""
    settings, earlier = method.settings, attempt.earlier
    reference, sites = load_with_sites(model, sources, settings, attempt)
    seconds = 60 * (settings.minutes or math.inf) * _TRAIN_SHARE
    reference = fit(
        reference, settings, progress=progress, seconds=_CHECK_SECONDS if check else seconds
    )
    if earlier:
        reference = replace(reference, predictor=replace(reference.predictor, task=earlier.task))
    elif settings.top_sites:
        sites = most_sensitive(
            reference.predictor, sites, reference.splits.val, settings.top_sites, settings.seed
        )
    if not settings.modulates:
        depth = Depth(sites)
    elif earlier:
        depth = choose_depth(reference, sites, settings, recorded=load_projection(earlier).sites)
    else:
        free = method.chooses_depth and not settings.top_sites
        depth = choose_depth(reference, sites, settings, free=free)
    most = method.train_samples or len(reference.splits.train)
    if earlier:
        most = earlier.about.search.get("train_samples", most)
    elif depth.shortcut and method.chooses_depth:
        most = settings.fitness_samples or _affordable(reference, depth, settings.minutes, most)
    return reference, depth, depth.train_of(reference.splits, most, settings.seed)


def _affordable(reference: Reference, depth: Depth, minutes: float | None, most: int) -> int:
    """How many samples of train to run through the fixed layers."""
    if not minutes:
        return TRAIN_SAMPLES
    splits, seconds = reference.splits, depth.pace(reference.predictor, reference.splits.val).whole
    count = min(int(np.clip(60 * minutes * _TRAIN_SHARE / seconds, 256, most)), len(splits.train))
    if reference.entering and len(reference.entering[1]) < len(splits.train):
        count = min(count, TRAIN_SAMPLES // 2)  # Its head has had that share of the time.
    fixed = seconds * (count + sum(map(count_of, splits.held_out.values())))
    notice(
        f"To fit --minutes {minutes:g}, {count:,} samples of train steer the search. With the "
        f"held-out ones they take about {fixed / 60:.1f} minutes, and candidates get the rest."
    )
    return count


def set_up(
    reference: Reference,
    depth: Depth,
    train: Split,
    method: Method,
    attempt: Attempt,
    progress: bool,
) -> tuple[Reference, Problem]:
    working, earlier = depth.working(reference, train, progress=progress), attempt.earlier
    settings = with_measured_epsilon(method.settings, working)
    if earlier:
        projection, head = load_projection(earlier), load_head(earlier, None)
        working = replace(working, predictor=replace(working.predictor, head=head))
    else:
        projection = method.projection(depth.sites)
        if not settings.retrains:
            working = with_hcm_head(working, working.splits.train, settings)
    problem = Problem(working.predictor, projection, working.splits, settings)
    if depth.shortcut and method.chooses_depth:
        problem = replace(problem, shared=_curvature(problem, depth.shortcut.work, progress))
    return with_head_of(working, reference), problem


def _curvature(problem: Problem, work: float, progress: bool) -> Curvature | None:
    """A tail is small enough for the driver, and a dearer one gets fewer probes."""
    projection, train = cast(Direct, problem.projection), problem.splits.train
    gradients = Gradients(problem.predictor, projection, train, default_device())
    count, seed = int(np.clip(_PROBE_WORK / work, 128, 512)), problem.settings.seed
    with progress_bar("Measuring the curvature", count, show=progress) as advance:
        step = partial(advance, 1, "probes")
        found = Curvature.estimate(gradients, projection.dim, seed, count, step)
    return found if gradients.available else None
