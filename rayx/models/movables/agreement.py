"""Whether a network gives what a fitted model gives."""

from typing import Any

import numpy as np
import torch
from scipy.special import expit, log_softmax
from torch import nn

from rayx.data.preprocess import to_tensors

_TOLERANCE = 1e-3
"""In probability, or in standard deviations of a regression's predictions."""
_BATCH = 4096


def normalised(raw: np.ndarray, task: str | None) -> np.ndarray:
    """For classes, logits as log-probabilities. A single logit x stands for the two (0, x)."""
    if task != "classification":
        return raw
    return log_softmax(np.hstack([np.zeros_like(raw), raw]) if raw.shape[1] == 1 else raw, 1)


@torch.no_grad()
def network_outputs(network: nn.Module, inputs: Any, task: str | None) -> np.ndarray:
    """`normalised`, and (samples, width)."""
    size = max(16, min(_BATCH, 2**24 // inputs.shape[1]))
    batches = (to_tensors(inputs[at : at + size]) for at in range(0, len(inputs), size))
    return normalised(torch.cat([network(batch) for batch in batches]).double().numpy(), task)


def disagreement(ours: np.ndarray, own: np.ndarray, task: str | None, stray: float) -> float:
    """By how much two `normalised` outputs differ, or 0 if rounding explains it. The share `stray`
    of the samples may differ by any amount.
    """
    if ours.shape != own.shape:
        return np.inf
    if task == "regression":
        room = _TOLERANCE * max(own.std(), 0.01 * abs(own).max(), 1e-3)
    else:
        probability = np.exp if task == "classification" else expit
        ours, own, room = probability(ours), probability(own), _TOLERANCE
    gaps = np.nan_to_num(abs(ours - own), nan=np.inf).max(1)
    return float(gaps.max()) if (gaps > room).sum() > np.ceil(stray * len(gaps)) else 0.0
