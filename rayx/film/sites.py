"""Where FiLM goes: after hidden dense layers and convolutions, or after their batch norm.

Never on the logits, and in transformers only in the MLPs. These rules follow the flow of data in
a recorded pass and not the names of classes, so they hold for anybody's model. A model with no such
place has one site, at which the weights of its last layer move.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, Literal

import torch
from torch import nn

from rayx.core.errors import InputError, nearest
from rayx.data.split import Inputs, map_inputs
from rayx.film.trace import Node, Trace, is_addition, reachable, record, users_of
from rayx.models.heads import feature_layer, with_features
from rayx.models.inference import call_like
from rayx.models.movables.additive import Additive

CONVOLUTIONS = ("conv1d", "conv2d", "conv3d")
_LAYERS = {"linear", *CONVOLUTIONS, *(f"conv_transpose{n}d" for n in (1, 2, 3))}
_SEALED_ATTENTION = "multi_head_attention_forward"
_RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu"}
_WEIGHTED = {*_LAYERS, *_RECURRENT, _SEALED_ATTENTION, "bilinear", "addmm"}
_PRODUCTS = {"matmul", "__matmul__", "bmm", "baddbmm", "einsum", "mm"}


@dataclass(frozen=True)
class Site:
    """A tensor to modulate: the output of `module`, or for a skip, one side of a sum within it."""

    name: str
    kind: Literal["dense", "conv", "norm", "skip", "last", "leaves"]
    module: str
    channels: int
    axis: int
    """Where the channels are: 1 or -1."""
    addition: int = 0
    """For a skip: which of the sums that `module` computes, counted from 0."""
    operand: int = 0
    """For a skip: which side of that sum."""
    centre: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    """For the last layer, whose `channels` are its weights: those of the features that enter. For
    'leaves', which a linear model's weights may be too: what their β is divided by.
    """
    scales_only: bool = False
    """Whether its β stays 0, so that a layer without a bias can hold every member."""

    @property
    def linear(self) -> bool:
        """Whether the model's output is linear in its β, which then needs no limit."""
        return self.kind in ("last", "leaves")

    def saved(self) -> dict[str, Any]:
        return {name: v for name, v in asdict(self).items() if v != () and v is not False}

    @classmethod
    def load(cls, saved: Mapping[str, Any]) -> "Site":
        fields: Any = {name: tuple(v) if isinstance(v, list) else v for name, v in saved.items()}
        return cls(**fields)


def find_sites(
    model: nn.Module, inputs: Inputs, *, patterns: Sequence[str] | None = None, skips: bool = False
) -> list[Site]:
    """The sites of `model`, in the order in which a batch of `inputs` reaches them.

    A pattern is a glob on a site's name or on any module above it: 'layer3', '*.fc1'.
    """
    if additive := _additive_sites(model, inputs):
        if patterns or skips:
            raise InputError(
                "Every leaf or weight of this model moves. Leave out --sites and --skips."
            )
        return additive
    trace = record(model, map_inputs(lambda part: part[:2].clone(), inputs))
    if trace.unreplayable:  # It may route samples to different layers, so it is shown them all.
        trace = record(model, inputs)
    flow = _Flow(trace)
    found = [*flow.layer_sites(), *(flow.skip_sites() if skips else [])]
    found.sort(key=lambda entry: flow.order[entry[0]])
    if not found and (last := last_layer_site(model, inputs)):
        found = [(trace.nodes[-1], last, last.name)]
    if not found:
        raise InputError(
            "The model has no hidden dense or convolution layer to modulate, and does not end in "
            "an nn.Linear whose weights could move instead. rayx needs one or the other."
        )
    if skips and not any(site.kind == "skip" for _, site, _ in found):
        raise InputError("--skips was given, but the model has no residual skips. Leave it out.")
    chosen = set() if patterns else {site for _, site, _ in found}
    for pattern in patterns or ():
        matching = {
            site
            for _, site, alias in found
            for name in (site.name, alias)
            if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")
        }
        if not matching:
            names = [site.name for _, site, _ in found]
            raise InputError(f"No site matches {pattern!r}. {nearest(pattern.strip('*'), names)}")
        chosen |= matching
    return [site for _, site, _ in found if site in chosen]


