"""A pass of many samples through a model's fixed layers, which a job may spread over a cluster."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Protocol

import numpy as np

from rayx.data import Inputs

_FEWEST_BATCHES = 4


class Pass(Protocol):
    def __call__(self, batch: Inputs) -> np.ndarray:
        """The features of a batch of stored samples."""

    def on(self, device: str) -> "Pass":
        """Itself if it runs there, and otherwise a copy that does."""


Spreader = Callable[[Pass, Iterable[Inputs], int], Iterator[np.ndarray]]
spreader: ContextVar[Spreader | None] = ContextVar("spreader", default=None)


def passed(work: Pass, batches: Iterable[Inputs], count: int) -> Iterator[np.ndarray]:
    """The features of each of `count` batches, in order. A few are always computed here."""
    spread = spreader.get()
    return (
        spread(work, batches, count) if spread and count >= _FEWEST_BATCHES else map(work, batches)
    )
