"""The device that a command was told to use. Importing this does not import torch."""

import gc
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rayx.core.feedback import notice

FELL_BACK = "Ray gave the evaluators a GPU that torch cannot use, so they run on the CPU."
_DRIVER = Path("/dev/nvidiactl")
_FAULT = re.compile(r"CUDA (driver )?error|cuDNN error|CUDNN_STATUS|CUBLAS_STATUS|AcceleratorError")


@dataclass(frozen=True)
class Choice:
    name: str | None = None
    on_cluster: bool = False
    """Then it is the evaluators that need a GPU, and this machine may have none."""

    @property
    def index(self) -> int | None:
        return int(self.name[5:]) if self.name and self.name.startswith("cuda:") else None


_chosen: ContextVar[Choice] = ContextVar("device")


def chosen_device() -> Choice:
    return _chosen.get(Choice())


@contextmanager
def on_device(choice: Choice) -> Iterator[None]:
    """A choice without a name leaves that of an enclosing block."""
    token = _chosen.set(choice if choice.name else chosen_device())
    try:
        yield
    finally:
        _chosen.reset(token)


def is_device_fault(error: BaseException | str) -> bool:
    """Such an error says nothing about the model, and may leave the device unusable."""
    return bool(_FAULT.search(f"{type(error).__name__}: {error}"))


@cache
def note_unusable_gpu() -> None:
    """Give a notice, once, if the machine has an NVIDIA driver although torch finds no GPU."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if _DRIVER.exists() and not hidden and chosen_device().name != "cpu":
        notice(
            "This machine has an NVIDIA driver, but torch can use no GPU, so rayx runs on the CPU. "
            "Check that torch is a CUDA build that suits the driver, or say --device cpu."
        )


def release_gpu_memory() -> None:
    """Hand back what torch has cached in this process, for the evaluators to use."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()
