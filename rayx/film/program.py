"""Two ways to run a modulated model over a split: with hooks, and as a folded program."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import torch
from torch import nn

from rayx.data import Inputs, Preprocess
from rayx.data.split import parts_of
from rayx.film.folding import fold
from rayx.film.layers import Affine, Layer, MovedLayer
from rayx.film.modulation import Film, Modulated
from rayx.film.sites import Site
from rayx.film.trace import Node, record, substitute, users_of
from rayx.models.inference import call_model


class Unreplayable(Exception):
    """The model cannot be run from a record of its forward pass."""


class Path(Protocol):
    def stage(self, batch: Inputs, dtype: torch.dtype) -> Any:
        """Do to a stored batch what is the same for every candidate."""

    def run(self, film: Film, staged: Sequence[Any], dtype: torch.dtype) -> Iterator[torch.Tensor]:
        """The model's output for each staged batch."""


def _autocast(film: Film, dtype: torch.dtype) -> torch.autocast:
    device = next(iter(film.values()))[0].device
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)


class PlainPath:
    """The model's own forward pass, with hooks."""

    def __init__(self, model: nn.Module, sites: Sequence[Site], preprocess: Preprocess) -> None:
        self._modulated = Modulated(model, sites).to(next(model.parameters()).device)
        self._preprocess = preprocess

    def stage(self, batch: Inputs, dtype: torch.dtype) -> Any:
        return batch

    def run(self, film: Film, staged: Sequence[Any], dtype: torch.dtype) -> Iterator[torch.Tensor]:
        self._modulated.follow(film)
        with _autocast(film, dtype):
            for batch in staged:
                yield call_model(self._modulated, self._preprocess(batch))


class FastPath:
    """A folded record of the forward pass, for batches of the size of `example`."""

    def __init__(
        self,
        model: nn.Module,
        sites: Sequence[Site],
        preprocess: Preprocess,
        example: Inputs,
        cache_bytes: float,
    ) -> None:
        trace = record(model, preprocess(example))
        if trace.unreplayable:
            raise Unreplayable(trace.unreplayable)
        folded = fold(trace, sites, cache_bytes)
        self.cached = bool(folded.prefix)
        self._preprocess = preprocess
        handed_over = folded.handed_over if self.cached else folded.inputs
        self._prefix = _Replay(folded.inputs, folded.prefix, handed_over)
        self._rest = _Replay(handed_over, folded.rest, folded.rest[-1:])
        self._prefix.set({}, torch.float32)
        self._spoils_cache: bool | None = None

    def stage(self, batch: Inputs, dtype: torch.dtype) -> Any:
        if not self.cached:
            return batch
        values = self._prefix(parts_of(self._preprocess(batch)))
        return substitute(values, lambda value: _stored(value, dtype))

    def run(self, film: Film, staged: Sequence[Any], dtype: torch.dtype) -> Iterator[torch.Tensor]:
        self._rest.set(film, dtype)
        with _autocast(film, dtype):
            for batch in staged:
                if not self.cached:
                    yield self._rest(parts_of(self._preprocess(batch)))[0]
                elif self._spoils_cache is False:
                    yield self._rest(batch)[0]
                else:
                    yield self._run_on_copies(batch)

    def _run_on_copies(self, batch: list[Any]) -> torch.Tensor:
        """Copy the cache until it is known that the model writes into none of it."""
        versions: list[tuple[torch.Tensor, int]] = []

        def copy(value: Any) -> Any:
            if torch.is_tensor(value):
                value = value.clone()
                versions.append((value, value._version))
            return value

        logits = self._rest(substitute(batch, copy))[0]
        self._spoils_cache = any(tensor._version != version for tensor, version in versions)
        return logits


def _stored(value: Any, dtype: torch.dtype) -> Any:
    return value.to(dtype) if torch.is_tensor(value) and value.is_floating_point() else value


class _Replay:
    """Runs nodes in order, and lets go of each tensor after its last use, to stay in the cache."""

    def __init__(self, inputs: list[Node], nodes: list[Node], outputs: list[Node]) -> None:
        self._inputs, self._outputs = inputs, outputs
        users = users_of(nodes)

        def finished(node: Node) -> list[Node]:
            return [s for s in set(node.sources) if users[s][-1] is node and s not in outputs]

        self._steps = [(node, _caller(node), finished(node)) for node in nodes]

    def set(self, film: Film, dtype: torch.dtype) -> None:
        for node, _, _ in self._steps:
            if isinstance(node.func, Layer | Affine | MovedLayer):
                node.func.set(film, dtype)

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        values = dict(zip(self._inputs, inputs, strict=True))
        for node, call, finished in self._steps:
            values[node] = call(values)
            for source in finished:
                del values[source]
        return [values[node] for node in self._outputs]


def _caller(node: Node) -> Callable[[dict[Node, Any]], Any]:
    func, args, kwargs = node.func, node.args, node.kwargs
    if not kwargs and all(isinstance(arg, Node) for arg in args):
        return lambda values: func(*[values[arg] for arg in args])

    def call(values: dict[Node, Any]) -> Any:
        given, named = substitute((args, kwargs), lambda v: values[v] if isinstance(v, Node) else v)
        return func(*given, **named)

    return call
