"""HCM's three-term loss, and mixup."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from rayx.core.errors import InputError
from rayx.data.split import Inputs, map_inputs
from rayx.hcm.head import HCMOutput
from rayx.hcm.targets import OneHot

FAMILIES = ("power", "huber", "smooth-l1")


class HCMLoss(nn.Module):
    """The mean of φ(R·‖d̂ − d‖) + φ(R̂ − R) + λ·φ(‖d̂‖ − 1), for targets y = R·d.

    Args:
        family: φ: 'power' is |x|^p; 'huber' and 'smooth-l1' are torch's, with their bend at
            `delta`.
        lambda_: How hard d̂ is pulled to the sphere. It shrinks u and σ̂² by about 1 + λ.
        decompose: Take a row of mixed labels apart into R < 1 and a unit d. Otherwise it is d
            itself, with R = 1, as in the paper. Other targets are always taken apart.
    """

    def __init__(
        self,
        family: str = "power",
        *,
        lambda_: float = 0,
        p: float = 2,
        delta: float = 1,
        decompose: bool = False,
    ) -> None:
        super().__init__()
        if family not in FAMILIES or not (lambda_ >= 0 and p >= 1 and delta > 0):
            raise InputError(
                f"HCMLoss takes a family of {', '.join(FAMILIES)}, λ ≥ 0, p ≥ 1 and delta > 0, not "
                f"{family!r}, {lambda_}, {p} and {delta}."
            )
        self.family, self.lambda_, self.p, self.delta = family, lambda_, p, delta
        self.decompose = decompose

    def forward(
        self, output: HCMOutput, y: torch.Tensor, weights: torch.Tensor | None = None
    ) -> torch.Tensor:
        """`weights` has one for each sample."""
        vector = output.targets.encode(y).to(output.direction.dtype)
        radius = torch.linalg.vector_norm(vector, dim=1)
        if isinstance(output.targets, OneHot) and not self.decompose:
            radius = torch.ones_like(radius)
        # R·‖d̂ − d‖ is ‖R·d̂ − y‖, which also holds where y = 0 and d is undefined.
        miss = torch.linalg.vector_norm(radius[:, None] * output.direction - vector, dim=1)
        losses = self._phi(miss) + self._phi(output.magnitude - radius)
        if self.lambda_:
            losses = losses + self.lambda_ * self._phi(output.length - 1)
        return losses.mean() if weights is None else (losses * weights).sum() / weights.sum()

    def _phi(self, x: torch.Tensor) -> torch.Tensor:
        if self.family == "power":
            return x.abs() ** self.p
        huber = F.huber_loss(x, torch.zeros_like(x), "none", self.delta)
        return huber if self.family == "huber" else huber / self.delta


def mixup(inputs: Inputs, targets: torch.Tensor, alpha: float = 1) -> tuple[Inputs, torch.Tensor]:
    """Blend each sample with another of the batch, by its own share from Beta(α, α).

    `targets` are floats: one-hot rows for classes. Inputs that are integers, such as tokens, cannot
    be blended.
    """
    count, concentration = len(targets), torch.tensor(float(alpha))
    share = (
        torch.distributions.Beta(concentration, concentration).sample((count,)).to(targets.device)
    )
    other = torch.randperm(count).to(targets.device)

    def blend(values: Any) -> torch.Tensor:
        if not values.is_floating_point():
            raise InputError("mixup blends floats, but the inputs or targets are integers.")
        return torch.lerp(
            values, values[other], share.view(-1, *[1] * (values.ndim - 1)).to(values.dtype)
        )

    return map_inputs(blend, inputs), blend(targets)
