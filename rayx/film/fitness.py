"""The DIVERSE fitness, and the measures that go into it.

Arrays here are class-major, (classes, samples): a reduction over a few classes then runs along
long rows, which is several times faster. `rayx.analysis.predictions` has the NumPy twins.
"""

import math
from dataclasses import dataclass

import torch

from rayx.analysis.predictions import log_odds


@dataclass(frozen=True)
class Measures:
    loss: float
    """Cross-entropy."""
    tvd: float
    """The mean of ½ Σ|p − p_ref|."""
    disagreement: float
    """The share of changed labels."""


class Comparison:
    """Measures candidates against a reference on one split. Logits are (classes, samples)."""

    def __init__(
        self,
        reference: torch.Tensor,
        labels: torch.Tensor,
        class_weights: torch.Tensor | None = None,
        threshold: float | None = None,
    ) -> None:
        weights = torch.ones_like(labels) if class_weights is None else class_weights[labels]
        self._weights = weights.double() / weights.double().sum()
        self._labels = labels[None]
        self._threshold = threshold
        self._probs = _softmax(reference - reference.amax(0))[0]
        self._predicted = (
            reference.argmax(0)[None] if threshold is None else self._positive(reference)
        )
        self.reference_loss = self(reference).loss

    def __call__(self, logits: torch.Tensor) -> Measures:
        shifted = logits - logits.amax(0)
        probs, total = _softmax(shifted)
        losses = total.log() - shifted.gather(0, self._labels)[0]
        if self._threshold is None:
            changed = shifted.gather(0, self._predicted) < 0
        else:
            changed = self._positive(logits) != self._predicted
        count = logits.shape[1]
        distance = probs.sub_(self._probs).abs_().sum(0).sum(dtype=torch.float64) / 2
        sums = [(losses * self._weights).sum(), distance / count, changed.sum().double() / count]
        return Measures(*torch.stack(sums).tolist())

    def _positive(self, logits: torch.Tensor) -> torch.Tensor:
        assert self._threshold is not None
        return logits[1] - logits[0] > log_odds(self._threshold)


def _softmax(shifted: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    # Clamped, since exponentials near the smallest float are many times slower and change nothing.
    probs = shifted.clamp(min=-60).exp_()
    total = probs.sum(0)
    return probs.div_(total), total


def relative_excess(loss: float, reference_loss: float) -> float:
    """Δ = (L − L_ref) / (L_ref + 1e-8)."""
    return (loss - reference_loss) / (reference_loss + 1e-8)


def log_fitness(measures: Measures, reference_loss: float, epsilon: float, lambda_: float) -> float:
    """log F, for F = (λ·TVD + (1 − λ)·Dis)·exp(−Δ² / 2ε²). F itself underflows."""
    diversity = lambda_ * measures.tvd + (1 - lambda_) * measures.disagreement
    excess = relative_excess(measures.loss, reference_loss) / epsilon
    return (math.log(diversity) if diversity else -math.inf) - excess * excess / 2