def foldable(model: nn.Module, sites: Sequence[Site]) -> list[Site]:
    """The same sites, with no β after a dense layer that has no bias to take it."""
    return [
        replace(site, scales_only=True)
        if site.kind == "dense" and getattr(model.get_submodule(site.module), "bias", 0) is None
        else site
        for site in sites
    ]


@torch.no_grad()
def _additive_sites(model: nn.Module, inputs: Inputs) -> list[Site]:
    """One for the values of each set of trees or linear model in it."""
    found = []
    for name, module in model.named_modules():
        if isinstance(module, Additive):
            scale = module.scale(with_features(model, name, inputs)[1])
            called, place = (f"{name}.{word}".lstrip(".") for word in ("leaves", "values"))
            found.append(Site(called, "leaves", place, len(module.values.weight), -1, scale=scale))
    return found


@torch.no_grad()
def last_layer_site(model: nn.Module, inputs: Inputs) -> Site | None:
    """The site for the weights of the model's last layer, if that is a plain dense one."""
    name = feature_layer(model, inputs)
    if name is None or type(layer := model.get_submodule(name)).forward is not nn.Linear.forward:
        return None
    features = call_like(model, lambda *a, **k: with_features(model, name, *a, **k)[1], inputs)
    spread, size = features.std(0), features.abs().amax(0)
    centre = features.mean(0) * (layer.bias is not None)  # Only a bias can make up for centring.
    scale = spread.where(spread > 1e-4 * size, size.clamp(min=1))
    weights = sum(each.numel() for each in (layer.weight, layer.bias) if torch.is_tensor(each))
    about: Any = {"centre": tuple(centre.tolist()), "scale": tuple(scale.tolist())}
    return Site(name or "model", "last", name, weights, -1, 0, 0, **about)


def additions_in(trace: Trace, module: str) -> list[Node]:
    return [n for n in trace.nodes if module in n.scope and is_addition(n.func, n.args, n.kwargs)]


def _is_weighted(node: Node) -> bool:
    if node.name in _PRODUCTS:  # With a parameter for one factor, it is a hand-written layer.
        return sum(source.varies for source in node.sources) == 1
    return node.varies and node.name in _WEIGHTED


def _up_to_layers(start: Iterable[Node], neighbours: Callable[[Node], list[Node]]) -> set[Node]:
    """What is reached without passing through a weighted layer."""
    return reachable(start, lambda node: [] if _is_weighted(node) else neighbours(node))


def _layers_next_to(start: Iterable[Node], neighbours: Callable[[Node], list[Node]]) -> set[Node]:
    return set(filter(_is_weighted, _up_to_layers(start, neighbours)))


def _products_near(start: Node, neighbours: Callable[[Node], list[Node]]) -> list[Node]:
    reached = _up_to_layers([start], neighbours)
    return [node for node in reached if node.name in _PRODUCTS and not _is_weighted(node)]


_Found = tuple[Node, Site, str]
"""A site, with its node and the name of the layer that it follows."""


