"""Two graph attention networks: one predicts a cell's accuracy, the other whom it agrees with."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
import torch.nn.functional as F
from scipy.stats import rankdata
from torch import nn

from rayx.core.errors import InputError
from rayx.nas.features import Encoded, encode
from rayx.nas.graph import Graph
from rayx.nas.search import Trained
from rayx.nas.space import Space

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)  # It uses torch.jit.script when imported.
    from torch_geometric.nn import GATv2Conv
    from torch_geometric.utils import scatter, softmax

EMBEDDING = 16
_MARGIN = 1.0
_QUANTILE = 0.1
_WIDTH, _HEADS, _LAYERS = 48, 4, 3
_BATCH, _CHUNK = 96, 512


@dataclass(frozen=True)
class _Batch:
    nodes: torch.Tensor
    edges: torch.Tensor
    """(2, edges): each edge in both directions, and a loop at each node."""
    directions: torch.Tensor
    """(edges, 3): forward, backward or loop."""
    owner: torch.Tensor
    whole: torch.Tensor

    @classmethod
    def of(cls, graphs: Encoded, rows: torch.Tensor | slice = slice(None)) -> "_Batch":
        present, links = graphs.present[rows], graphs.links[rows]
        kinds = torch.stack([links, links.mT, torch.diag_embed(present.float())], 3)
        graph, start, end = kinds.any(3).nonzero(as_tuple=True)
        number = present.flatten().cumsum(0).view_as(present) - 1
        return cls(
            graphs.nodes[rows][present],
            torch.stack([number[graph, start], number[graph, end]]),
            kinds[graph, start, end],
            present.nonzero()[:, 0],
            graphs.whole[rows],
        )


class _Network(nn.Module):
    """Residual GATv2 blocks and attention pooling, beside the features of the whole graph."""

    def __init__(self, graphs: Encoded, outputs: int) -> None:
        super().__init__()
        self.centre, self.scale = graphs.whole.mean(0), graphs.whole.std(0, correction=0) + 0.1
        self.embed = nn.Linear(graphs.nodes.shape[2], _WIDTH)
        self.blocks = nn.ModuleList(
            GATv2Conv(_WIDTH, _WIDTH // _HEADS, _HEADS, add_self_loops=False, edge_dim=3)
            for _ in range(_LAYERS)
        )
        self.gate = nn.Linear(_WIDTH, 1)
        self.head = nn.Sequential(
            nn.Linear(_WIDTH + len(self.centre), 2 * _WIDTH),
            nn.GELU(),
            nn.Linear(2 * _WIDTH, outputs),
        )

    def forward(self, batch: _Batch) -> torch.Tensor:
        x, count = self.embed(batch.nodes), len(batch.whole)
        for block in self.blocks:
            x = x + F.elu(block(F.layer_norm(x, (_WIDTH,)), batch.edges, batch.directions))
        attention = softmax(self.gate(x), batch.owner, num_nodes=count)
        pooled = scatter(attention * x, batch.owner, dim_size=count)
        return self.head(torch.cat([pooled, (batch.whole - self.centre) / self.scale], 1))


class _Surrogate:
    def __init__(self, graphs: Sequence[Graph], given: int, seed: int) -> None:
        if len(graphs) != given or given < 3:
            raise InputError(
                f"A surrogate needs three architectures or more and a result for each, not "
                f"{len(graphs)} and {given}."
            )
        self._vocabulary = sorted({name for graph in graphs for name in graph.operations})
        self._graphs = encode(graphs, self._vocabulary)
        self._random = torch.Generator().manual_seed(seed)

    def _fit(
        self, outputs: int, steps: int, loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
    ) -> _Network:
        """`loss` takes the network's outputs for a batch, and which graphs those are."""
        network, count = _Network(self._graphs, outputs), len(self._graphs.whole)
        with torch.no_grad():  # From a private stream, since fits run in a thread.
            for parameter in network.parameters():
                bound = parameter.shape[-1] ** -0.5 * (parameter.ndim > 1)
                parameter.uniform_(-bound, bound, generator=self._random)
        optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.1, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, steps, pct_start=0.15)
        everything = _Batch.of(self._graphs) if count <= _BATCH else None
        for _ in range(steps):
            rows = torch.arange(count)
            if everything is None:
                rows = torch.randperm(count, generator=self._random)[:_BATCH]
            optimizer.zero_grad()
            with torch.enable_grad():
                loss(network(everything or _Batch.of(self._graphs, rows)), rows).backward()
            optimizer.step()
            schedule.step()
        return network.requires_grad_(False)

    def _batches(self, graphs: Iterable[Graph]) -> Iterator[_Batch]:
        remaining = iter(graphs)
        while chunk := list(islice(remaining, _CHUNK)):
            yield _Batch.of(encode(chunk, self._vocabulary))


