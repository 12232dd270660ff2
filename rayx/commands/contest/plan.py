"""How a contest is carried out, chosen once from the size of the model and kept with the run."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Self, TypedDict

import numpy as np
import torch

from rayx.data import Split
from rayx.data.split import parts_of
from rayx.film.sites import Site
from rayx.film.trace import record
from rayx.models.predictor import Predictor
from rayx.models.reference import Reference, example_inputs

MOST_RIVALS = 12
"""A last layer's problem is solved for this many of a decision's rivals."""

# In numbers: those of one step for one case, and those held at once for a backward pass.
_IN_A_STEP, _IN_MEMORY = 2**25, 2**26
_CHECKED = 4096
"""Samples that are held at once to see whether a model is linear."""


@dataclass(frozen=True)
class Plan:
    batch: int
    """Cases that are solved together."""
    to_convergence: bool = False
    """Whether only a last layer moves, whose problem is solved to convergence."""
    exact: bool = False
    """Whether such a solution is the nearest of all linear models: see `can_be_exact`."""
    step_samples: int = 0
    chunks: int = 1
    """In how many parts a step's samples pass through the model."""
    probes: int = 0
    """Gradients from which the curvature is estimated."""

    def saved(self) -> dict[str, Any]:
        """The manifest's `plan`, which has `to_convergence` by the name `outright`."""
        return {"outright" if k == "to_convergence" else k: own for k, own in asdict(self).items()}

    @classmethod
    def load(cls, saved: dict[str, Any]) -> Self:
        return cls(**{"to_convergence" if k == "outright" else k: own for k, own in saved.items()})

    @classmethod
    def for_network(cls, predictor: Predictor, train: Split, step_samples: int | None) -> Self:
        trace = record(predictor.model, example_inputs(train, predictor.preprocess, 2))
        size = max(1, sum(math.prod(node.shape) for node in trace.nodes if node.varies) // 2)
        samples = step_samples or int(np.clip(_IN_A_STEP // size, 64, 256))
        samples = max(2, min(samples, len(train)))
        batch = 16 if size < 2**14 else 4 if size < 2**22 else 1
        chunks = min(math.ceil(batch * samples * size / _IN_MEMORY), samples // 2)
        probes = int(np.clip(len(train) // 2, 512, 2048 if size < 2**14 else 512))
        return cls(batch, step_samples=samples, chunks=chunks, probes=probes)

    @classmethod
    def for_last_layer(cls, predictor: Predictor, train: Split, site: Site, *, exact: bool) -> Self:
        numbers = max(len(train) * predictor.task.width, 4 * site.channels)
        batch = int(np.clip(_IN_MEMORY // 8 // numbers, 1, 64))
        return cls(batch, True, exact)


def can_be_exact(whole: Reference, site: Site, samples: int) -> bool:
    """Whether moving the layer at `site`, judged on that many `samples` of train, is a convex
    search among all linear models. `whole` is the user's model, and not a tail of it.
    """
    predictor, train, task = whole.predictor, whole.splits.train, whole.predictor.task
    return (
        site.kind == "last"
        and site.channels == sum(each.numel() for each in whole.model.parameters())
        and samples == len(train)
        and task.convex
        and task.rivals <= MOST_RIVALS
        and all(_takes_the_inputs(predictor, site, part) for part in train.batches(_CHECKED))
    )


def _takes_the_inputs(predictor: Predictor, site: Site, samples: Split) -> bool:
    """Whether each feature that enters the layer is one input, at most scaled and shifted. Steps
    without parameters, such as pooling or a backbone kept in buffers, may do more than that.
    """
    parts = parts_of(predictor.prepared(samples.inputs))
    inputs = torch.cat([part.reshape(len(samples), -1).double() for part in parts], 1)
    features = predictor.features(samples.inputs, site.module, 512).double()
    if features.shape != inputs.shape:
        return False
    x, y = inputs - inputs.mean(0), features - features.mean(0)
    slope = (x * y).sum(0) / x.square().sum(0).clamp(min=1e-300)
    in_line = (y - slope * x).abs().amax(0) <= 1e-4 * features.abs().amax(0)
    return bool((in_line & ((slope != 0) | (inputs == inputs[0]).all(0))).all())


class BatchConfig(TypedDict):
    """Cases that are solved together. Ranges are [start, stop] in `CaseQueue.cases`."""

    first: int
    """The trial of the first case."""
    rows: list[int]
    block: list[int]
    whole: bool
    """Whether to return the witnesses' whole outputs."""
