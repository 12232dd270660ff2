"""The end of a model as a model of its own, from the tensor that enters one of its modules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from rayx.film.trace import Call, Node, Trace, leaves, reachable, substitute


@dataclass(frozen=True)
class _Result:
    step: int


@dataclass(frozen=True)
class _Constant:
    name: str


@dataclass(frozen=True)
class _PerSample:
    """A size that grows with the batch."""

    times: int


def after(trace: Trace, start: Node) -> list[Node]:
    """What the output needs if `start` is known, in order. It includes inputs that are needed."""
    seen = reachable(filter(None, [trace.output]), lambda n: [] if n is start else n.sources)
    return [node for node in (*trace.inputs, *trace.nodes) if node in seen and node is not start]


class Tail(nn.Module):
    """Replays `nodes` for any batch. Its modules are the model's own, under the same names, so that
    sites and heads found on the one fit the other.
    """

    def __init__(
        self,
        model: nn.Module,
        start: Node,
        nodes: Sequence[Node],
        twins: dict[Node, Node],
        token: torch.Tensor | None,
    ) -> None:
        """`twins` are the same nodes from a batch of another size. A model that looks up where each
        sentence ends is shown sentences of the one `token`.
        """
        super().__init__()
        self._sizes = start.shape[0], twins[start].shape[0]
        places = {node: _Result(at) for at, node in enumerate([start, *nodes])}
        self._steps: list[tuple[Any, Any]] = []
        for node in nodes:
            if isinstance(node.func, Call):
                self._adopt(model, node.func.module)
            if node.name == "model_input":
                arguments: Any = (self._kept(token), _PerSample(1), 1), {}
                self._steps.append((torch.Tensor.expand, arguments))
                continue
            others = leaves((twins[node].args, twins[node].kwargs))
            general = partial(self._general, twins=others, places=places)
            self._steps.append((node.func, substitute((node.args, node.kwargs), general)))
        self.eval()

    def _adopt(self, model: nn.Module, name: str) -> None:
        parent: nn.Module = self
        *above, own = name.split(".")
        for part in above:
            if part not in dict(parent.named_children()):
                parent.add_module(part, nn.Module())
            parent = parent.get_submodule(part)
        parent.add_module(own, model.get_submodule(name))

    def _kept(self, tensor: Any) -> _Constant:
        self.register_buffer(name := f"constant_{len(self._buffers)}", tensor.detach())
        return _Constant(name)

    def _general(self, value: Any, twins: Iterator[Any], places: dict[Node, _Result]) -> Any:
        twin = next(twins)
        if isinstance(value, Node):
            return places[value]
        if isinstance(value, torch.Tensor):
            return self._kept(value)
        if isinstance(value, int) and value != twin:
            return _PerSample(value // self._sizes[0])
        return value

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        results = [features]

        def filled(value: Any) -> Any:
            match value:
                case _Result(step):
                    return results[step]
                case _Constant(name):
                    return getattr(self, name)
                case _PerSample(times):
                    return times * len(features)
                case torch.device():
                    return features.device
            return value

        for function, arguments in self._steps:
            args, kwargs = substitute(arguments, filled)
            own = self.get_submodule(function.module) if isinstance(function, Call) else function
            results.append(own(*args, **kwargs))
        return results[-1]
