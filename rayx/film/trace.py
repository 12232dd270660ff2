"""A record of the torch calls in one real forward pass.

Symbolic tracing gives up on any model that looks at a shape or a value. Watching a real pass
works for all of them, so sites can always be found. The record can also be replayed on other
batches of the same size, unless the model branched on its data; the trace then says so.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from operator import getitem
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from rayx.data.split import Inputs, parts_of
from rayx.models.inference import call_model

_READS_VALUES = {
    *("__bool__", "__int__", "__float__", "__index__", "__array__", "__contains__"),
    *("item", "tolist", "numpy", "equal", "allclose", "is_nonzero"),
}
_SHAPED_BY_VALUES = {
    "nonzero",
    "argwhere",
    "masked_select",
    "unique",
    "unique_consecutive",
    "bincount",
}


@dataclass(eq=False)
class Node:
    """One call. Its arguments hold nodes for computed tensors, and parameters as they are."""

    func: Callable[..., Any]
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    shape: tuple[int, ...] = ()
    varies: bool = True
    """Whether it depends on the input."""
    scope: tuple[str, ...] = ()
    """The modules that were running, outermost first."""

    @property
    def name(self) -> str:
        return operation(self.func)

    @property
    def sources(self) -> list["Node"]:
        return [leaf for leaf in leaves((self.args, self.kwargs)) if isinstance(leaf, Node)]

    def argument(self, position: int, keyword: str, default: Any = None) -> Any:
        if position < len(self.args):
            return self.args[position]
        return self.kwargs.get(keyword, default)


@dataclass
class Trace:
    inputs: list[Node]
    nodes: list[Node]
    output: Node | None
    returns: dict[str, list[Node | None]]
    """What each module returned at each of its calls, with inner modules listed first."""
    unreplayable: str | None
    """Why the record does not stand for other batches, if it does not."""


def operation(func: Callable[..., Any]) -> str:
    return getattr(func, "__name__", type(func).__name__)


def is_addition(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """A plain sum of two tensors, or of the nodes for them."""
    return (
        operation(func) in ("add", "add_", "__add__", "__iadd__", "__radd__")
        and len(args) == 2
        and not kwargs
        and all(isinstance(arg, torch.Tensor | Node) for arg in args)
    )


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def substitute(value: Any, change: Callable[[Any], Any]) -> Any:
    """`value` with `change` applied to everything in its tuples, lists and dicts."""
    if isinstance(value, dict):
        return {key: substitute(item, change) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [substitute(item, change) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return change(value)


def users_of(nodes: list[Node]) -> dict[Node, list[Node]]:
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        for source in node.sources:
            users[source].append(node)
    return users


def model_input() -> None:
    """The `func` of a node that stands for an input."""


@dataclass(frozen=True)
class Call:
    """The `func` of a node that stands for a whole module, one that has no others in it."""

    module: str

    def __call__(self, *_: Any) -> None:
        raise NotImplementedError("only a Tail, which has the module, can call it")


class _Recorder(TorchFunctionMode):
    def __init__(self, whole_modules: bool) -> None:
        super().__init__()
        self._whole_modules, self._within = whole_modules, False
        self.nodes: list[Node] = []
        self.returns: dict[str, list[Node | None]] = defaultdict(list)
        self.unreplayable: str | None = None
        self._scope: list[str] = []
        # Held weakly: all the activations of a batch together could exhaust a GPU.
        self._known: dict[int, tuple[weakref.ref[torch.Tensor], Node]] = {}

    def node_of(self, value: Any) -> Node | None:
        known = self._known.get(id(value))
        return known[1] if known and known[0]() is value and value is not None else None

    def bind(self, tensor: torch.Tensor, node: Node) -> Node:
        with torch._C.DisableTorchFunction():
            node.shape = tuple(tensor.shape)
        self._known[id(tensor)] = (weakref.ref(tensor), node)
        return node

    def enter(self, name: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        self._scope.append(name)
        whole = self._whole_modules and name and next(module.children(), None) is None
        plain = len(args) == 1 and not kwargs and self.node_of(args[0])
        self._within = bool(plain and (whole or is_transposed_dense(module)))

    def leave(self, name: str, module: Any, args: Any, output: Any) -> None:
        if self._within:
            source: Any = self.node_of(args[0])
            node = Node(Call(name), (source,), varies=source.varies, scope=tuple(self._scope))
            if not self._whole_modules:
                node.func, node.args = nn.functional.linear, (source, module.weight.T, module.bias)
            self._record(output, node)
        self._scope.pop()
        self._within = False
        self.returns[name].append(self.node_of(output))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._within:
            return func(*args, **kwargs)
        arguments = substitute((args, kwargs), lambda value: self.node_of(value) or value)
        result = func(*args, **kwargs)
        node = Node(func, arguments[0], arguments[1], scope=tuple(self._scope))
        node.varies = any(source.varies for source in node.sources)
        if node.varies and _lets_values_out(node.name, args, result):
            self.unreplayable = f"its forward pass depends on the values of its data ({node.name})"
        if node.name == "__setitem__":
            self.nodes.append(node)
            assigned = Node(_first, (arguments[0][0], node), varies=node.varies)
            self.bind(args[0], self._append(assigned))
        elif "drop" in node.name and args and result is args[0]:
            pass  # Dropout in eval mode.
        else:
            self._record(result, node)
        return result

    def _append(self, node: Node) -> Node:
        self.nodes.append(node)
        return node

    def _record(self, result: Any, node: Node) -> None:
        if isinstance(result, torch.Tensor):
            self.bind(result, self._append(node))
        elif isinstance(result, tuple | list) and any(map(torch.is_tensor, leaves(result))):
            self._append(node)
            for index, item in enumerate(result):
                part = Node(getitem, (node, index), varies=node.varies, scope=node.scope)
                self._record(item, part)


def _lets_values_out(name: str, args: tuple[Any, ...], result: Any) -> bool:
    """Whether Python can learn about the data from this call: directly, or through a shape."""
    if name in _READS_VALUES | _SHAPED_BY_VALUES or (name == "where" and len(args) == 1):
        return True
    if name in ("__getitem__", "repeat_interleave"):
        kinds = (torch.bool, torch.uint8) if name == "__getitem__" else (torch.int64, torch.int32)
        if any(torch.is_tensor(index) and index.dtype in kinds for index in leaves(args[1:])):
            return True
    # A lone integer is accepted wherever torch takes a size or the end of a slice.
    return torch.is_tensor(result) and result.ndim == 0 and not result.is_floating_point()


def _first(tensor: torch.Tensor, _after: None) -> torch.Tensor:
    """A tensor once it has been assigned into, so that its users depend on what was assigned."""
    return tensor


def is_transposed_dense(module: nn.Module) -> bool:
    """GPT-2's dense layer, whose weight is (inputs, outputs)."""
    return type(module).__name__ == "Conv1D" and hasattr(module, "nf")


def record(model: nn.Module, inputs: Inputs, *, whole_modules: bool = False) -> Trace:
    """Run `model` on a small batch of tensors and note what it does."""
    recorder = _Recorder(whole_modules)
    placeholders = [recorder.bind(part, Node(model_input)) for part in parts_of(inputs)]
    with ExitStack() as hooks, torch.no_grad():
        for name, module in model.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):
                enter, leave = partial(recorder.enter, name), partial(recorder.leave, name)
                hooks.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
                hooks.enter_context(module.register_forward_hook(leave, prepend=True))
        with recorder:
            logits = call_model(model, inputs)
    output = recorder.node_of(logits)
    if output is None or not output.varies:
        output = None
        recorder.unreplayable = "part of its forward pass runs outside torch's Python API"
    returns = dict(recorder.returns)
    return Trace(placeholders, recorder.nodes, output, returns, recorder.unreplayable)


def reachable(start: Iterable[Node], neighbours: Callable[[Node], list[Node]]) -> set[Node]:
    seen = set(todo := list(start))
    while todo:
        new = set(neighbours(todo.pop())) - seen
        seen |= new
        todo += new
    return seen
