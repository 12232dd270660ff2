"""From a contest's trained model and its cases to what the evaluators need."""

from dataclasses import replace

import numpy as np
import torch

from rayx.commands.contest.cases import CaseQueue
from rayx.commands.contest.last_layer import ends_in
from rayx.commands.contest.objective import ContestProblem
from rayx.commands.contest.plan import Plan, can_be_exact
from rayx.commands.contest.settings import ContestSettings
from rayx.core.errors import InputError
from rayx.core.feedback import notice
from rayx.core.outcomes import Outcomes
from rayx.film.gradients import Curvature, Gradients
from rayx.film.modulation import unprojected
from rayx.film.sites import Site, last_layer_site
from rayx.jobs.depth import Depth, choose_depth
from rayx.jobs.linearised import Linearised
from rayx.jobs.objective import Problem
from rayx.jobs.problem import set_up
from rayx.models.inference import default_device
from rayx.models.movables.additive import Weighted
from rayx.models.reference import Reference, example_inputs
from rayx.runs import Record, layout
from rayx.runs.arrays import undamaged


def problem_of(
    reference: Reference,
    sites: list[Site],
    queue: CaseQueue,
    settings: ContestSettings,
    earlier: Record | None,
    progress: bool,
) -> tuple[Reference, ContestProblem]:
    """The reference with its HCM head, and the problem. The queue's new cases get their chance of
    changing. Of train that has what the steps use, in
    their order, drawn by the samples' weights.
    """
    depth = choose_depth(reference, sites, settings, earlier)
    train = depth.train_of(reference.splits, None, settings.seed)
    reference, problem = set_up(reference, depth, train, settings, earlier, progress=progress)
    if queue.new:
        working = replace(reference, predictor=problem.predictor, splits=problem.splits)
        _add_chances(queue, working, reference, depth, settings.seed)
    problem, plan = _recorded(reference, problem, earlier) if earlier else _new(reference, problem)
    if not plan.to_convergence:
        train, count = problem.splits.train, max(1, settings.steps) * plan.step_samples
        count = min(count, len(train)) if train.weights is None else count
        used = Outcomes.of(train).drawn(count, np.random.default_rng([settings.seed, 7]))
        train = replace(train.take(used), weights=None)
        problem = replace(problem, splits=replace(problem.splits, train=train))
    cases = depth.features(queue.cases)
    return reference, ContestProblem(**vars(problem), plan=plan, cases=cases, raw=queue.raw)


def _add_chances(
    queue: CaseQueue, working: Reference, whole: Reference, depth: Depth, seed: int
) -> None:
    """Give the new cases their chance of changing, if that can be estimated."""
    assert queue.new
    try:
        estimator = Linearised(working, seed, whole)
    except InputError as error:
        notice(str(error))
        return
    queue.new.table["chance"] = estimator.estimate(depth.features(queue.new_cases))[0]
    queue.new.table["caveat"] = estimator.caveat


def _recorded(whole: Reference, problem: Problem, earlier: Record) -> tuple[Problem, Plan]:
    """The problem with the curvature that the run stored, and the run's plan."""
    plan = Plan.load(earlier.about.search["plan"])
    if not plan.to_convergence:
        with undamaged(earlier.root / layout.CURVATURE):
            curvature = Curvature.from_bytes(earlier.unchanged(layout.CURVATURE))
        problem = replace(problem, curvature=curvature)
    site, samples = problem.projection.sites[0], len(problem.splits.train)
    return problem, replace(plan, exact=plan.exact and can_be_exact(whole, site, samples))


def _new(whole: Reference, problem: Problem) -> tuple[Problem, Plan]:
    """The problem with its curvature, or else cut down to the last layer; and the plan for it."""
    predictor, train, settings = problem.predictor, problem.splits.train, problem.settings
    few = train.take(np.linspace(0, len(train) - 1, 16).astype(int))
    linear, sites = isinstance(predictor.model, Weighted), problem.projection.sites
    last = sites[0] if linear or sites[0].kind == "last" else None
    if not (last and (linear or ends_in(predictor, last, few.inputs))):
        gradients = Gradients(predictor, projection := unprojected(sites), train, default_device())
        if _gives_gradients(gradients, len(train), projection.dim):
            plan = Plan.for_network(predictor, train, settings.step_samples)
            curvature = Curvature.estimate(gradients, projection.dim, settings.seed, plan.probes)
            return replace(problem, curvature=curvature), plan
        last = last_layer_site(predictor.model, example_inputs(train, predictor.preprocess))
        if not (last and ends_in(predictor, last, few.inputs)):
            raise InputError(
                "The model gives no gradients, and its outputs do not come straight from an "
                "nn.Linear whose weights could move instead. Remove any no_grad(), detach() or "
                "NumPy from its forward pass, or use `rayx rashomon`, which needs no gradients."
            )
        notice("The model gives no gradients, so only the weights of its last layer move.")
    plan = Plan.for_last_layer(predictor, train, last, exact=can_be_exact(whole, last, len(train)))
    return replace(problem, projection=unprojected([last])), plan


def _gives_gradients(gradients: Gradients, samples: int, dim: int) -> bool:
    """Whether the first or the last output has a gradient. Either may be constant: the 0 beside a
    single logit, or a log-variance.
    """
    rows = np.linspace(0, samples - 1, 8).astype(int)
    return bool(gradients(rows, lambda raw, _: raw[:, [0, -1]], torch.zeros(dim)).any())
