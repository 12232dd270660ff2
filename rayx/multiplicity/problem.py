"""From a Rashomon search's inputs to what its evaluators need, afresh or as a run recorded it."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from rayx.analysis.bounds import bounds_of, loss_bound
from rayx.core.errors import InputError
from rayx.data.splitting import cut
from rayx.film import find_sites
from rayx.models.architecture import Architecture
from rayx.models.checkpoints import Checkpoint, from_safetensors, plain_state
from rayx.models.job import with_hcm_head
from rayx.models.reference import (
    Reference,
    example_inputs,
    fit,
    load_reference,
)
from rayx.multiplicity.methods import Method
from rayx.multiplicity.objective import Problem
from rayx.multiplicity.sensitivity import most_sensitive
from rayx.results.loading import load_head, load_projection
from rayx.runs import Record, layout
from rayx.runs.attempt import Attempt


def set_up(
    model: Any, sources: Mapping[str, Any], method: Method, attempt: Attempt, progress: bool
) -> tuple[Reference, Problem]:
    settings, earlier, architecture = method.settings, attempt.earlier, Architecture.of(model)
    stored = _stored_weights(earlier) if earlier else None
    # A model that came trained from the user's function comes from there again, to be compared.
    came_trained = (
        earlier
        and architecture.family == "user"
        and "weights" not in (earlier.about.sources or ["weights"])
    )
    if sources["weights"] is None and not came_trained:
        sources = {**sources, "weights": stored}
    reference = load_reference(architecture, sources, settings)
    attempt.check_data(reference.splits)
    if stored:
        _same_weights(reference, stored)
    task, train = reference.predictor.task, reference.splits.train
    bounds_of(task, settings.within, loss_bound(task, settings.epsilon, settings.bound))
    example = example_inputs(train, reference.preprocess)
    sites = find_sites(reference.model, example, patterns=settings.sites, skips=settings.skips)
    reference = fit(reference, settings, progress=progress)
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


def _stored_weights(earlier: Record) -> Checkpoint:
    file = earlier.root / layout.WEIGHTS
    content = file.read() if file.is_file() else b""
    if hashlib.sha256(content).hexdigest() != earlier.about.model.fingerprint:
        raise InputError(
            f"The weights in {file} have changed or gone, so the run cannot go on. Put them back."
        )
    return from_safetensors("the run", content)


def _same_weights(reference: Reference, stored: Checkpoint) -> None:
    own = plain_state(reference.model)
    if own.keys() != stored.tensors.keys() or not all(
        torch.equal(own[key], stored.tensors[key]) for key in own
    ):
        raise InputError(
            "The model's weights have changed since the run was started, so it cannot go on. Give "
            "the ones that it was started with (the run folder itself serves as "
            "--weights), or choose a new --out."
        )
