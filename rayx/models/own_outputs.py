"""An estimator's own outputs, which stand wherever rayx speaks of the user's model."""

import numpy as np
import torch

from rayx.core.task import Task
from rayx.data import Split, Splits

_CLEAR, _EQUAL = 1e-5, 1e-12
"""In logits. float32 keeps a margin of the first, and float64 cannot tell the second from 0."""


def own_raw(samples: Split, task: Task) -> torch.Tensor | None:
    """Own outputs as float32, each still on its side of the threshold. None for a torch model,
    which is its own network.
    """
    if samples.outputs is None:
        return None
    raw = samples.outputs.copy()
    if task.has_classes and raw.shape[1] == 2:
        near = abs(margin := task.rule.margin(raw)) < _CLEAR
        raw[near, 1] += np.where(margin[near] > _EQUAL, _CLEAR, -_CLEAR) - margin[near]
    return torch.tensor(raw, dtype=torch.float32)


def own_arrays(splits: Splits, task: Task) -> dict[str, np.ndarray]:
    """An estimator's own outputs on the held-out splits, named as in a run folder."""
    raws = {name: own_raw(splits[name], task) for name in ("val", "test")}
    return {f"{n}_{task.array}": task.outputs(raw) for n, raw in raws.items() if raw is not None}
