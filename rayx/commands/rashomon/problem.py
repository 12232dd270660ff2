"""From a Rashomon search's inputs to what its evaluators need, afresh or as a run recorded it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from rayx.commands.rashomon.methods import Method
from rayx.commands.rashomon.sensitivity import most_sensitive
from rayx.commands.rashomon.settings import RashomonSettings
from rayx.core.errors import InputError
from rayx.core.feedback import notice, progress_bar
from rayx.data import Split
from rayx.data.split import count_of
from rayx.film.gradients import Curvature, Gradients
from rayx.film.modulation import Direct
from rayx.film.sites import Site
from rayx.jobs.attempt import Attempt
from rayx.jobs.depth import TRAIN_SAMPLES, Depth, choose_depth
from rayx.jobs.objective import Problem
from rayx.jobs.problem import set_up, sites_of
from rayx.jobs.reference import load, trained
from rayx.models.architecture import Architecture
from rayx.models.inference import default_device
from rayx.models.model import Model
from rayx.models.reference import Reference
from rayx.runs import Record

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
    """The trained model, how much of it moves, and the samples of train that the search uses."""
    settings, earlier = method.settings, attempt.earlier
    reference = load(model, sources, settings, attempt)
    sites = sites_of(reference, settings)
    _check_method(settings, reference.architecture, sites)
    seconds = 60 * (settings.minutes or math.inf) * _TRAIN_SHARE
    reference = trained(
        reference, settings, earlier, progress, _CHECK_SECONDS if check else seconds
    )
    if settings.top_sites and not earlier:
        sites = most_sensitive(
            reference.predictor, sites, reference.splits.val, settings.top_sites, settings.seed
        )
    depth = Depth(sites)
    if settings.modulates:
        free = method.chooses_depth and not settings.top_sites
        depth = choose_depth(reference, sites, settings, earlier, free=free)
    most = method.train_samples or len(reference.splits.train)
    if earlier:
        most = earlier.about.search.get("train_samples", most)
    elif depth.shortcut and method.chooses_depth:
        most = settings.fitness_samples or _affordable(reference, depth, settings.minutes, most)
    return reference, depth, depth.train_of(reference.splits, most, settings.seed)


def _check_method(settings: RashomonSettings, model: Architecture, sites: list[Site]) -> None:
    if settings.retrains and isinstance(model, Model) and not model.trains_as_network:
        raise InputError(
            f"--method retrain trains networks, and cannot fit a {model} as its own library "
            "would. Leave it out, and rayx moves the fitted model's weights or leaves."
        )
    if settings.method.endswith("dropout") and not settings.modulates and sites[0].kind == "leaves":
        raise InputError(f"A {model} has no layers of weights to mask. Leave out --dropout-on.")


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


def problem_of(
    reference: Reference,
    depth: Depth,
    train: Split,
    method: Method,
    earlier: Record | None,
    progress: bool,
) -> tuple[Reference, Problem]:
    """The reference with its HCM head, and what the evaluators of `method` need."""
    how: Any = {"project": method.projection, "with_head": not method.settings.retrains}
    reference, problem = set_up(
        reference, depth, train, method.settings, earlier, progress=progress, **how
    )
    if depth.shortcut and method.chooses_depth:
        problem = replace(problem, curvature=_curvature(problem, depth.shortcut.work, progress))
    return reference, problem


def _curvature(problem: Problem, work: float, progress: bool) -> Curvature | None:
    """The curvature of a large model's tail. The more `work` a sample is, the fewer the probes."""
    projection, train = cast(Direct, problem.projection), problem.splits.train
    gradients = Gradients(problem.predictor, projection, train, default_device())
    count, seed = int(np.clip(_PROBE_WORK / work, 128, 512)), problem.settings.seed
    with progress_bar("Measuring the curvature", count, show=progress) as advance:
        step = partial(advance, 1, "probes")
        found = Curvature.estimate(gradients, projection.dim, seed, count, step)
    return found if gradients.available else None
