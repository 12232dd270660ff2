"""From a Rashomon search's inputs to what its evaluators need, afresh or as a run recorded it."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from rayx.data import read_data
from rayx.data.split import SPLIT_NAMES
from rayx.data.splitting import cut
from rayx.errors import InputError
from rayx.film import Projection, find_sites
from rayx.film.objective import Problem
from rayx.film.sensitivity import most_sensitive
from rayx.jobs.attempt import Attempt
from rayx.jobs.multiplicity.methods import Method
from rayx.jobs.training import post_hoc_head, with_foreign
from rayx.models.architecture import Architecture
from rayx.models.checkpoints import Checkpoint, from_safetensors, plain_state, read_checkpoint
from rayx.models.heads import PostHocHead
from rayx.models.reference import Reference, example_inputs, fit, prepare, reading_for
from rayx.runs import Record, layout


def set_up(
    model: Any,
    inputs: Mapping[str, Any],
    method: Method,
    attempt: Attempt,
    progress: bool,
) -> tuple[Reference, Problem]:
    settings = method.settings
    earlier, weights, architecture = attempt.earlier, inputs["weights"], Architecture.of(model)
    stored = _stored_weights(earlier) if earlier else None
    # A model that came trained from the user's function comes from there again, to be compared.
    if (
        earlier
        and weights is None
        and (
            architecture.family != "user"
            or "weights" in earlier.manifest.get("sources", ["weights"])
        )
    ):
        weights = stored
    weights = None if weights is None else read_checkpoint(weights)
    reading = reading_for(architecture, weights, settings)
    data = read_data(inputs["data"], val=inputs["val"], test=inputs["test"], reading=reading)
    reference = with_foreign(prepare(architecture, data, settings, weights=weights), inputs["ood"])
    attempt.same_data(reference.splits)
    if stored:
        _same_weights(reference, stored)
    splits = {name: reference.splits[name] for name in SPLIT_NAMES}
    splits |= {"ood": reference.splits.ood} if reference.splits.ood else {}
    example = example_inputs(splits["train"], reference.preprocess)
    sites = find_sites(reference.model, example, patterns=settings.sites, skips=settings.skips)
    reference = fit(reference, settings, progress=progress)
    retrains = settings.method == "retrain"
    wanted = settings.fitness_samples or method.fitness_samples
    if wanted and wanted < len(splits["train"]) and not retrains:
        splits["train"], _ = cut(replace(splits["train"], groups=None), wanted, settings.seed)
    if earlier:
        projection = Projection.from_bytes((earlier.root / layout.FILM).read())
        file = earlier.root / layout.head_file(None)
        head = PostHocHead.from_bytes(file.read()) if file.is_file() else None
    else:
        if settings.top_sites:
            sites = most_sensitive(
                reference.model,
                sites,
                splits["val"],
                reference.preprocess,
                settings.top_sites,
                settings.seed,
            )
        projection = method.projection(sites)
        # A retrained model has other features, which the reference's head could not read.
        head = None if retrains else post_hoc_head(reference, splits["train"], settings)
    return reference, Problem(
        reference.model,
        projection,
        splits,
        reference.preprocess,
        reference.class_weights,
        settings,
        head,
    )


def _stored_weights(earlier: Record) -> Checkpoint:
    file = earlier.root / layout.WEIGHTS
    content = file.read() if file.is_file() else b""
    if hashlib.sha256(content).hexdigest() != earlier.manifest["model"]["fingerprint"]:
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
