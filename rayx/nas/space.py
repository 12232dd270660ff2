"""What a search space has to offer, and what `--space` may name."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from torch import nn

import rayx.nas
from rayx.core.errors import InputError, listing, nearest
from rayx.core.user_code import call, load_function, names_a_function
from rayx.nas.graph import Graph


@dataclass(frozen=True)
class Size:
    """The network around a cell."""

    width: int
    """Channels of the first stage."""
    depth: int
    """Cells in each of the three stages."""
    stride: int = 1
    """Of the first convolution."""


class Space(Protocol):
    """A cell is a line of text. Cells whose graphs have one `key` count as one architecture."""

    def sample(self, random: np.random.Generator) -> str: ...

    def mutate(self, cell: str, random: np.random.Generator) -> str:
        """A cell that differs from `cell` in one choice."""

    def graph(self, cell: str) -> Graph: ...

    def build(self, cell: str, shape: tuple[int, ...], classes: int, size: Size) -> nn.Module:
        """An untrained network, from samples of `shape` to `classes` outputs, whatever the task."""


BUILT_IN = {"nb201": "NB201", "darts": "Darts", "mlp": "MLPs"}


def find_space(space: Any) -> tuple[str, Space]:
    """The name and the space, from a built-in name, a space, its class, or `file.py:function`."""
    classes = {name: getattr(rayx.nas, kind) for name, kind in BUILT_IN.items()}

    if names_a_function(space):
        space = load_function(space)
    elif isinstance(space, str):
        name = space.lower().replace("-", "").replace("_", "").replace("nasbench", "nb")
        if name not in BUILT_IN:
            raise InputError(
                f"There is no space {space!r}. {nearest(space, BUILT_IN)} Your own is named as "
                "file.py:function."
            )
        space = classes[name]
    space = call(space) if callable(space) else space
    missing = [name for name in ("sample", "mutate", "graph", "build") if not hasattr(space, name)]
    if missing:
        raise InputError(f"The space {type(space).__name__} lacks the method {listing(missing)}.")
    names = {kind: name for name, kind in classes.items()}
    return names.get(type(space), f"user:{type(space).__name__}"), space
