"""The networks of torchvision and timm: --model timm:resnet18."""

from typing import Any, Self

from torch import nn

from rayx.core.errors import InputError, blaming, nearest
from rayx.models import published as libraries
from rayx.models.architecture import Architecture


class Published(Architecture):
    takes_images = wants_colour = published = True

    def __init__(self, family: str, name: str) -> None:
        self.family, self.name = family, name
        if family == "timm":
            timm = libraries.import_timm()
            known, found = timm.list_models(), ":" in name or timm.is_model(name)
        else:
            from torchvision import models

            found = name in (known := models.list_models(module=models))
        if not found:
            raise InputError(f"{family} has no model {name!r}. {nearest(name, known)}")

    @classmethod
    def of(cls, given: Any) -> Self | None:
        family, _, name = given.partition(":") if isinstance(given, str) else ("", "", "")
        return cls(family, name) if family in ("torchvision", "timm") and name else None

    def __str__(self) -> str:
        return f"{self.family}:{self.name}"

    @property
    def recipe(self) -> libraries.Recipe | None:
        return libraries.recipe_of(self.family, self.name)

    def build(self, shape: Any, outputs: int, *, pretrained: bool = False) -> nn.Module:
        side = self.checked_shape(shape)[-1]
        cure = "Pass --weights, or --no-pretrained." if pretrained else "Check its name."
        with blaming(f"{self} could not be loaded", cure):
            network = libraries.build(self.family, self.name, outputs, side, pretrained)
            return network.float().cpu().eval()
