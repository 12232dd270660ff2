"""What a search space has to offer."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from torch import nn

from rayx.nas.graph import Graph


@dataclass(frozen=True)
class Size:
    """The network around a cell."""

    width: int
    """Channels of the first stage."""
    depth: int
    """Cells in each of the three stages."""
    stride: int = 1
    """The stride of the first convolution."""


class Space(Protocol):
    """A cell is a line of text. Cells whose graphs have one `key` count as one architecture."""

    def sample(self, random: np.random.Generator) -> str: ...

    def mutate(self, cell: str, random: np.random.Generator) -> str:
        """A cell that differs from `cell` in one choice."""

    def graph(self, cell: str) -> Graph: ...

    def build(self, cell: str, shape: tuple[int, ...], classes: int, size: Size) -> nn.Module:
        """An untrained network, from samples of `shape` to `classes` outputs, whatever the task."""
