"""rayx's own networks: --model mlp."""

from typing import Any, Self

from torch import nn

from rayx.models.architecture import Architecture
from rayx.models.builtin import BUILTIN


class Builtin(Architecture):
    family = "builtin"

    def __init__(self, name: str) -> None:
        self.name = name
        self.takes_images, self.wants_colour = name not in ("linear", "mlp"), name == "resnet50"

    @classmethod
    def of(cls, given: Any) -> Self | None:
        return cls(given.lower()) if isinstance(given, str) and given.lower() in BUILTIN else None

    def build(self, shape: Any, outputs: int, *, pretrained: bool = False) -> nn.Module:
        return BUILTIN[self.name](self.checked_shape(shape), outputs).float().cpu().eval()
