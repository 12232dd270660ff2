"""Rewriting a recorded pass: batch norm, FiLM, residual sums and ReLU fold into their layer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from rayx.film.layers import Affine, Layer, MovedLayer
from rayx.film.sites import CONVOLUTIONS, Site, additions_in
from rayx.film.trace import Node, Trace, is_addition, substitute, users_of

# A cache is worth its memory when it saves this share of the arithmetic.
_WORTH_CACHING = 0.05


@dataclass(frozen=True)
class Folded:
    """A pass in two parts. No candidate changes the result of `prefix`."""

    inputs: list[Node]
    prefix: list[Node]
    rest: list[Node]

    @property
    def handed_over(self) -> list[Node]:
        """What `rest` reads of the inputs and of `prefix`."""
        needed = users_of(self.rest)
        return [node for node in (*self.inputs, *self.prefix) if node in needed]


def fold(trace: Trace, sites: Sequence[Site], cache_bytes: float) -> Folded:
    """Rewrite `trace`, which is used up. A batch may keep `cache_bytes` of its prefix's results."""
    graph = _Graph([*trace.nodes, Node(_result, (trace.output,))])
    graph.insert_film(trace, sites)
    graph.make_layers()
    graph.fold_norms()
    first = [isinstance(node.func, Affine | MovedLayer) for node in graph.nodes].index(True)
    split = Folded(trace.inputs, graph.nodes[:first], graph.nodes[first:])
    size = 4 * sum(math.prod(node.shape) for node in split.handed_over)
    if size > cache_bytes or _cost(split.prefix) < _WORTH_CACHING * _cost(graph.nodes):
        first = 0
    prefix, rest = graph.nodes[:first], _Graph(graph.nodes[first:])
    rest.fold_film()
    rest.fuse_sums()
    rest.fuse_relus()
    return Folded(trace.inputs, prefix, rest.nodes)


def _cost(nodes: list[Node]) -> int:
    """Multiplications in layers."""
    layers = [(node.shape, node.func) for node in nodes if isinstance(node.func, Layer)]
    return sum(math.prod(shape) * layer.weight[0].numel() for shape, layer in layers)


def _result(logits: torch.Tensor) -> torch.Tensor:
    return logits


class _Graph:
    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = nodes

    def insert_film(self, trace: Trace, sites: Sequence[Site]) -> None:
        users = users_of(self.nodes)
        for site in sites:
            for source in [] if site.kind == "skip" else trace.returns[site.module]:
                assert source is not None
                if site.kind == "last":
                    weights = source.argument(1, "weight"), source.argument(2, "bias")
                    source.func, source.args = MovedLayer(site, *weights), source.args[:1]
                    continue
                film = Node(Affine(site.name, site.axis), (source,), shape=source.shape)
                _redirect(users[source], source, film)
                self.nodes.insert(self.nodes.index(source) + 1, film)
        for site in (site for site in sites if site.kind == "skip"):
            total = additions_in(trace, site.module)[site.addition]
            skip = total.args[site.operand]
            film = Node(Affine(site.name, site.axis), (skip,), shape=skip.shape)
            _redirect([total], skip, film)
            self.nodes.insert(self.nodes.index(total), film)

    def make_layers(self) -> None:
        for node in self.nodes:
            if node.name in ("linear", *CONVOLUTIONS) and (layer := Layer.of(node)):
                node.func, node.args, node.kwargs = layer, (node.argument(0, "input"),), {}
            elif node.name == "view" and not isinstance(node.argument(1, "dtype"), torch.dtype):
                node.func = torch.Tensor.reshape  # A channels-last tensor may have no such view.

    def fold_norms(self) -> None:
        for source, norm in self._chains(Layer):
            if norm.name != "batch_norm" or _axis(source) != 1 or len(norm.sources) > 1:
                continue
            names = ("running_mean", "running_var", "weight", "bias", "training")
            mean, variance, gain, shift, training = (norm.argument(*a) for a in enumerate(names, 1))
            if norm.func is not torch.nn.functional.batch_norm or training or mean is None:
                continue
            gain, shift = 1 if gain is None else gain, 0 if shift is None else shift
            scale, layer = (variance + norm.argument(7, "eps", 1e-5)).rsqrt() * gain, _layer(source)
            layer.weight, layer.bias = layer.scaled(scale, shift - mean * scale)
            self._absorb(source, norm)

    def fold_film(self) -> None:
        for source, film in self._chains(Layer):
            if isinstance(film.func, Affine) and _axis(source) == film.func.axis % len(film.shape):
                _layer(source).site = film.func.site
                self._absorb(source, film)

    def fuse_sums(self) -> None:
        for source, total in self._chains(Layer):
            if total not in self.nodes or not is_addition(total.func, total.args, total.kwargs):
                continue
            other = total.args[total.args[0] is source]
            earlier = other not in self.nodes[self.nodes.index(source) :]
            in_place_on_other = total.name.endswith(("add_", "iadd__")) and total.args[0] is other
            if source.shape == other.shape and earlier and not in_place_on_other:
                source.args = (*source.args, other)
                self._absorb(source, total)

    def fuse_relus(self) -> None:
        for source, relu in self._chains(Layer | Affine):
            if relu.name in ("relu", "relu_"):
                assert isinstance(source.func, Layer | Affine)
                source.func.relu = True
                self._absorb(source, relu)

    def _chains(self, kind: Any) -> list[tuple[Node, Node]]:
        """Each step of `kind` whose result is used once, with its user."""
        users = users_of(self.nodes)
        steps = [node for node in self.nodes if isinstance(node.func, kind)]
        return [(node, users[node][0]) for node in steps if len(users[node]) == 1]

    def _absorb(self, source: Node, user: Node) -> None:
        """`source` now does the work of `user` too."""
        position = self.nodes.index(user)
        del self.nodes[position]
        _redirect([node for node in self.nodes[position:] if user in node.sources], user, source)


def _layer(node: Node) -> Layer:
    assert isinstance(node.func, Layer)
    return node.func


def _axis(node: Node) -> int:
    """The axis of a layer's output channels."""
    return len(node.shape) - _layer(node).weight.ndim + 1


def _redirect(users: list[Node], old: Node, new: Node) -> None:
    for user in users:
        user.args, user.kwargs = substitute(
            (user.args, user.kwargs), lambda v: new if v is old else v
        )
