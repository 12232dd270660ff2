"""A model's outputs on made-up inputs, by which a run knows whether it is given that model again.

A run holds no code, and may hold no samples. Weights that load say nothing of the activations
between them.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from rayx.core.errors import InputError, blaming
from rayx.data import Inputs
from rayx.data.split import map_inputs, parts_of
from rayx.models.architecture import private_copy
from rayx.models.inference import call_model, true_fp32

_ROWS, _MOST_NUMBERS, _TOLERANCE = 6, 2**27, 2e-3
CURE = "Its code has changed: give the very model that the run was made with."

Probe = Mapping[str, Any]


def take_probe(model: nn.Module, example: Inputs) -> Probe | None:
    """A model's outputs on made-up inputs with the shapes, types and sizes of `example`. None if it
    cannot take made-up inputs.
    """
    parts = [
        {"shape": list(part.shape[1:]), "type": str(part.cpu().numpy().dtype), "size": _size(part)}
        for part in parts_of(example)
    ]
    names = list(example) if isinstance(example, Mapping) else None
    probe = {"parts": parts, "names": names, "several": isinstance(example, tuple)}
    try:
        # On the CPU: on a GPU an index out of range would end the process.
        outputs = _outputs(private_copy(model).cpu().eval(), probe)
    except Exception:
        return None
    return {**probe, "outputs": outputs.tolist()} if np.isfinite(outputs).all() else None


def _size(part: torch.Tensor) -> Any:
    """For floats a power of two. Integers may index a table, so each column keeps its own limit."""
    if part.is_floating_point():
        return 2.0 ** math.ceil(math.log2(float(part.abs().max()) or 1))
    return (part.amax(0) if part.ndim == 2 else part.max()).long().tolist()


@torch.no_grad()
@true_fp32()
def _outputs(model: nn.Module, probe: Probe) -> np.ndarray:
    random, made = np.random.RandomState(0), []  # NumPy never changes this generator's stream.
    for part in probe["parts"]:
        if _ROWS * math.prod(part["shape"]) > _MOST_NUMBERS:
            raise ValueError("its inputs are too large")
        values = random.random_sample((_ROWS, *part["shape"]))
        if part["type"].startswith("float"):
            values[::2] = 2 * values[::2] - 1
            values[_ROWS // 2 :] *= part["size"]
        else:
            values = np.floor(values * (np.array(part["size"]) + 1))
        made.append(torch.tensor(values.astype(part["type"])))
    inputs: Inputs = tuple(made) if probe["several"] else made[0]
    inputs = dict(zip(probe["names"], made, strict=True)) if probe["names"] else inputs
    return call_model(model, map_inputs(torch.clone, inputs)).reshape(_ROWS, -1).double().numpy()


def agree(found: np.ndarray, recorded: np.ndarray) -> bool:
    """To within what another processor does. One sample may differ more, since a model may route
    its samples by a comparison that rounding can turn.
    """
    if found.shape != recorded.shape:
        return False
    found, recorded = (each.reshape(len(each), -1).astype(float) for each in (found, recorded))
    room = _TOLERANCE * np.ptp(recorded, axis=0) + 1e-4 * np.abs(recorded).max(0) + 1e-6
    return int((~np.isclose(found, recorded, rtol=0, atol=room)).any(1).sum()) <= 1


def check_probe(model: nn.Module, probe: Probe | None, whose: str) -> None:
    if not probe:
        return
    with blaming(f"The model fails on inputs that it took in {whose}", CURE):
        found = _outputs(model, probe)
    if not agree(found, np.array(probe["outputs"])):
        raise InputError(f"The model does not reproduce the outputs recorded in {whose}. {CURE}")


@torch.no_grad()
def with_made_up_weights(model: nn.Module) -> nn.Module:
    """A copy whose probe stands for the architecture, in a search that trains many of it."""
    model, random = private_copy(model).cpu().eval(), np.random.RandomState(0)
    for parameter in model.parameters():
        spread = 1 / math.sqrt(parameter[0].numel()) if parameter.ndim > 1 else 0.5
        parameter.copy_(torch.tensor(random.normal(0, spread, tuple(parameter.shape))))
    return model
