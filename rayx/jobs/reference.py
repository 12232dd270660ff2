"""The model that a search or a contest starts from: afresh, or as a run recorded it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from rayx.analysis.bounds import bounds_of, loss_bound
from rayx.commands.alternatives.settings import AlternativesSettings
from rayx.commands.contest.settings import ContestSettings
from rayx.commands.rashomon.settings import RashomonSettings
from rayx.core.errors import InputError
from rayx.core.feedback import notice
from rayx.film import Site, find_sites
from rayx.film.sites import foldable
from rayx.jobs.attempt import Attempt
from rayx.jobs.loading import architecture_of, check_outputs, load_checkpoint
from rayx.models.architecture import Architecture
from rayx.models.checkpoints import Checkpoint, has_weights
from rayx.models.kinds import model_of
from rayx.models.model import Model
from rayx.models.reference import (
    Reference,
    example_inputs,
    load_reference,
)
from rayx.settings import BoundSettings

Own = TypeVar("Own", bound=BoundSettings)


def load_with_sites(
    model: Any,
    sources: Mapping[str, Any],
    settings: RashomonSettings | ContestSettings | AlternativesSettings,
    attempt: Attempt,
    *,
    in_sample: bool = False,
    withheld: Sequence[str] = (),
) -> tuple[Reference, list[Site]]:
    """Checked, also against the run if that is to go on, but not yet trained."""
    earlier, architecture = attempt.earlier, model_of(model, settings.seed, settings.text)
    if earlier and architecture.encoder:
        architecture_of(earlier, architecture)  # It is laid out as the run has it.
    stored = load_checkpoint(earlier) if earlier else None
    # A model that came trained from the user's function comes from there again, to be compared.
    came_trained = (
        earlier
        and architecture.family == "user"
        and "weights" not in (earlier.about.sources or ["weights"])
    )
    if sources["weights"] is None and not came_trained:
        sources = {**sources, "weights": stored}
    reference = load_reference(
        architecture,
        sources,
        settings,
        in_sample=in_sample,
        goes_on=bool(earlier),
        withheld=withheld,
    )
    attempt.check_data(reference.splits)
    if earlier and stored:
        _same_weights(reference, stored)
        predictor = replace(reference.predictor, task=earlier.task)
        check_outputs(predictor, reference.splits.val, earlier.reference("val"), earlier)
    task = reference.predictor.task
    bounds_of(task, settings.within, loss_bound(task, 1))
    count = 8 if reference.preprocess.tokens else 64
    example = example_inputs(reference.splits.train, reference.preprocess, count)
    sites = find_sites(reference.model, example, patterns=settings.sites, skips=settings.skips)
    if reference.preprocess.tokens:  # A text model is exported only as weights of its own class.
        sites = foldable(reference.model, sites)
    if isinstance(settings, RashomonSettings):
        _check_method(settings, architecture, sites)
    return reference, sites


def _check_method(settings: RashomonSettings, model: Architecture, sites: list[Site]) -> None:
    if settings.retrains and isinstance(model, Model) and not model.trains_as_network:
        raise InputError(
            f"--method retrain trains networks, and cannot fit a {model} as its own library "
            "would. Leave it out, and rayx moves the fitted model's weights or leaves."
        )
    if settings.method.endswith("dropout") and not settings.modulates and sites[0].kind == "leaves":
        raise InputError(f"A {model} has no layers of weights to mask. Leave out --dropout-on.")


def with_measured_epsilon(settings: Own, reference: Reference) -> Own:
    """With a number in place of --epsilon auto."""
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


def _same_weights(reference: Reference, stored: Checkpoint) -> None:
    if not has_weights(reference.model, stored.tensors):
        raise InputError(
            "The model's weights have changed since the run was started, so it cannot go on. Give "
            "the ones that it was started with (the run folder itself serves as "
            "--weights), or choose a new --out."
        )
