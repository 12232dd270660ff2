"""Rebuilding a run's models."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import nn

from rayx.core.errors import InputError
from rayx.film import Modulated, Projection
from rayx.models.architecture import Architecture, seeded
from rayx.models.checkpoints import stored_checkpoint
from rayx.models.heads import PostHocHead
from rayx.models.reference import rebuild
from rayx.models.variation import drop_weights, load_flat_state
from rayx.models.weights import build_with_weights
from rayx.nas.space import BUILT_IN, Size, find_space
from rayx.runs import Record, layout
from rayx.runs.arrays import undamaged


def load_model(record: Record, build: Any, z: np.ndarray | None) -> nn.Module:
    """The run's reference, modulated by `z` if there is one."""
    saved = record.about.model
    architecture = Architecture.saved(saved) if build is None else Architecture.of(build)
    checkpoint = stored_checkpoint(record.root / layout.WEIGHTS)
    with seeded(0):
        model = rebuild(architecture, saved.input_shape, saved.outputs, checkpoint, record.task)
    if z is None:
        return model
    projection = load_projection(record)
    return Modulated(model, projection.sites).set(projection.film(z))


def with_own_weights(reference: nn.Module, record: Record, row: Mapping[str, Any]) -> nn.Module:
    """A member of a baseline that changes the weights themselves."""
    settings = record.about.settings
    if "rate" in row:
        return drop_weights(
            reference, settings["method"], row["rate"], settings["seed"], row["draw"]
        )
    return load_flat_state(reference, record.stack("weights").of([row["trial"]])[0])


def load_projection(record: Record) -> Projection:
    with undamaged(file := record.root / layout.FILM):
        return Projection.from_bytes(file.read())


def load_head(record: Record, trial: int | None) -> PostHocHead | None:
    with undamaged(file := record.root / layout.head_file(trial)):
        return PostHocHead.from_bytes(file.read(), record.task) if file.is_file() else None


def load_cell_network(record: Record, space: Any, trial: int, cell: str) -> nn.Module:
    """A member of an ensemble search."""
    search, saved = record.about.search, record.about.model
    if space is None and search["space"] not in BUILT_IN:
        raise InputError(
            f"This run searched your own space ({search['space'].removeprefix('user:')}), and a "
            "run holds no code. Pass it again: load(space), or --model file.py:function."
        )
    cells = find_space(search["space"] if space is None else space)[1]
    size = Size(*(search["final"][key] for key in ("width", "depth", "stride")))
    shape = saved.input_shape
    with seeded(0):
        return build_with_weights(
            lambda outputs: cells.build(
                cell, tuple(shape) if isinstance(shape, list) else shape, outputs, size
            ),
            saved.outputs,
            stored_checkpoint(record.weights_file(trial)),
        ).eval()
