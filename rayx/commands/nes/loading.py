"""Rebuilding the members of an ensemble search."""

from typing import Any

from torch import nn

from rayx.core.errors import InputError
from rayx.jobs.loading import load_checkpoint
from rayx.models.architecture import seeded
from rayx.models.weights import build_with_weights
from rayx.nas.space import Size
from rayx.nas.spaces import BUILT_IN, find_space
from rayx.runs import Record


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
        inputs = tuple(shape) if isinstance(shape, list) else shape
        checkpoint = load_checkpoint(record, record.weights_name(trial))
        return build_with_weights(
            lambda outputs: cells.build(cell, inputs, outputs, size), saved.outputs, checkpoint
        ).eval()
