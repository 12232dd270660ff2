"""Classifiers' logits beside a reference's, without leaving their device.

Arrays here are class-major, (classes, samples): a reduction over a few classes then runs along
long rows, which is several times faster.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from rayx.analysis.predictions import log_odds
from rayx.core.task import Measures

if TYPE_CHECKING:
    from torch import Tensor


class Comparison:
    """Measures candidates against a reference on one split. Logits are (classes, samples)."""

    def __init__(
        self,
        reference: Tensor,
        labels: Tensor,
        class_weights: Tensor | None = None,
        threshold: float | None = None,
    ) -> None:
        weights = labels.new_ones(len(labels)) if class_weights is None else class_weights[labels]
        self._weights = weights.double() / weights.double().sum()
        self._labels = labels[None]
        self._threshold = threshold
        self._probs = _softmax(reference - reference.amax(0))[0]
        self._predicted = (
            reference.argmax(0)[None] if threshold is None else self._positive(reference)
        )

    def __call__(self, logits: Tensor) -> Measures:
        shifted = logits - logits.amax(0)
        probs, total = _softmax(shifted)
        losses = total.log() - shifted.gather(0, self._labels)[0]
        if self._threshold is None:
            changed = shifted.gather(0, self._predicted) < 0
        else:
            changed = self._positive(logits) != self._predicted
        count = logits.shape[1]
        distance = probs.sub_(self._probs).abs_().sum(0).double().sum() / 2
        sums = [(losses * self._weights).sum(), distance / count, changed.sum().double() / count]
        return Measures(*map(float, sums))

    def _positive(self, logits: Tensor) -> Tensor:
        assert self._threshold is not None
        return logits[1] - logits[0] > log_odds(self._threshold)


def _softmax(shifted: Tensor) -> tuple[Tensor, Tensor]:
    # Clamped, since exponentials near the smallest float are many times slower and change nothing.
    probs = shifted.clamp(min=-60).exp_()
    total = probs.sum(0)
    return probs.div_(total), total
