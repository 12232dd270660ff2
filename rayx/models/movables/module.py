"""A torch module behind a fitted preprocessor."""

import copy
from typing import Any

import numpy as np
import torch
from torch import nn

from rayx.models.inference import call_model
from rayx.models.kinds.module import movable_copy
from rayx.models.movables.movable import Form, Movable


class TorchModule(Movable):
    trains_as_network = True

    def __init__(self, model: nn.Module) -> None:
        super().__init__(model)
        self.task = None

    @torch.no_grad()
    def outputs(self, whole: Any, x: Any) -> np.ndarray:
        inputs = torch.from_numpy(self.inputs(x, Form()))
        return call_model(movable_copy(whole), inputs).double().numpy().reshape(len(inputs), -1)

    def is_sparse(self, x: Any) -> bool:
        return False

    def network(self, form: Form) -> nn.Module:
        return movable_copy(self.model)

    def rewritten(self, network: nn.Module) -> nn.Module:
        return copy.deepcopy(network)
