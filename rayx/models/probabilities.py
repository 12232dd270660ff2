"""The logits of a model that returns probabilities."""

from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from rayx.data import Inputs
from rayx.data.split import map_inputs
from rayx.models.inference import call_model, logits_in

_SQUASHING = ("softmax", "sigmoid", "sigmoid_", "special_expit", "special_softmax")
_ATTRIBUTE = "rayx_logits_by"


class _LastSquash(TorchFunctionMode):
    """Keeps what enters and leaves the last softmax or sigmoid of a forward pass."""

    seen: tuple[torch.Tensor, torch.Tensor] | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") not in _SQUASHING or not args:
            return func(*args, **kwargs or {})
        entered = args[0].clone() if func.__name__.endswith("_") else args[0]
        self.seen = entered, func(*args, **kwargs or {})
        return self.seen[1]

    def start(self, *_: Any) -> None:
        self.__enter__()

    def stop(self, module: Any, args: Any, output: Any) -> Any:
        self.__exit__(None, None, None)
        seen, self.seen = self.seen, None
        return None if output is None or seen is None else seen[0].reshape_as(logits_in(output))


def _logarithm(module: Any, args: Any, output: Any) -> torch.Tensor:
    return logits_in(output).clamp(min=1e-37).log()


@torch.no_grad()
def way_to_logits(model: nn.Module, inputs: Inputs) -> str | None:
    """'input' if the model ends in a softmax or a sigmoid, whose input they are. 'log' if its rows
    sum to 1 in another way. None if it returns logits, or if they cannot be had.
    """
    with _LastSquash() as watcher:
        output = call_model(model, map_inputs(torch.clone, inputs))
    if watcher.seen and torch.equal(watcher.seen[1].flatten().to(output), output.flatten()):
        return "input"
    rows = output.reshape(len(output), -1)
    summing = rows.shape[1] > 1 and rows.min() >= 0 and (rows.sum(1) - 1).abs().max() < 1e-4
    return "log" if summing and ((rows > 0).sum(1) > 1).any() else None


def return_logits(model: nn.Module, way: str | None) -> nn.Module:
    """`model` itself, hooked so that it returns its logits. Its weights keep their names."""
    if way == "input":
        watcher = _LastSquash()
        model.register_forward_pre_hook(watcher.start)
        model.register_forward_hook(watcher.stop, always_call=True)
    elif way:
        model.register_forward_hook(_logarithm)
    if way:
        setattr(model, _ATTRIBUTE, way)
    return model


def way_taken(model: nn.Module) -> str | None:
    return next(filter(None, (getattr(each, _ATTRIBUTE, None) for each in model.modules())), None)
