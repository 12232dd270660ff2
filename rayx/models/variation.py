"""Other weights for one architecture: masked, drawn afresh, or stored as one vector."""

import numpy as np
import torch
from torch import nn

from rayx.core.errors import InputError


def dropout_mask(method: str, rate: float, size: int, random: np.random.Generator) -> np.ndarray:
    """Gaussian: 1 + rate·N(0, 1). Bernoulli: 0 at that rate, and else 1 / (1 − rate)."""
    if method == "gaussian-dropout":
        return 1 + np.float32(rate) * random.standard_normal(size, np.float32)
    return (random.random(size, np.float32) >= rate) / np.float32(1 - rate)


@torch.no_grad()
def drop_weights(model: nn.Module, method: str, rate: float, seed: int, draw: int) -> nn.Module:
    """Mask the weight matrices and kernels in place."""
    random = np.random.default_rng([seed, 4, draw])
    for weight in (parameter for parameter in model.parameters() if parameter.ndim > 1):
        mask = torch.from_numpy(dropout_mask(method, rate, weight.numel(), random))
        weight.mul_(mask.to(weight).view(weight.shape))
    return model


def reinitialise(model: nn.Module) -> nn.Module:
    """In place, as each layer initialises itself. Other parameters stay as they are."""
    for module in model.modules():
        private = getattr(module, "_reset_parameters", None)
        if callable(reset := getattr(module, "reset_parameters", None) or private):
            reset()
    return model.requires_grad_(True)


def _floats(model: nn.Module) -> list[torch.Tensor]:
    values = model.state_dict().values()
    return [value for value in values if torch.is_tensor(value) and value.is_floating_point()]


def flat_state(model: nn.Module) -> np.ndarray:
    return torch.cat([value.flatten() for value in _floats(model)]).cpu().numpy()


def load_flat_state(model: nn.Module, flat: np.ndarray) -> nn.Module:
    values = _floats(model)
    if sum(value.numel() for value in values) != len(flat):
        raise InputError("This member's weights do not fit the model.")
    parts = torch.tensor(flat).split([value.numel() for value in values])
    for value, part in zip(values, parts, strict=True):
        value.copy_(part.view(value.shape))
    return model