class AccuracySurrogate(_Surrogate):
    """Predicts accuracy from a cell's graph.

    >>> AccuracySurrogate(graphs, accuracies).predict(other_graphs)

    It learns ranks, so that a few hopeless cells do not take up its attention.
    """

    def __init__(
        self, graphs: Sequence[Graph], accuracies: Sequence[float] | np.ndarray, *, seed: int = 0
    ) -> None:
        super().__init__(graphs, len(accuracies), seed)
        self._sorted = np.sort(accuracies)
        ranks = (rankdata(accuracies) - 1) / (len(graphs) - 1) * 2 - 1
        targets = torch.tensor(ranks, dtype=torch.float32)

        def loss(outputs: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
            return F.smooth_l1_loss(outputs[:, 0], targets[rows], beta=0.1)

        self._network = self._fit(1, min(900, 40 + 2 * len(graphs)), loss)

    def predict(self, graphs: Iterable[Graph]) -> np.ndarray:
        """(graphs,), in the unit of the accuracies given."""
        outputs = torch.cat([self._network(batch)[:, 0] for batch in self._batches(graphs)])
        ranks, known = outputs.double().numpy(), self._sorted
        # The slight slope keeps the order of cells beyond the best, and between equal accuracies.
        slope = 1e-3 * (np.ptp(known) or 1)
        return np.interp(ranks, np.linspace(-1, 1, len(known)), known) + slope * ranks


class DiversitySurrogate(_Surrogate):
    """Places cells on a sphere, near to those whose models predict the same classes.

    >>> DiversitySurrogate(graphs, similarity(predicted_classes)).embed(other_graphs)
    """

    def __init__(self, graphs: Sequence[Graph], similarity: np.ndarray, *, seed: int = 0) -> None:
        super().__init__(graphs, len(similarity), seed)
        others = np.where(np.eye(len(graphs), dtype=bool), np.nan, similarity)
        low, high = np.nanquantile(others, [_QUANTILE, 1 - _QUANTILE], axis=1, keepdims=True)
        positive, negative = torch.tensor(others >= high), torch.tensor(others <= low)

        def loss(outputs: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
            points = F.normalize(outputs)
            return triplet_loss(points, positive[rows][:, rows], negative[rows][:, rows])

        # Few steps: most of a similarity is the luck of two seeds, which more would learn by heart.
        self._network = self._fit(EMBEDDING, min(300, 30 + len(graphs) // 8), loss)

    def embed(self, graphs: Iterable[Graph]) -> np.ndarray:
        """(graphs, 16), each of length 1."""
        return F.normalize(torch.cat([self._network(b) for b in self._batches(graphs)])).numpy()


def triplet_loss(
    points: torch.Tensor, positive: torch.Tensor, negative: torch.Tensor
) -> torch.Tensor:
    """The mean of max(0, ‖a − p‖² − ‖a − n‖² + 1) over all triplets that the masks allow.

    (graphs, dimensions) of length 1, and twice (anchors, graphs) -> scalar
    """
    squares = 2 - 2 * points @ points.T
    anchor, near = positive.nonzero(as_tuple=True)
    losses = F.relu(squares[anchor, near, None] - squares[anchor] + _MARGIN)[negative[anchor]]
    return losses.sum() / max(1, len(losses))


def similarity(predicted: np.ndarray) -> np.ndarray:
    """The share of samples on which two models predict one class. (models, samples) -> square."""
    same = np.zeros((len(predicted), len(predicted)))
    for label in np.unique(predicted):
        chose = (predicted == label).astype(np.float32)
        same += chose @ chose.T
    return same / predicted.shape[1]


def one_of_each(space: Space, results: Sequence[Trained]) -> list[Trained]:
    """The first training of each architecture."""
    first: dict[str, Trained] = {}
    for trained in results:
        first.setdefault(space.graph(trained.training.cell).key, trained)
    return list(first.values())


def evidence(
    space: Space, results: Sequence[Trained]
) -> tuple[list[Graph], np.ndarray, np.ndarray]:
    """What the surrogates learn from: graphs, their accuracies, and their similarities."""
    distinct = one_of_each(space, results)
    return (
        [space.graph(trained.training.cell) for trained in distinct],
        np.array([trained.accuracy for trained in distinct]),
        similarity(np.stack([trained.predicted for trained in distinct])),
    )
