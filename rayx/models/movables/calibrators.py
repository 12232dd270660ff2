"""scikit-learn's calibrators as torch modules, from a model's scores to log-probabilities."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rayx.data.sparse import columns_between

_SUREST = 1e-6
"""An isotonic curve reaches 0 and 1, which no finite loss allows. It stops this far from them."""


class _Sigmoid(nn.Module):
    def __init__(self, fitted: Any) -> None:
        super().__init__()
        self._slope, self._shift = -float(fitted.a_), -float(fitted.b_)

    def forward(self, score: Tensor) -> Tensor:
        return self._slope * score + self._shift


class _Isotonic(nn.Module):
    """It is flat nearly everywhere, so a search follows a slope that stands in for its own: that of
    a line through all its logits, or of the chord to where it crosses ½ if that is steeper.
    """

    x: Tensor
    y: Tensor

    def __init__(self, fitted: Any) -> None:
        super().__init__()
        x, y = (np.asarray(own, float) for own in (fitted.X_thresholds_, fitted.y_thresholds_))
        self.register_buffer("x", torch.tensor([*x, x[-1] + 1]).float())
        self.register_buffer("y", torch.tensor([*y, y[-1]]).float())
        logits = torch.logit(torch.tensor(y), 0.02).numpy()
        self._slope = float(np.std(logits) / max(np.std(x), 1e-12))
        self._middle = float(np.interp(0.5, y, x))

    def forward(self, score: Tensor) -> Tensor:
        fixed = torch.clamp(score.detach(), self.x[0], self.x[-2])
        at = (fixed[:, None] >= self.x[1:-1]).sum(1)
        share = (fixed - self.x[at]) / (self.x[at + 1] - self.x[at]).clamp(min=1e-30)
        logit = torch.logit(torch.lerp(self.y[at], self.y[at + 1], share), _SUREST)
        distance = (score.detach() - self._middle).abs() + 0.1 / max(self._slope, 1e-12)
        return logit + (logit.abs() / distance).clamp(min=self._slope) * (score - score.detach())


class _ByClass(nn.Module):
    """A curve for each class against the rest, or one for two classes. Each gives a logit."""

    def __init__(self, curves: Sequence[nn.Module]) -> None:
        super().__init__()
        self.curves = nn.ModuleList(curves)

    def forward(self, scores: Tensor) -> Tensor:
        last = scores.unbind(1)[-len(self.curves) :]
        logits = [curve(own) for curve, own in zip(self.curves, last, strict=True)]
        logits = [-logits[0], logits[0]] if len(logits) == 1 else logits
        return nn.functional.logsigmoid(torch.stack(logits, 1)).log_softmax(1)


class _Temperature(nn.Module):
    def __init__(self, fitted: Any) -> None:
        super().__init__()
        self._factor = float(fitted.beta_)

    def forward(self, scores: Tensor) -> Tensor:
        scores = torch.cat([-scores, scores], 1) if scores.shape[1] == 1 else scores
        return (self._factor * scores).log_softmax(1)


def calibrator_of(fitted: Any) -> nn.Module:
    """From one of a CalibratedClassifierCV's `calibrated_classifiers_`."""
    if fitted.method == "temperature":
        return _Temperature(fitted.calibrators[0])
    curve = _Isotonic if fitted.method == "isotonic" else _Sigmoid
    return _ByClass([curve(each) for each in fitted.calibrators])


class Fold(nn.Module):
    """One model, on its own `span` of the columns, and its calibrator. That takes the model's
    `scores` if it has a decision function, and otherwise its probabilities.
    """

    def __init__(
        self,
        network: nn.Module,
        span: tuple[int, int],
        sparse: bool,
        scores: bool,
        calibrator: nn.Module,
    ) -> None:
        super().__init__()
        self.network, self.calibrator = network, calibrator
        self._span, self._sparse, self._scores = span, sparse, scores

    def forward(self, x: Tensor) -> Tensor:
        own = columns_between(x, *self._span) if self._sparse else x[:, slice(*self._span)]
        raw = self.network(own)
        if self._scores:
            return self.calibrator(raw)
        logs = (torch.cat([0 * raw, raw], 1) if raw.shape[1] == 1 else raw).log_softmax(1)
        return self.calibrator(logs if isinstance(self.calibrator, _Temperature) else logs.exp())


class MeanOfFolds(nn.Module):
    """The logarithm of the folds' mean probabilities."""

    def __init__(self, folds: Sequence[Fold]) -> None:
        super().__init__()
        self.folds: Any = nn.ModuleList(folds)

    def forward(self, x: Tensor) -> Tensor:
        total = torch.stack([fold(x) for fold in self.folds]).logsumexp(0)
        return total - total[:, :1]
