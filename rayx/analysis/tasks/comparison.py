"""Classifiers' logits beside a reference's, without leaving their device.

Arrays here are class-major, (classes, samples): a reduction over a few classes then runs along
long rows, which is several times faster.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from rayx.core.outcomes import Outcomes
from rayx.core.rule import DecisionRule
from rayx.core.task import CandidateMetrics

if TYPE_CHECKING:
    from torch import Tensor


class Comparison:
    """Measures candidates against a reference on one split. Logits are (classes, samples)."""

    def __init__(
        self, reference: Tensor, outcomes: Outcomes, in_loss: np.ndarray, rule: DecisionRule
    ) -> None:
        """`in_loss` is each sample's share of the loss, in which its class may count too."""
        like = reference[:0].double()
        self._shares, self._in_loss = like.new_tensor(outcomes.shares), like.new_tensor(in_loss)
        self._labels, self._rule = like.long().new_tensor(outcomes.labels)[None], rule
        self._probs = _softmax(reference - reference.amax(0))[0]
        self._predicted = rule.decide(reference.T)

    def __call__(self, logits: Tensor) -> CandidateMetrics:
        shifted = logits - logits.amax(0)
        probs, total = _softmax(shifted)
        losses = total.log() - shifted.gather(0, self._labels)[0]
        if self._rule.threshold is None:  # The likeliest class has a shifted logit of 0.
            changed = shifted.gather(0, self._predicted[None])[0] < 0
        else:
            changed = self._rule.decide(logits.T) != self._predicted
        distances = probs.sub_(self._probs).abs_().sum(0) / 2
        terms = losses * self._in_loss, distances * self._shares, changed * self._shares
        return CandidateMetrics(*(float(each.sum()) for each in terms))


def _softmax(shifted: Tensor) -> tuple[Tensor, Tensor]:
    # Clamped, since exponentials near the smallest float are many times slower and change nothing.
    probs = shifted.clamp(min=-60).exp_()
    total = probs.sum(0)
    return probs.div_(total), total
