"""The model that a job starts from: afresh, or as the run that it continues recorded it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rayx.core.errors import InputError
from rayx.jobs.attempt import Attempt
from rayx.jobs.loading import architecture_of, check_outputs, load_checkpoint
from rayx.models.checkpoints import has_weights
from rayx.models.kinds import model_of
from rayx.models.reference import Reference, fit, load_reference
from rayx.runs import Record
from rayx.settings import TrainSettings


def load(
    model: Any,
    sources: Mapping[str, Any],
    settings: TrainSettings,
    attempt: Attempt,
    *,
    in_sample: bool = False,
    withheld: Sequence[str] = (),
) -> Reference:
    """The model and its data, not yet trained. If `attempt` continues a run, they are held to its
    data, weights and outputs. The other arguments are as for `load_reference`.
    """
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
        if not has_weights(reference.model, stored.tensors):
            raise InputError(
                "The model's weights have changed since the run was started, so it cannot go on. "
                "Give the ones that it was started with (the run folder itself serves as "
                "--weights), or choose a new --out."
            )
        predictor = replace(reference.predictor, task=earlier.task)
        check_outputs(predictor, reference.splits.val, earlier.reference("val"), earlier)
    return reference


def trained(
    reference: Reference,
    settings: TrainSettings,
    earlier: Record | None,
    progress: bool,
    seconds: float = math.inf,
) -> Reference:
    """`reference`, fitted within about `seconds` if it has no weights yet. If it continues the run
    `earlier`, it has that run's task.
    """
    reference = fit(reference, settings, progress=progress, seconds=seconds)
    if earlier is None:
        return reference
    return replace(reference, predictor=replace(reference.predictor, task=earlier.task))
