"""Many members' outputs on one split, with its labels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from rayx.analysis.blocks import Outputs, Result, map_blocks
from rayx.analysis.predictions import as_array
from rayx.analysis.tasks import Classification
from rayx.core.errors import InputError
from rayx.core.outcomes import Outcomes
from rayx.core.task import Task


@dataclass(frozen=True, eq=False)
class Labelled:
    outputs: Outputs
    """(members, samples, ...)."""
    labels: np.ndarray
    task: Task = field(default_factory=Classification)
    used: np.ndarray | None = None
    """A mask of the samples that count, if not all do."""
    sample_weights: np.ndarray | None = None
    clusters: np.ndarray | None = None

    @classmethod
    def checked(cls, log_probs: Any, labels: Any, task: Task | None = None) -> Self:
        """`labels` may be `Outcomes`, which bring the samples' weights and clusters."""
        weights = clusters = None
        if isinstance(labels, Outcomes):
            labels, weights, clusters = labels.labels, labels.weights, labels.clusters
        on_disk = hasattr(log_probs, "ids") or isinstance(log_probs, np.ndarray)
        outputs, task = log_probs if on_disk else as_array(log_probs), task or Classification()
        labels = as_array(labels)
        labels = labels.reshape(-1) if task.has_classes else task.targets(labels, "given")
        shape = outputs.shape
        if 0 in shape or len(shape) != 2 + task.axes or shape[1:-1] != labels.shape:
            raise InputError(
                f"The outputs must be (members, {', '.join(map(str, labels.shape))}, …) to go with "
                f"the labels, not {outputs.shape}."
            )
        if task.has_classes and not np.isin(labels, np.arange(outputs.shape[2])).all():
            raise InputError(f"The labels must be whole numbers from 0 to {outputs.shape[2] - 1}.")
        return cls(outputs, task.targets(labels, "given"), task, None, weights, clusters)

    @property
    def members(self) -> int:
        return self.outputs.shape[0]

    @property
    def outcomes(self) -> Outcomes:
        """The outcomes of the samples that are `used`."""
        every = Outcomes(self.labels, self.sample_weights, self.clusters)
        return every if self.used is None else every.take(self.used)

    def halves(self) -> tuple["Labelled", "Labelled"]:
        first = np.random.default_rng(0).permutation(len(self.labels)) % 2 == 0
        if self.clusters is not None and np.ptp(self.clusters):
            first = self.clusters % 2 == 0
        return replace(self, used=first), replace(self, used=~first)

    def mean(self, r: float, weights: np.ndarray) -> tuple[np.ndarray, Outcomes]:
        """The members' mean of order r, and the outcomes."""
        blocks = self.map(lambda block, _: self.task.combine(block, r, weights))
        return np.concatenate(list(blocks)), self.outcomes

    def map(self, function: Callable[[np.ndarray, Outcomes], Result]) -> Iterator[Result]:
        """`function(log_probs, outcomes)` for each block of samples."""

        def on_block(samples: slice, block: np.ndarray) -> Result:
            block = block if block.dtype == np.float32 else block.astype(np.float64, copy=False)
            self.task.check_outputs(block)
            outcomes = Outcomes(self.labels, self.sample_weights).take(samples)
            if self.used is None:
                return function(block, outcomes)
            return function(block[:, self.used[samples]], outcomes.take(self.used[samples]))

        return map_blocks(on_block, self.outputs)

    def log_likelihoods(self) -> Iterator[np.ndarray]:
        """Each member's log-likelihoods, (members, samples, ...), for each block of samples."""
        return self.map(lambda block, own: self.task.log_likelihood(block, own.labels))
