"""A space of multilayer perceptrons, for tables and other flat inputs."""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from rayx.core.errors import InputError, nearest
from rayx.nas.graph import IDENTITY, Graph
from rayx.nas.space import Size

_ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "tanh": nn.Tanh}
DENSE = tuple(f"{name}_x{factor}" for name in _ACTIVATIONS for factor in (1, 2, 4))
OPERATIONS = (*DENSE, "residual", "dropout", "layer_norm", "skip")
_LAYERS = 5


class MLPs:
    """Cells are five layers, written 'relu_x2|dropout|gelu_x1|skip|residual'.

    The first is dense. 'relu_x2' is a dense layer of twice the recipe's width, and its activation.
    """

    def sample(self, random: np.random.Generator) -> str:
        return "|".join(str(random.choice(_choices(at))) for at in range(_LAYERS))

    def mutate(self, cell: str, random: np.random.Generator) -> str:
        layers, at = self.parse(cell), int(random.integers(_LAYERS))
        layers[at] = str(random.choice([name for name in _choices(at) if name != layers[at]]))
        return "|".join(layers)

    def graph(self, cell: str) -> Graph:
        names = [IDENTITY if name == "skip" else name for name in self.parse(cell)]
        return Graph.of(["input", *names, "output"], list(pairwise(range(_LAYERS + 2))))

    def build(self, cell: str, shape: tuple[int, ...], classes: int, size: Size) -> nn.Module:
        if not (isinstance(shape, tuple) and all(isinstance(side, int) for side in shape)):
            raise InputError(
                "The space mlp takes one input for each sample, and this data has several."
            )
        network, width = nn.Sequential(_Flat()), math.prod(shape)
        for name in self.graph(cell).operations[1:-1] * size.depth:
            if name in DENSE:
                activation, factor = name.split("_x")
                before, width = width, size.width * int(factor)
                network.extend([nn.Linear(before, width), _ACTIVATIONS[activation]()])
            elif name == "dropout":
                network.append(nn.Dropout(0.1))
            else:
                network.append(_Residual(width) if name == "residual" else nn.LayerNorm(width))
        return network.append(nn.Linear(width, classes))

    @staticmethod
    def parse(cell: str) -> list[str]:
        layers = "".join(cell.split()).lower().split("|")
        if len(layers) != _LAYERS:
            raise InputError(
                f"{cell[:200]!r} is no cell of MLPs, which has five layers between bars."
            )
        for at, name in enumerate(layers):
            if name not in _choices(at):
                raise InputError(
                    f"Layer {at + 1} cannot be {name!r}. {nearest(name, _choices(at))}"
                )
        return layers


def _choices(layer: int) -> tuple[str, ...]:
    return OPERATIONS if layer else DENSE


class _Flat(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.reshape(x.shape[0], -1).float()


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.branch(x)
