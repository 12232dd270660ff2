"""From a contest's inputs to what its evaluators need, afresh or as a run recorded it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import torch

from rayx.core.errors import InputError
from rayx.core.feedback import notice
from rayx.data import Split
from rayx.film.gradients import Curvature, Gradients
from rayx.film.modulation import Direct, unprojected
from rayx.film.sites import Site, last_layer_site
from rayx.models.inference import default_device
from rayx.models.job import with_hcm_head
from rayx.models.reference import Reference, example_inputs, fit
from rayx.multiplicity.contesting.last_layer import ends_in
from rayx.multiplicity.contesting.plan import Plan
from rayx.multiplicity.reference import with_measured_epsilon
from rayx.results.loading import load_head, load_projection
from rayx.runs import Record, layout
from rayx.runs.arrays import undamaged
from rayx.settings import ContestSettings


class Ground(NamedTuple):
    """What all the cases of a run share."""

    reference: Reference
    settings: ContestSettings
    projection: Direct
    plan: Plan
    curvature: Curvature | None

    @property
    def train(self) -> Split:
        """What the steps use, in their order."""
        train, plan, settings = self.reference.splits.train, self.plan, self.settings
        if plan.outright:
            return train
        order = np.random.default_rng([settings.seed, 7]).permutation(len(train))
        return train.take(order[: max(1, settings.steps) * plan.step_samples])


def recorded(reference: Reference, settings: ContestSettings, earlier: Record) -> Ground:
    predictor = replace(reference.predictor, task=earlier.task, head=load_head(earlier, None))
    plan = Plan(**earlier.about.search["plan"])
    with undamaged(file := earlier.root / layout.CURVATURE):
        curvature = None if plan.outright else Curvature.from_bytes(file.read())
    projection = cast(Direct, load_projection(earlier))
    return Ground(replace(reference, predictor=predictor), settings, projection, plan, curvature)


def afresh(
    reference: Reference, sites: list[Site], settings: ContestSettings, progress: bool
) -> Ground:
    reference, train = fit(reference, settings, progress=progress), reference.splits.train
    settings = with_measured_epsilon(settings, reference)
    reference = with_hcm_head(reference, train, settings)
    predictor, example = reference.predictor, example_inputs(train, reference.preprocess)
    few = train.take(np.linspace(0, len(train) - 1, 16).astype(int))
    last = sites[0] if sites[0].kind == "last" else None
    if not (last and ends_in(predictor, last, few.inputs)):
        gradients = Gradients(predictor, projection := unprojected(sites), train, default_device())
        if _gives_gradients(gradients, len(train), projection.dim):
            plan = Plan.for_network(predictor, train, settings.step_samples)
            how: Mapping[str, Any] = {"seed": settings.seed, "count": plan.probes}
            curvature = Curvature.estimate(gradients, len(train), projection.dim, **how)
            return Ground(reference, settings, projection, plan, curvature)
        last = last_layer_site(reference.model, example)
        if not (last and ends_in(predictor, last, few.inputs)):
            raise InputError(
                "The model gives no gradients, and its outputs do not come straight from an "
                "nn.Linear whose weights could move instead. Remove any no_grad(), detach() or "
                "NumPy from its forward pass, or use `rayx rashomon`, which needs no gradients."
            )
        notice("The model gives no gradients, so only the weights of its last layer move.")
    plan = Plan.for_last_layer(predictor, train, last.channels)
    return Ground(reference, settings, unprojected([last]), plan, None)


def _gives_gradients(gradients: Gradients, samples: int, dim: int) -> bool:
    rows = np.linspace(0, samples - 1, 8).astype(int)
    return bool(gradients(rows, lambda raw, _: raw[:, -1], torch.zeros(dim)).any())
