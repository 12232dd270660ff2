"""The heads R̂ and d̂, and what is read from them. NumPy twins: `rayx.analysis.uncertainty`."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

from rayx.hcm.targets import OneHot, Targets

# The least share that all classes together get, so that a log-probability is finite.
_FLOOR = 0.01


@dataclass(frozen=True)
class HCMOutput:
    magnitude: torch.Tensor
    """R̂, (samples,). Never negative."""
    direction: torch.Tensor
    """d̂, (samples, D). Not normalised: how far it is from the sphere is the uncertainty."""
    targets: Targets

    @property
    def vector(self) -> torch.Tensor:
        return self.magnitude[:, None] * self.direction

    @property
    def prediction(self) -> torch.Tensor:
        """Classes, or values in the unit of the targets."""
        return self.targets.decode(self.vector)

    @property
    def length(self) -> torch.Tensor:
        """‖d̂‖."""
        return torch.linalg.vector_norm(self.direction, dim=1)

    @property
    def u(self) -> torch.Tensor:
        """R̂·|‖d̂‖ − 1|."""
        return self.magnitude * (self.length - 1).abs()

    @property
    def variance(self) -> torch.Tensor:
        """σ̂² = u·R̂·(1 + ‖d̂‖) / (D − 1)."""
        return self.u * self.magnitude * (1 + self.length) / (self.direction.shape[1] - 1)

    @property
    def sigma(self) -> torch.Tensor:
        """σ̂ in the unit of the targets."""
        return self.targets.spread(self.variance)

    @property
    def logits(self) -> torch.Tensor:
        """Whose softmax is R̂·d̂, clipped and renormalised. A softmax of R̂·d̂ itself is no
        probability: it would give a perfect one-hot of ten classes 0.23.
        """
        return self.vector.clamp(min=_FLOOR / self.direction.shape[1]).log()


class HCMHead(nn.Module):
    """Takes the place of a network's last dense layer.

    Args:
        features: The width of what comes in.
        targets: The number of classes; for regression `Arc(y_train)`, or the paper's `Doubled()` or
            `Vector(D)`.
    """

    def __init__(self, features: int, targets: int | Targets) -> None:
        super().__init__()
        self.targets = targets if isinstance(targets, Targets) else OneHot(targets)
        self.linear = nn.Linear(features, 1 + self.targets.width)
        # Random outputs would cost a squared loss many steps to forget. R̂ starts at 1.
        with torch.no_grad():
            self.linear.weight.zero_()
            self.linear.bias.zero_()[0] = math.log(math.e - 1)

    def forward(self, features: torch.Tensor) -> HCMOutput:
        both = self.linear(features)
        return HCMOutput(F.softplus(both[:, 0]), self.targets.direction(both[:, 1:]), self.targets)
