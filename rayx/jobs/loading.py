"""Rebuilding a run's models."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from rayx.core.errors import InputError
from rayx.core.feedback import notice
from rayx.data import Split
from rayx.data.made_up import is_same
from rayx.film import Modulated, Projection
from rayx.models.architecture import Architecture, seeded
from rayx.models.checkpoints import Checkpoint, from_safetensors
from rayx.models.heads import PostHocHead
from rayx.models.kinds import files, model_in_manifest, model_of
from rayx.models.model import TableModel
from rayx.models.predictor import Predictor
from rayx.models.probe import CURE, agree
from rayx.models.reference import rebuild
from rayx.models.trial_models import constant_sigma, load_trial_model
from rayx.runs import Record, layout
from rayx.runs.arrays import undamaged

_CHECKED_SAMPLES = 32


def load_checkpoint(record: Record, name: str = layout.WEIGHTS) -> Checkpoint:
    with undamaged(record.root / name):
        return from_safetensors(str(record.root), record.unchanged(name))


def check_outputs(predictor: Predictor, val: Split, recorded: np.ndarray, record: Record) -> None:
    """Where a run's data is at hand, a model is also held to its outputs on real samples."""
    few = slice(_CHECKED_SAMPLES)
    if not agree(predictor.outputs(val.take(few).inputs), recorded[few]):
        raise InputError(
            f"The model does not reproduce the outputs recorded in {record.root}. {CURE}"
        )


def opened_once(record: Record, build: Any) -> Any:
    """For `build`, where many models are to be loaded: the user's function may fit an estimator."""
    return architecture_of(record, build) if record.about.model.is_estimator else build


def architecture_of(record: Record, build: Any) -> Architecture:
    """From what the user gives again, or else from the run. An estimator must be the run's own."""
    saved = record.about.model
    named_again = saved.family == "hf" and isinstance(build, str | Path)
    if (build is None or named_again) and record.has_model_file:
        architecture: Architecture = files.from_bytes(
            record.unchanged(layout.ESTIMATOR), saved.name
        )
    else:
        architecture = model_in_manifest(saved) if build is None else model_of(build)
    if not saved.is_estimator:
        return architecture
    if own := architecture if isinstance(architecture, TableModel) else None:
        own.take_form(saved.estimator)
    if not (
        own and is_same(own, saved.estimator) and own.has_weights(load_checkpoint(record).tensors)
    ):
        raise InputError(
            f"This is not the fitted model that {record.root} was made with. If your function "
            "fits it anew, give it the same data and a random_state, or have it load a saved one."
        )
    return architecture


def load_model(record: Record, build: Any, z: np.ndarray | None) -> nn.Module:
    """The run's reference, modulated by `z` if there is one."""
    saved = record.about.model
    architecture = architecture_of(record, build)
    checkpoint = load_checkpoint(record)
    with seeded(0):
        model = rebuild(architecture, saved.input_shape, saved.outputs, checkpoint, record.task)
    if architecture.family == "user" and not checkpoint.origin.get("probe") and z is None:
        notice(f"{record.root} has no record by which to check that this is its model's code.")
    if z is None:
        return model
    projection = load_projection(record)
    return Modulated(model, projection.sites).set(projection.film(z))


def load_projection(record: Record) -> Projection:
    with undamaged(record.root / layout.FILM):
        return Projection.from_bytes(record.unchanged(layout.FILM))


def load_head(record: Record, trial: int | None) -> PostHocHead | None:
    names = layout.later_head_file(trial), layout.head_file(trial)
    if not (name := next((each for each in names if (record.root / each).is_file()), None)):
        return None
    with undamaged(record.root / name):
        return PostHocHead.from_bytes(record.unchanged(name), record.task)


def load_trial(record: Record, build: Any, trial: int) -> nn.Module:
    """A trial of a sweep or a search."""
    name = record.weights_name(trial)
    checkpoint, saved = load_checkpoint(record, name), record.about.model
    checkpoint = replace(checkpoint, name=f"trial {trial}'s {checkpoint.origin.get('source')}")
    if saved.family:  # rayx's own trainable.
        with seeded(0):
            architecture = architecture_of(record, build)
            return rebuild(architecture, saved.input_shape, saved.outputs, checkpoint, record.task)
    logged = (record.outputs("val") or record.outputs("test")).of([trial])
    return load_trial_model(build, checkpoint, record.task, constant_sigma(record.task, logged))
