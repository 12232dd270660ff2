"""Hyperspherical confidence mapping (HCM, ICLR 2026) as ordinary PyTorch parts.

>>> head, loss = HCMHead(features=64, targets=10), HCMLoss()
>>> output = head(torch.randn(8, 64))
>>> loss(output, labels).backward()
>>> output.prediction, output.u
"""

from rayx.hcm.head import HCMHead, HCMOutput
from rayx.hcm.loss import HCMLoss, mixup
from rayx.hcm.targets import Arc, Doubled, Labels, OneHot, Vector

__all__ = [
    "Arc",
    "Doubled",
    "HCMHead",
    "HCMLoss",
    "HCMOutput",
    "Labels",
    "OneHot",
    "Vector",
    "mixup",
]
