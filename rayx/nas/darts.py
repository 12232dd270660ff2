"""The DARTS space (Liu et al. 2019): normal and reduction cells, four nodes, seven operations."""

import re
from functools import partial

import numpy as np
import torch
from torch import nn

from rayx.core.errors import InputError, nearest
from rayx.nas.graph import Graph
from rayx.nas.layers import FactorizedReduce, average_pool, depthwise, relu_conv_bn, stem
from rayx.nas.space import Size

OPERATIONS = (
    *("sep_conv_3x3", "sep_conv_5x5", "dil_conv_3x3", "dil_conv_5x5"),
    *("max_pool_3x3", "avg_pool_3x3", "skip_connect"),
)
_NODES = 4
_KINDS = ("normal", "reduce")
_PAIR = r"[(\[]['\"](\w+)['\"],(\d{1,3})[)\]]"
_ALL_NODES = r"range\(2,6\)|[(\[]2,3,4,5,?[)\]]"

Links = list[tuple[str, int]]
"""(operation, source) twice for each node. Sources 0 and 1 are the two cells before."""


class Darts:
    """Cells are written as DARTS prints them: "Genotype(normal=[('sep_conv_3x3', 0), …], …)"."""

    def sample(self, random: np.random.Generator) -> str:
        names = iter(random.integers(len(OPERATIONS), size=4 * _NODES).tolist())

        def links() -> Links:
            pairs = (random.permutation(node + 2)[:2].tolist() for node in range(_NODES))
            return [(OPERATIONS[next(names)], source) for pair in pairs for source in sorted(pair)]

        return self.text(links(), links())

    def mutate(self, cell: str, random: np.random.Generator) -> str:
        cells = self.parse(cell)
        links, at = cells[random.integers(2)], int(random.integers(2 * _NODES))
        name, source = links[at]
        free = sorted(set(range(at // 2 + 2)) - {source, links[at ^ 1][1]})
        if free and random.random() < 0.5:
            links[at] = (name, int(random.choice(free)))
        else:
            links[at] = (str(random.choice([o for o in OPERATIONS if o != name])), source)
        return self.text(*cells)

    def graph(self, cell: str) -> Graph:
        """The two cells side by side. Each node feeds the output, so the nodes are kept as sums."""
        names: list[str] = []
        edges: list[tuple[int, int]] = []

        def add(name: str, *sources: int) -> int:
            edges.extend((source, len(names)) for source in sources)
            names.append(name)
            return len(names) - 1

        for kind, links in zip(_KINDS, self.parse(cell), strict=True):
            states = [add(f"input {n}/{kind}") for n in (0, 1)]
            for pair in zip(links[::2], links[1::2], strict=True):
                terms = [add(f"{name}/{kind}", states[source]) for name, source in pair]
                states.append(add(f"sum/{kind}", *terms))
            add(f"output/{kind}", *states[2:])
        return Graph(tuple(names), tuple(edges))

    def build(self, cell: str, shape: tuple[int, ...], classes: int, size: Size) -> nn.Module:
        return _Network(*self.parse(cell), shape, classes, size)

    @staticmethod
    def text(normal: Links, reduce: Links) -> str:
        return (
            f"Genotype(normal={normal}, normal_concat=[2, 3, 4, 5], "
            f"reduce={reduce}, reduce_concat=[2, 3, 4, 5])"
        )

    @staticmethod
    def parse(cell: str) -> tuple[Links, Links]:
        """The text is matched, never evaluated."""
        text = "".join(cell.split()).lower()
        if re.search(rf"_concat=(?!{_ALL_NODES})", text):
            raise InputError("rayx's DARTS cells join all four nodes: concat must be [2, 3, 4, 5].")
        return _links(text, "normal"), _links(text, "reduce")


def _links(text: str, kind: str) -> Links:
    found = re.search(rf"{kind}=\[((?:{_PAIR},?){{{2 * _NODES}}})\]", text)
    if not found:
        raise InputError(
            f"{text[:80]!r} is not a DARTS genotype: it needs {kind}=[…] with {2 * _NODES} pairs "
            "such as ('sep_conv_3x3', 0)."
        )
    links = [(name, int(source)) for name, source in re.findall(_PAIR, found[1])]
    for at, (name, source) in enumerate(links):
        if name not in OPERATIONS:
            raise InputError(f"DARTS has no operation {name!r}. {nearest(name, OPERATIONS)}")
        if source >= at // 2 + 2:
            raise InputError(f"Node {at // 2 + 2} of the {kind} cell cannot read node {source}.")
    return links


def _operation(name: str, channels: int, stride: int) -> nn.Module:
    if name == "skip_connect":
        return nn.Identity() if stride == 1 else FactorizedReduce(channels, channels)
    if "pool" in name:
        return nn.MaxPool2d(3, stride, 1) if name.startswith("max") else average_pool(stride)
    kernel = int(name[-1])
    if name.startswith("dil"):
        return depthwise(channels, kernel, stride, dilation=2)
    return nn.Sequential(depthwise(channels, kernel, stride), depthwise(channels, kernel, 1))


class _Cell(nn.Module):
    def __init__(
        self, links: Links, inputs: tuple[int, int], channels: int, reduces: bool, follows: bool
    ) -> None:
        """`follows` says that the cell before was a reduction."""
        super().__init__()
        first = FactorizedReduce if follows else partial(relu_conv_bn, kernel=1)
        self.first = first(inputs[0], channels)
        self.second = relu_conv_bn(inputs[1], channels, 1)
        self.sources = [source for _, source in links]
        self.operations = nn.ModuleList(
            _operation(name, channels, 2 if reduces and source < 2 else 1) for name, source in links
        )

    def forward(self, earlier: torch.Tensor, last: torch.Tensor) -> torch.Tensor:
        states = [self.first(earlier), self.second(last)]
        for at in range(0, 2 * _NODES, 2):
            a, b = (self.operations[n](states[self.sources[n]]) for n in (at, at + 1))
            states.append(a + b)
        return torch.cat(states[2:], 1)


class _Network(nn.Module):
    """3·depth + 2 cells: depth 2 is DARTS's search network, and 6 its final one."""

    def __init__(
        self, normal: Links, reduce: Links, shape: tuple[int, ...], classes: int, size: Size
    ) -> None:
        super().__init__()
        self.stem = stem(shape, 3 * size.width, size.stride)
        self.cells = nn.ModuleList()
        inputs, channels, follows = (3 * size.width, 3 * size.width), size.width, False
        for number in range(3 * size.depth + 2):
            reduces = number % (size.depth + 1) == size.depth
            channels *= 2 if reduces else 1
            links = reduce if reduces else normal
            self.cells.append(_Cell(links, inputs, channels, reduces, follows))
            inputs, follows = (inputs[1], _NODES * channels), reduces
        self.head = nn.Linear(inputs[1], classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        earlier = last = self.stem(x).contiguous(memory_format=torch.channels_last)
        for cell in self.cells:
            earlier, last = last, cell(earlier, last)
        return self.head(last.mean((2, 3)))
