"""What `--model` names, at the least: a way to build a network."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from rayx.core.errors import InputError, blaming
from rayx.data.schema import Encoder
from rayx.models.published import Recipe


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for this block, and leave the caller's random stream as it was."""
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=devices):
        torch.manual_seed(seed)
        yield


def private_copy(model: nn.Module) -> nn.Module:
    """A deep copy, so that the user's model is never changed."""
    # Tensors computed from parameters (weight norm, pruning) refuse a deep copy.
    computed = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    with blaming(
        "The model cannot be copied", "Remove open files, locks and the like from its attributes."
    ):
        model = copy.deepcopy(model, computed)
    for module in model.modules():
        if isinstance(module, nn.TransformerEncoder):
            module.use_nested_tensor = False  # Nested tensors can be neither traced nor modulated.
    return model


class Architecture(ABC):
    """The kinds are listed in `rayx.models.kinds`. Those that come trained are a `Model`."""

    family: str
    """What a run's manifest calls its kind: builtin, torchvision, timm, hf or user."""
    name: str
    comes_trained = False
    is_only_outputs = False
    """Whether it is known only by its outputs on some rows, which then serve as every split."""
    takes_images = False
    wants_colour = False
    """Whether grey images are to be repeated over three channels."""
    published = False
    """Whether it has published weights to start from."""
    file: bytes | None = None
    """What a run keeps, so that the model need not be given again."""

    @abstractmethod
    def build(self, shape: Any, outputs: int, *, pretrained: bool = False) -> nn.Module:
        """A new fp32 module on the CPU, in eval mode, for samples of `shape`."""

    @property
    def recipe(self) -> Recipe | None:
        """How images were prepared for its published weights."""
        return None

    @property
    def encoder(self) -> Encoder | None:
        """Itself, if it takes a table's cells as they are."""
        return None

    def check_form(self) -> None:  # noqa: B027
        """Refuse to make members if, laid out as a run has it, they would break its constraints."""

    def __str__(self) -> str:
        return self.name

    def checked_shape(self, shape: Any) -> tuple[int, ...]:
        """A sample's shape, once it is seen to suit this network, which takes one input."""
        if not isinstance(shape, tuple | list) or not all(isinstance(n, int) for n in shape):
            raise InputError(
                f"{self} takes one input, but a sample has several, of shapes {shape}. "
                "Pass your own model as file.py:function."
            )
        if self.takes_images and len(shape) != 3:
            raise InputError(
                f"{self} takes images of shape (channels, height, width), but a sample has shape "
                f"{tuple(shape)}. Reshape the data, or use mlp."
            )
        return tuple(shape)
