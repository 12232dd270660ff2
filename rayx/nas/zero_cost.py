"""What an untrained network says of its cell."""

import math

import numpy as np
import torch
from torch import nn

from rayx.data import Inputs
from rayx.models.inference import call_model


@torch.no_grad()
def zero_cost_scores(model: nn.Module, inputs: Inputs) -> np.ndarray:
    """The log of its parameters, and how differently its units fire on the samples of a batch: the
    log-determinant of Mellor et al. 2021. Both tend to be higher for better cells.
    """
    agreements: list[torch.Tensor] = []

    def note(_: nn.Module, given: tuple[torch.Tensor, ...]) -> None:
        signs = (given[0] > 0).flatten(1).float() * 2 - 1
        agreements.append((signs @ signs.T + signs.shape[1]).double() / 2)

    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.register_forward_pre_hook(note)
    call_model(model.train(), inputs)
    kernel = torch.stack(agreements).sum(0) if agreements else torch.zeros(1, 1)
    size = sum(parameter.numel() for parameter in model.parameters())
    return np.array([math.log1p(size), float((kernel + torch.eye(len(kernel))).logdet())])
