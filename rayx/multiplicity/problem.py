"""From a Rashomon search's inputs to what its evaluators need, afresh or as a run recorded it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rayx.data.splitting import cut
from rayx.models.job import with_hcm_head
from rayx.models.reference import (
    Reference,
    fit,
)
from rayx.multiplicity.methods import Method
from rayx.multiplicity.objective import Problem
from rayx.multiplicity.reference import load_with_sites, with_measured_epsilon
from rayx.multiplicity.sensitivity import most_sensitive
from rayx.results.loading import load_head, load_projection
from rayx.runs.attempt import Attempt


def set_up(
    model: Any, sources: Mapping[str, Any], method: Method, attempt: Attempt, progress: bool
) -> tuple[Reference, Problem]:
    settings, earlier = method.settings, attempt.earlier
    reference, sites = load_with_sites(model, sources, settings, attempt)
    train = reference.splits.train
    reference = fit(reference, settings, progress=progress)
    settings = with_measured_epsilon(settings, reference)
    if method.train_samples and method.train_samples < len(train):
        train, _ = cut(replace(train, groups=None), method.train_samples, settings.seed)
    if earlier:
        projection, head = load_projection(earlier), load_head(earlier, None)
        reference = replace(
            reference, predictor=replace(reference.predictor, task=earlier.task, head=head)
        )
    else:
        if settings.top_sites:
            sites = most_sensitive(
                reference.predictor, sites, reference.splits.val, settings.top_sites, settings.seed
            )
        projection = method.projection(sites)
        reference = reference if settings.retrains else with_hcm_head(reference, train, settings)
    return reference, Problem(
        reference.predictor, projection, replace(reference.splits, train=train), settings
    )
