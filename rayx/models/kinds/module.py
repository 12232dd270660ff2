"""The user's own torch module, or the function that makes one."""

import inspect
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from rayx.core.errors import InputError
from rayx.core.user_code import call
from rayx.data.preprocess import to_tensors
from rayx.models.architecture import Architecture, private_copy
from rayx.models.inference import call_model
from rayx.models.model import Model


def movable_copy(module: Any, name: str = "The function") -> nn.Module:
    """A copy of the module in fp32 on the CPU, in eval mode. `name` is what returned it."""
    if not isinstance(module, nn.Module):
        raise InputError(f"{name}() returned a {type(module).__name__}, not an nn.Module.")
    # Wrappers for parallelism and compilation hide the layers and hold no weights of their own.
    while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        module = module.module
    module = getattr(module, "_orig_mod", module)
    if isinstance(module, torch.jit.ScriptModule):
        raise InputError(
            "The model is TorchScript, whose layers cannot be reached. "
            "Pass the nn.Module that it was made from."
        )
    return private_copy(module).float().cpu().eval()


class Module(Model):
    """A torch module is its own movable form."""

    def __init__(self, module: Any, name: str, function: Callable[[], Any] | None = None) -> None:
        """If a `function` made it, each network after the first is made afresh by that."""
        self.name, self._module, self._function, self._built = name, module, function, False

    @classmethod
    def of(cls, given: Any) -> Self | None:
        return cls(given, type(given).__name__) if isinstance(given, nn.Module) else None

    @torch.no_grad()
    def outputs(self, rows: Any) -> np.ndarray:
        return call_model(self.movable(), to_tensors(rows)).double().numpy()

    def movable(self) -> nn.Module:
        return movable_copy(self._module, self.name)

    def with_weights(self, network: nn.Module) -> "Module":
        return Module(network, self.name)

    def build(self, shape: Any, outputs: int, *, pretrained: bool = False) -> nn.Module:
        if self._built and self._function:
            return movable_copy(call(self._function), self.name)
        self._built = True
        return self.movable()


class Builder(Architecture):
    """A function that must be told `num_classes`. What it returns is taken as it is."""

    family, comes_trained = "user", True

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name, self._function = getattr(function, "__name__", type(function).__name__), function

    @classmethod
    def of(cls, given: Any) -> Self | None:
        wanted = callable(given) and inspect.signature(given).parameters.get("num_classes")
        return cls(given) if wanted and wanted.default is wanted.empty else None

    def build(self, shape: Any, outputs: int, *, pretrained: bool = False) -> nn.Module:
        return movable_copy(call(self._function, num_classes=outputs), self.name)
