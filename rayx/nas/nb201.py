"""The NAS-Bench-201 space (Dong and Yang 2020): four nodes, six edges, five operations."""

import re
from collections.abc import Sequence
from functools import lru_cache, reduce

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from rayx.core.errors import InputError, nearest
from rayx.nas.graph import IDENTITY, Graph
from rayx.nas.layers import average_pool, relu_conv_bn, stem
from rayx.nas.space import Size

OPERATIONS = ("none", "skip_connect", "nor_conv_1x1", "nor_conv_3x3", "avg_pool_3x3")
EDGES = ((0, 1), (0, 2), (1, 2), (0, 3), (1, 3), (2, 3))
_FORM = "|{}~0|+|{}~0|{}~1|+|{}~0|{}~1|{}~2|"
_PATTERN = re.compile(re.escape(_FORM).replace(r"\{\}", r"(\w+)"))


class NB201:
    """Cells are written '|nor_conv_3x3~0|+|none~0|skip_connect~1|+|none~0|none~1|none~2|'."""

    def sample(self, random: np.random.Generator) -> str:
        return self.text([OPERATIONS[i] for i in random.integers(len(OPERATIONS), size=len(EDGES))])

    def mutate(self, cell: str, random: np.random.Generator) -> str:
        operations, edge = self.parse(cell), random.integers(len(EDGES))
        operations[edge] = str(random.choice([o for o in OPERATIONS if o != operations[edge]]))
        return self.text(operations)

    def graph(self, cell: str) -> Graph:
        return _graph(cell)

    def build(self, cell: str, shape: tuple[int, ...], classes: int, size: Size) -> nn.Module:
        return _Network(self.graph(cell), shape, classes, size)

    @staticmethod
    def text(operations: Sequence[str]) -> str:
        return _FORM.format(*operations)

    @staticmethod
    def parse(cell: str) -> list[str]:
        """The operation on each of `EDGES`."""
        match = _PATTERN.fullmatch("".join(cell.split()).strip("'\"").lower())
        if not match:
            raise InputError(
                f"{cell[:200]!r} is not a NAS-Bench-201 cell, which reads "
                f"{_FORM.format(*['OP'] * 6)}."
            )
        for name in set(match.groups()) - set(OPERATIONS):
            raise InputError(
                f"NAS-Bench-201 has no operation {name!r}. {nearest(name, OPERATIONS)}"
            )
        return list(match.groups())


@lru_cache(maxsize=len(OPERATIONS) ** len(EDGES))
def _graph(cell: str) -> Graph:
    names = [IDENTITY if name == "skip_connect" else name for name in NB201.parse(cell)]
    into = {at: [n for n, (_, end) in enumerate(EDGES, 1) if end == at] for at in (1, 2, 3)}
    into[0] = [0]
    edges = [(source, n) for n, (start, _) in enumerate(EDGES, 1) for source in into[start]]
    return Graph.of(["input", *names, "output"], [*edges, *((source, 7) for source in into[3])])


class _Cell(nn.Module):
    """Runs the graph, so dead branches cost nothing and equivalent cells are the same network."""

    def __init__(self, graph: Graph, channels: int) -> None:
        super().__init__()
        nodes = range(1, len(graph.operations))
        self.sources = [[start for start, end in graph.edges if end == node] for node in nodes]
        self.operations = nn.ModuleList(_operation(graph.operations[n], channels) for n in nodes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        values = [x]
        for operation, sources in zip(self.operations, self.sources, strict=True):
            total = reduce(torch.add, (values[n] for n in sources)) if sources else x * 0
            values.append(operation(total))
        return values[-1]


def _operation(name: str, channels: int) -> nn.Module:
    if name.startswith("nor_conv"):
        return relu_conv_bn(channels, channels, int(name[-1]))
    return nn.Identity() if name == "output" else average_pool()


class _Reduction(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = relu_conv_bn(channels, 2 * channels, 3, stride=2)
        self.second = relu_conv_bn(2 * channels, 2 * channels, 3)
        self.shortcut = nn.Conv2d(channels, 2 * channels, 1, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.second(self.first(x)) + self.shortcut(F.avg_pool2d(x, 2, ceil_mode=True))


class _Network(nn.Module):
    def __init__(self, graph: Graph, shape: tuple[int, ...], classes: int, size: Size) -> None:
        super().__init__()
        self.stem = stem(shape, size.width, size.stride)
        self.cells = nn.Sequential()
        for channels in (size.width, 2 * size.width, 4 * size.width):
            if channels > size.width:
                self.cells.append(_Reduction(channels // 2))
            self.cells.extend(_Cell(graph, channels) for _ in range(size.depth))
        self.bn = nn.BatchNorm2d(4 * size.width)
        self.head = nn.Linear(4 * size.width, classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.cells(self.stem(x).contiguous(memory_format=torch.channels_last))
        return self.head(F.relu(self.bn(x)).mean((2, 3)))
