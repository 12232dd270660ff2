"""Many members' outputs on one split, with its labels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from rayx.analysis.blocks import Outputs, Result, map_blocks
from rayx.analysis.means import check_log_probs
from rayx.analysis.predictions import as_array
from rayx.errors import InputError


@dataclass(frozen=True, eq=False)
class Labelled:
    outputs: Outputs
    """Log-probabilities, (members, samples, classes)."""
    labels: np.ndarray
    used: np.ndarray | None = None
    """A mask of the samples that count, if not all do."""

    @classmethod
    def checked(cls, log_probs: Any, labels: Any) -> Self:
        on_disk = hasattr(log_probs, "ids") or isinstance(log_probs, np.ndarray)
        outputs = log_probs if on_disk else as_array(log_probs)
        labels = as_array(labels).reshape(-1)
        if len(outputs.shape) != 3 or 0 in outputs.shape or outputs.shape[1] != len(labels):
            raise InputError(
                f"log_probs must be (members, {len(labels)} samples, classes) to go with the "
                f"labels, not {outputs.shape}."
            )
        if not np.isin(labels, np.arange(outputs.shape[2])).all():
            raise InputError(f"The labels must be whole numbers from 0 to {outputs.shape[2] - 1}.")
        return cls(outputs, labels.astype(np.int64))

    @property
    def members(self) -> int:
        return self.outputs.shape[0]

    def halves(self) -> tuple["Labelled", "Labelled"]:
        first = np.random.default_rng(0).permutation(len(self.labels)) % 2 == 0
        return replace(self, used=first), replace(self, used=~first)

    def map(self, function: Callable[[np.ndarray, np.ndarray], Result]) -> Iterator[Result]:
        """`function(log_probs, labels)` for each block of samples."""

        def on_block(samples: slice, block: np.ndarray) -> Result:
            block = block if block.dtype == np.float32 else block.astype(np.float64, copy=False)
            check_log_probs(block)
            if np.abs(np.exp(block[:, :1]).sum(2) - 1).max() > 0.02:
                raise InputError("The probabilities do not sum to 1. Take their log_softmax.")
            if self.used is None:
                return function(block, self.labels[samples])
            return function(block[:, self.used[samples]], self.labels[samples][self.used[samples]])

        return map_blocks(on_block, self.outputs)
