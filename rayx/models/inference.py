"""Running any model: how it is called and what it returns."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import nn

from rayx.core.device import chosen_device, note_unusable_gpu
from rayx.core.errors import InputError
from rayx.data import Inputs
from rayx.data.split import count_of, map_inputs

_Precisions = dict[tuple[str, str], str]
_PRECISION_FLAGS = [
    ("generic", "all"),
    *product(("cuda", "mkldnn"), ("all", "matmul", "conv", "rnn")),
]


def default_device() -> torch.device:
    """The device that --device names, or else a GPU if there is one."""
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
    """Compute in full float32 on every device, and ask cuDNN for kernels that give the same result
    every time. By default, CUDA convolutions use TensorFloat-32, which keeps 10 bits.

    torch has older flags for this and newer ones, and reading an older one raises an error while
    they disagree. A model may read either, so both are set here, and both are put back.
    """
    cudnn: Any = torch.backends.cudnn
    precisions = _take_precisions()
    _set_precisions(dict.fromkeys(precisions, "ieee"))
    matmul, kernels = torch.get_float32_matmul_precision(), (cudnn.deterministic, cudnn.benchmark)
    try:
        tf32 = cudnn.allow_tf32
    except RuntimeError:  # It disagrees with "ieee".
        tf32 = True

    def apply(matmul: str, tf32: bool, kernels: tuple[bool, bool], newer: _Precisions) -> None:
        torch.set_float32_matmul_precision(matmul)
        cudnn.allow_tf32, (cudnn.deterministic, cudnn.benchmark) = tf32, kernels
        _set_precisions(newer)  # Last, since setting an older flag overwrites some of these.

    apply("highest", False, (True, False), dict.fromkeys(precisions, "ieee"))
    try:
        yield
    finally:
        apply(matmul, tf32, kernels, precisions)


def _take_precisions() -> _Precisions:
    """Each of torch's `fp32_precision` flags as it was set, leaving them all cleared. One that is
    'none' reads as the flag above it, so that is cleared first.
    """
    shown = {flag: torch._C._get_fp32_precision_getter(*flag) for flag in _PRECISION_FLAGS}
    own = {}
    for flag in _PRECISION_FLAGS:
        value = torch._C._get_fp32_precision_getter(*flag)
        # Until they are first set, cuDNN's flags read 'tf32' only if there is none above them.
        own[flag] = value if value == shown[flag] else "none"
        torch._C._set_fp32_precision_setter(*flag, "none")
    return own


def _set_precisions(precisions: _Precisions) -> None:
    for flag, precision in precisions.items():
        torch._C._set_fp32_precision_setter(*flag, precision)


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
