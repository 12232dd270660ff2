"""Several classifiers as one module. `rayx.analysis.means` has the NumPy twin and the formulas."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from rayx.errors import InputError
from rayx.models.inference import class_logits, logits_in


class Ensemble(nn.Module):
    """Returns the log-probabilities of its members' generalized mean of order `r`.

    >>> ensemble = Ensemble([first, second], r=0.5)
    >>> ensemble(x).exp()
    """

    def __init__(self, members: Iterable[nn.Module], r: float = 1) -> None:
        super().__init__()
        self.members, self.r = nn.ModuleList(members), float(r)
        if math.isnan(self.r) or not self.members:
            raise InputError("An ensemble needs a member, and an r that is a number or ±inf.")

    @property
    def inner_forward(self) -> Any:
        return getattr(self.members[0], "inner_forward", self.members[0].forward)

    def forward(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        logits = [class_logits(logits_in(member(*args, **kwargs))) for member in self.members]
        return generalized_mean(torch.stack(logits).log_softmax(2), self.r)


def generalized_mean(log_probs: torch.Tensor, r: float) -> torch.Tensor:
    """(members, samples, classes), all finite -> (samples, classes)."""
    if abs(r) < 1e-30:
        return log_probs.mean(0).log_softmax(1)
    mean = log_probs.amax(0) if r > 0 else log_probs.amin(0)
    if abs(r) < 1e30:
        mean = mean + torch.log1p(torch.expm1(r * (log_probs - mean)).mean(0)) / r
    return mean.log_softmax(1)
