"""Many members' outputs on one split, with its labels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from rayx.analysis.blocks import Outputs, Result, map_blocks
from rayx.analysis.predictions import as_array
from rayx.analysis.tasks import Classification
from rayx.core.errors import InputError
from rayx.core.task import Task


@dataclass(frozen=True, eq=False)
class Labelled:
    outputs: Outputs
    """(members, samples, ...)."""
    labels: np.ndarray
    task: Task = field(default_factory=Classification)
    used: np.ndarray | None = None
    """A mask of the samples that count, if not all do."""

    @classmethod
    def checked(cls, log_probs: Any, labels: Any, task: Task | None = None) -> Self:
        on_disk = hasattr(log_probs, "ids") or isinstance(log_probs, np.ndarray)
        outputs, task = log_probs if on_disk else as_array(log_probs), task or Classification()
        labels = (
            as_array(labels).reshape(-1)
            if task.has_classes
            else task.targets(as_array(labels), "given")
        )
        if (
            0 in outputs.shape
            or len(outputs.shape) != 2 + task.axes
            or outputs.shape[1:-1] != labels.shape
        ):
            raise InputError(
                f"The outputs must be (members, {', '.join(map(str, labels.shape))}, …) to go with "
                f"the labels, not {outputs.shape}."
            )
        if task.has_classes and not np.isin(labels, np.arange(outputs.shape[2])).all():
            raise InputError(f"The labels must be whole numbers from 0 to {outputs.shape[2] - 1}.")
        return cls(outputs, task.targets(labels, "given"), task)

    @property
    def members(self) -> int:
        return self.outputs.shape[0]

    def halves(self) -> tuple["Labelled", "Labelled"]:
        first = np.random.default_rng(0).permutation(len(self.labels)) % 2 == 0
        return replace(self, used=first), replace(self, used=~first)

    def mean(self, r: float, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The members' mean of order r, and the labels."""
        blocks = self.map(lambda block, labels: (self.task.combine(block, r, weights), labels))
        mean, labels = map(np.concatenate, zip(*blocks, strict=True))
        return mean, labels

    def map(self, function: Callable[[np.ndarray, np.ndarray], Result]) -> Iterator[Result]:
        """`function(log_probs, labels)` for each block of samples."""

        def on_block(samples: slice, block: np.ndarray) -> Result:
            block = block if block.dtype == np.float32 else block.astype(np.float64, copy=False)
            self.task.check_outputs(block)
            if self.used is None:
                return function(block, self.labels[samples])
            return function(block[:, self.used[samples]], self.labels[samples][self.used[samples]])

        return map_blocks(on_block, self.outputs)
