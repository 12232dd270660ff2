"""Graphs as tensors: each node's operation, and what lies on the paths through it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from rayx.nas.graph import Graph


@dataclass(frozen=True)
class Encoded:
    """Graphs padded to one number of nodes."""

    nodes: torch.Tensor
    """(graphs, nodes, features)."""
    links: torch.Tensor
    """(graphs, from, to): how many edges lead there."""
    present: torch.Tensor
    """(graphs, nodes)."""
    whole: torch.Tensor
    """(graphs, features)."""


def encode(graphs: Sequence[Graph], vocabulary: Sequence[str]) -> Encoded:
    """Attention averages over neighbours and so cannot count; these features count for it."""
    number = {name: at for at, name in enumerate(vocabulary)}
    most = max(len(graph.operations) for graph in graphs)
    kinds = np.zeros((len(graphs), most, len(vocabulary) + 1), np.float32)
    links = np.zeros((len(graphs), most, most), np.float32)
    ends = np.zeros((2, len(graphs), most), np.float32)
    for at, graph in enumerate(graphs):
        for node, name in enumerate(graph.operations):
            kinds[at, node, [number.get(name, -1), -1]] = 1  # The last column counts every node.
            ends[:, at, node] = name.startswith("input"), name.startswith("output")
        for start, end in graph.edges:
            links[at, start, end] += 1
    before = _paths(kinds, links, ends[0])
    after = _paths(kinds[:, ::-1], links[:, ::-1, ::-1].swapaxes(1, 2), ends[1, :, ::-1])[:, ::-1]
    degrees = np.log1p(np.stack([links.sum(1), links.sum(2)], 2))
    nodes = np.concatenate([kinds, degrees, before, after], 2)
    first = np.einsum("gi,gij,gjk->gk", ends[0], links, kinds)
    last = np.einsum("gj,gij,gik->gk", ends[1], links, kinds)
    totals = np.log1p(np.concatenate([kinds.sum(1), first, last], 1))
    whole = np.concatenate([totals, np.einsum("gn,gnf->gf", ends[1], before)], 1)
    return Encoded(*map(torch.from_numpy, (nodes, links, kinds[:, :, -1] > 0, whole)))


def _paths(kinds: np.ndarray, links: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Over the paths from a start to each node: their number, and how often each operation is met
    on them at least, on average and at most. (graphs, nodes, 1 + 3·kinds), on a log scale.
    """
    count = starts.copy()
    least, total, most = (kinds * starts[..., None] for _ in range(3))
    for node in range(1, kinds.shape[1]):
        edges = links[:, :node, node]
        paths = (edges * count[:, :node]).sum(1)
        fed, linked, own = paths > 0, edges[..., None] > 0, kinds[:, node]
        count[fed, node] = paths[fed]
        least[fed, node] = (np.where(linked, least[:, :node], np.inf).min(1) + own)[fed]
        most[fed, node] = (np.where(linked, most[:, :node], 0).max(1) + own)[fed]
        sums = np.einsum("gi,gik->gk", edges, total[:, :node]) + own * paths[:, None]
        total[fed, node] = sums[fed]
    mean = total / np.maximum(count, 1)[..., None]
    return np.log1p(np.concatenate([count[..., None], least, mean, most], 2))