class _Flow:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.users = users_of(trace.nodes)
        self.order = {node: index for index, node in enumerate(trace.nodes)}
        self.used = reachable([trace.output] if trace.output else [], lambda node: node.sources)
        layers = [node for node in trace.nodes if node.name in _LAYERS and node.shape]
        self.logits = _layers_next_to([trace.output] if trace.output else [], lambda n: n.sources)
        if trace.output is None:  # The flow was lost on the way, so only the order is known.
            self.used, self.logits = set(trace.nodes), set(layers[-1:])
        else:
            layers = [node for node in layers if node.varies]
        self.hidden = [n for n in layers if n in self.used and n not in self.logits]

    def layer_sites(self) -> list[_Found]:
        attention = self._attention()
        projections = _layers_next_to(attention, lambda node: node.sources)
        projections |= _layers_next_to(attention, lambda node: self.users[node])
        transformer = bool(attention) or any(n.name == _SEALED_ATTENTION for n in self.used)
        outside_attention = [
            layer
            for layer in self.hidden
            if not (transformer and (_embeds_patches(layer) or layer in projections))
        ]
        layers = outside_attention or self.hidden
        norms = {layer: self._norm_after(layer) for layer in layers}
        found: list[_Found] = []
        taken: set[Node] = set()
        # A site is hooked at a module. Where none returns the batch norm's bare output, it falls
        # back to the layer's own.
        by_norm = {norm: layer for layer, norm in norms.items() if norm}
        for wanted in (by_norm, {layer: layer for layer in layers}):
            for module, calls in self.trace.returns.items():
                sources = [wanted.get(call) for call in calls if call]
                if len(sources) < len(calls) or not all(n and n not in taken for n in sources):
                    continue
                nodes = [call for call in calls if call]
                axes = {(_axis(node), node.shape[_axis(node)]) for node in nodes}
                weights = {id(wanted[node].argument(1, "weight")) for node in nodes}
                if len(axes) == len(weights) == 1:
                    (axis, channels), first = axes.pop(), nodes[0]
                    kind: Literal["dense", "conv", "norm"] = "conv"
                    if first.name in ("linear", "batch_norm"):
                        kind = "dense" if first.name == "linear" else "norm"
                    site = Site(module, kind, module, channels, axis)
                    found.append((first, site, wanted[first].scope[-1]))
                    taken.update(wanted[node] for node in nodes)
        return found

    def skip_sites(self) -> list[_Found]:
        """In a sum of two paths, the skip is the one that has passed through fewer layers."""
        depth: dict[Node, int] = dict.fromkeys(self.trace.inputs, 0)
        for node in self.trace.nodes:
            depth[node] = max((depth[s] for s in node.sources), default=0) + _is_weighted(node)
        found: list[_Found] = []
        named: Counter[str] = Counter()
        for node in self.trace.nodes:
            sides = [side for side in node.sources if side.varies and side.shape == node.shape]
            if not (is_addition(node.func, node.args, node.kwargs) and len(sides) == 2):
                continue
            module = node.scope[-1]
            feeds_logits = not _layers_next_to([node], lambda n: self.users[n]) & self.used
            repeated = len(self.trace.returns[module]) > 1
            if depth[sides[0]] == depth[sides[1]] or feeds_logits or repeated:
                continue
            operand = int(depth[sides[1]] < depth[sides[0]])
            before = _layers_next_to([sides[1 - operand]], lambda n: n.sources)
            branch = max(before, key=self.order.__getitem__)
            last = "conv" not in branch.name and branch.shape[-1:] in ((), node.shape[-1:])
            axis = -1 if last else 1
            name = f"{module}.skip{named[module] or ''}".lstrip(".")
            named[module] += 1
            addition = additions_in(self.trace, module).index(node)
            site = Site(name, "skip", module, node.shape[axis], axis, addition, operand)
            found.append((node, site, name))
        return found

    def _attention(self) -> list[Node]:
        """Fused attention, and the products around a softmax of q·kᵀ. Pooling by a softmax of
        learned scores is not attention in this sense.
        """
        found = [node for node in self.used if node.name == "scaled_dot_product_attention"]
        for softmax in (node for node in self.used if node.name == "softmax"):
            before = _products_near(softmax, lambda node: node.sources)
            after = _products_near(softmax, lambda node: self.users[node])
            found += [*before, *after] if before and after else []
        return found

    def _norm_after(self, layer: Node) -> Node | None:
        users = self.users[layer]
        return users[0] if len(users) == 1 and users[0].name == "batch_norm" else None


def _axis(node: Node) -> int:
    return -1 if node.name == "linear" else 1


def _embeds_patches(layer: Node) -> bool:
    if layer.name != "conv2d":
        return False
    kernel, stride = tuple(layer.argument(1, "weight").shape[2:]), layer.argument(3, "stride", 1)
    stride = tuple(stride) if isinstance(stride, Sequence) else (stride, stride)
    return kernel != (1, 1) and kernel == stride
