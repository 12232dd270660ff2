"""Running any model: how it is called and what it returns."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from rayx.core.device import chosen_device, note_unusable_gpu
from rayx.core.errors import InputError
from rayx.data import Inputs
from rayx.data.split import count_of, map_inputs


def default_device() -> torch.device:
    """That of --device, or else a GPU if there is one."""
    choice = chosen_device()
    if choice.name == "cpu":
        return torch.device("cpu")
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if (choice.index or 0) < gpus:
        return torch.device(choice.name or "cuda")
    if choice.name and not choice.on_cluster:
        found = f"has {gpus} GPU(s), counted from 0" if gpus else "can use no GPU"
        raise InputError(f"--device {choice.name}: torch {torch.__version__} {found} here.")
    if not gpus:
        note_unusable_gpu()
    return torch.device("cpu")


@contextmanager
def true_fp32() -> Iterator[None]:
    """Turn off TensorFloat-32, which CUDA convolutions use by default and which keeps 10 bits. Also
    ask cuDNN for kernels that give the same result every time.
    """
    cudnn: Any = torch.backends.cudnn
    backends = (torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn)
    before = [backend.fp32_precision for backend in backends]
    kernels = cudnn.deterministic, cudnn.benchmark
    for backend in backends:
        backend.fp32_precision = "ieee"
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark = kernels
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision


def for_gradients(model: nn.Module) -> None:
    """cuDNN refuses an RNN's backward pass in eval mode. Without dropout, train mode gives the same
    outputs.
    """
    for module in model.modules():
        if isinstance(module, nn.RNNBase):
            module.train().dropout = 0


@contextmanager
def torch_threads(most: float) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(max(1, min(before, int(most))))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def call_model(model: nn.Module, inputs: Inputs) -> torch.Tensor:
    """The model's logits. A tuple is passed as arguments and a dict as keywords, unless
    `forward` has room for only one argument.
    """
    return logits_in(call_like(model, model, inputs))


def call_like(model: nn.Module, function: Callable[..., Any], inputs: Inputs) -> Any:
    """Pass `inputs` to `function` in the way that `model` takes them."""
    if isinstance(inputs, tuple | Mapping) and _unpacks(model, inputs):
        return function(**inputs) if isinstance(inputs, Mapping) else function(*inputs)
    return function(inputs)


def logits_in(output: Any) -> torch.Tensor:
    if isinstance(output, Mapping) and ("logits" in output or len(output) == 1):
        output = output["logits"] if "logits" in output else next(iter(output.values()))
    output = getattr(output, "logits", output)
    if isinstance(output, tuple | list) and output:
        output = output[0]
    if not isinstance(output, torch.Tensor):
        raise InputError(
            f"The model returned a {type(output).__name__} with no logits in it. Return a tensor, "
            "a tuple that starts with it, or a dict or object with 'logits'."
        )
    return output


def _unpacks(model: nn.Module, inputs: Inputs) -> bool:
    signature = inspect.signature(getattr(model, "inner_forward", model.forward))
    try:
        signature.bind(**inputs) if isinstance(inputs, Mapping) else signature.bind(*inputs)
    except TypeError:
        return False
    return True


def equal_batches(inputs: Inputs, size: int) -> Iterator[Inputs]:
    """Batches of exactly `size`; the last is filled up with repeats, for the caller to drop."""
    count = count_of(inputs)
    for start in range(0, count, size):
        rows: Any = slice(start, start + size)
        if start + size > count:
            rows = np.minimum(np.arange(start, start + size), count - 1)
        yield map_inputs(lambda part: part[rows], inputs)  # noqa: B023


class Wrapper(nn.Module):
    """Is called as the model in it is."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    @property
    def inner_forward(self) -> Any:
        return getattr(self.model, "inner_forward", self.model.forward)
