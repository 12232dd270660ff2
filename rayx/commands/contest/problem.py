"""From a contest's inputs to what its evaluators need, afresh or as a run recorded it."""

from dataclasses import asdict, replace
from typing import Any, NamedTuple, cast

import numpy as np
import torch

from rayx.commands.contest.cases import Docket
from rayx.commands.contest.last_layer import ends_in
from rayx.commands.contest.objective import ContestProblem
from rayx.commands.contest.plan import Plan, can_be_exact
from rayx.commands.contest.settings import ContestSettings
from rayx.core.errors import InputError
from rayx.core.feedback import notice
from rayx.core.outcomes import Outcomes
from rayx.film.gradients import Curvature, Gradients
from rayx.film.modulation import Direct, unprojected
from rayx.film.sites import Site, last_layer_site
from rayx.jobs.depth import Depth, choose_depth, with_head_of
from rayx.jobs.loading import load_head, load_projection
from rayx.jobs.reference import with_measured_epsilon
from rayx.jobs.writing import with_hcm_head, write_reference
from rayx.models.inference import default_device
from rayx.models.movables.additive import Weighted
from rayx.models.reference import Reference, example_inputs, fit
from rayx.runs import Record, RunWriter, layout
from rayx.runs.arrays import undamaged

_KEPT_BYTES = 2**26


class Ground(NamedTuple):
    """What all the cases of a run share."""

    reference: Reference
    settings: ContestSettings
    projection: Direct
    plan: Plan
    curvature: Curvature | None
    depth: Depth
    whole: Reference
    """`reference` is what the search runs, which may be only the tail of this."""

    @property
    def keep(self) -> int:
        """How many witnesses have their whole outputs stored."""
        splits, width = self.reference.splits, self.reference.predictor.task.width
        each = 4 * (width + 3) * (len(splits.val) + len(splits.test))
        return _KEPT_BYTES // each if self.settings.keep is None else self.settings.keep

    def problem(self, docket: Docket) -> ContestProblem:
        """Of train it has what the steps use, in their order. Those are drawn by their weights."""
        (reference, settings, projection, plan, curvature, depth, _), splits = (
            self,
            self.reference.splits,
        )
        if not plan.outright:
            train, count = splits.train, max(1, settings.steps) * plan.step_samples
            count = min(count, len(train)) if train.weights is None else count
            used = Outcomes.of(train).drawn(count, np.random.default_rng([settings.seed, 7]))
            splits = replace(splits, train=replace(train.take(used), weights=None))
        shared = reference.predictor, projection, splits, settings
        return ContestProblem(*shared, plan, curvature, depth.features(docket.cases), docket.raw)

    def write(self, writer: RunWriter, outputs: dict[str, np.ndarray]) -> dict[str, Any]:
        """Returns its entries for the manifest."""
        writer.add_file(layout.FILM, self.projection.to_bytes())
        if self.curvature:
            writer.add_file(layout.CURVATURE, self.curvature.to_bytes())
        sites = [site.name for site in self.projection.sites]
        return {
            **write_reference(writer, self.whole, outputs, self.settings),
            "search": {"plan": asdict(self.plan), "sites": sites},
        }


def _working(
    whole: Reference, depth: Depth, settings: ContestSettings, progress: bool
) -> Reference:
    return depth.working(
        whole, depth.train_of(whole.splits, None, settings.seed), progress=progress
    )


def recorded(
    whole: Reference, settings: ContestSettings, earlier: Record, progress: bool
) -> Ground:
    predictor = replace(whole.predictor, task=earlier.task, head=load_head(earlier, None))
    whole = replace(whole, predictor=predictor)
    plan = Plan(**earlier.about.search["plan"])
    with undamaged(earlier.root / layout.CURVATURE):
        curvature = (
            None if plan.outright else Curvature.from_bytes(earlier.unchanged(layout.CURVATURE))
        )
    projection = cast(Direct, load_projection(earlier))
    depth = choose_depth(whole, (), settings, recorded=projection.sites)
    working = _working(whole, depth, settings, progress)
    exact = plan.exact and can_be_exact(whole, projection.sites[0], len(working.splits.train))
    plan = replace(plan, exact=exact)
    return Ground(working, settings, projection, plan, curvature, depth, whole)


def afresh(
    reference: Reference, sites: list[Site], settings: ContestSettings, progress: bool
) -> Ground:
    whole = fit(reference, settings, progress=progress)
    depth = choose_depth(whole, sites, settings)
    reference, sites = _working(whole, depth, settings, progress), depth.sites
    train = reference.splits.train
    settings = with_measured_epsilon(settings, reference)
    reference = with_hcm_head(reference, train, settings)
    whole = with_head_of(reference, whole)
    predictor, example = reference.predictor, example_inputs(train, reference.preprocess)
    few = train.take(np.linspace(0, len(train) - 1, 16).astype(int))
    linear = isinstance(predictor.model, Weighted)
    last = sites[0] if linear or sites[0].kind == "last" else None
    if not (last and (linear or ends_in(predictor, last, few.inputs))):
        gradients = Gradients(predictor, projection := unprojected(sites), train, default_device())
        if _gives_gradients(gradients, len(train), projection.dim):
            plan = Plan.for_network(predictor, train, settings.step_samples)
            curvature = Curvature.estimate(gradients, projection.dim, settings.seed, plan.probes)
            return Ground(reference, settings, projection, plan, curvature, depth, whole)
        last = last_layer_site(reference.model, example)
        if not (last and ends_in(predictor, last, few.inputs)):
            raise InputError(
                "The model gives no gradients, and its outputs do not come straight from an "
                "nn.Linear whose weights could move instead. Remove any no_grad(), detach() or "
                "NumPy from its forward pass, or use `rayx rashomon`, which needs no gradients."
            )
        notice("The model gives no gradients, so only the weights of its last layer move.")
    plan = Plan.for_last_layer(predictor, train, last, exact=can_be_exact(whole, last, len(train)))
    return Ground(reference, settings, unprojected([last]), plan, None, depth, whole)


def _gives_gradients(gradients: Gradients, samples: int, dim: int) -> bool:
    """Either end of the outputs may be constant: the 0 beside a single logit, or a log-variance."""
    rows = np.linspace(0, samples - 1, 8).astype(int)
    return bool(gradients(rows, lambda raw, _: raw[:, [0, -1]], torch.zeros(dim)).any())
