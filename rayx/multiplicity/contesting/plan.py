"""How a contest is carried out, chosen once from the size of the model and kept with the run."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from rayx.data import Split
from rayx.film.trace import record
from rayx.models.predictor import Predictor
from rayx.models.reference import example_inputs

MOST_RIVALS = 12
"""A last layer's problem is solved for this many of a decision's rivals."""

# In numbers: those of one step for one case, and those held at once for a backward pass.
_IN_A_STEP, _IN_MEMORY = 2**25, 2**26


@dataclass(frozen=True)
class Plan:
    batch: int
    """Cases that are solved together."""
    outright: bool = False
    """Whether only a last layer moves, whose problem is solved to convergence."""
    exact: bool = False
    """Whether, moreover, that layer is the whole model and the problem convex."""
    step_samples: int = 0
    chunks: int = 1
    """In how many parts a step's samples pass through the model."""
    probes: int = 0
    """Gradients from which the curvature is estimated."""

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
    def for_last_layer(cls, predictor: Predictor, train: Split, weights: int) -> Self:
        task = predictor.task
        alone = weights == sum(parameter.numel() for parameter in predictor.model.parameters())
        batch = int(np.clip(_IN_MEMORY // 8 // (len(train) * task.width), 1, 64))
        return cls(batch, True, alone and task.convex and task.rivals <= MOST_RIVALS)
