"""torchvision's and timm's networks, and the inputs that their weights were trained with."""

from functools import cache
from typing import Any, NamedTuple

from torch import nn

from rayx.core.errors import InputError, blaming

_INCEPTIONS = ("googlenet", "inception_v3")


class Recipe(NamedTuple):
    mean: tuple[float, ...]
    std: tuple[float, ...]
    size: tuple[int, int]
    scaled: tuple[int, int]
    """A picture is brought to this height and width, and then `size` is cut from its middle."""
    crop_mode: str
    """timm's word for how: it covers `scaled` ('center'), is stretched to it ('squash'), or fits
    within it and is padded with the mean colour ('border').
    """
    interpolation: str
    fixed: bool
    """Whether the network takes no other size."""

    @property
    def framing(self) -> dict[str, Any]:
        """The entries of an image schema that prepare pictures in this way."""
        padded = self.crop_mode == "border"
        frame = {
            "size": self.size,
            "scaled": self.scaled,
            "crop_mode": self.crop_mode,
            "interpolation": self.interpolation,
            "fill": [round(255 * level) for level in self.mean] if padded else None,
        }
        # The border has a colour, also round a grey picture.
        return {"size": self.size, "frame": frame} | ({"channels": 3} if padded else {})


def import_timm() -> Any:
    try:
        import timm
    except ImportError:
        raise InputError("timm models need the timm package: pip install timm") from None
    return timm


@cache
def recipe_of(family: str, name: str) -> Recipe | None:
    return _timm_recipe(name) if family == "timm" else _torchvision_recipe(name)


def _timm_recipe(name: str) -> Recipe | None:
    timm, (source, _, place) = import_timm(), name.partition(":")
    if source in ("hf-hub", "hf_hub"):
        with blaming(f"timm:{name} could not be loaded"):
            config = timm.models.PretrainedCfg(**timm.models.load_model_config_from_hf(place)[0])
    elif (config := timm.get_pretrained_cfg(name)) is None:
        return None
    own = timm.data.resolve_data_config(pretrained_cfg=config.to_dict())
    height, width = own["input_size"][1:]
    scaled = int(height / own["crop_pct"]), int(width / own["crop_pct"])
    how = own["crop_mode"], own["interpolation"], config.fixed_input_size
    return Recipe(tuple(own["mean"]), tuple(own["std"]), (height, width), scaled, *how)


def _torchvision_recipe(name: str) -> Recipe:
    """The Inceptions' `transform_input` undoes ImageNet's normalisation for one with 0.5, so rayx
    applies that one to begin with.
    """
    from torchvision import models

    own = models.get_model_weights(name)["DEFAULT"].transforms()
    mean, std = [(0.5,) * 3] * 2 if name in _INCEPTIONS else (tuple(own.mean), tuple(own.std))
    size, scaled = (own.crop_size[0],) * 2, (own.resize_size[0],) * 2
    fixed = name.startswith(("vit", "maxvit", "inception"))
    return Recipe(mean, std, size, scaled, "center", own.interpolation.value, fixed)


def build(family: str, name: str, outputs: int, side: int, pretrained: bool) -> nn.Module:
    if family == "timm":
        return import_timm().create_model(name, pretrained=pretrained, num_classes=outputs)
    from torchvision import models

    extra: Any = {"aux_logits": False, "init_weights": True} if name in _INCEPTIONS else {}
    if name.startswith("vit"):
        extra = {"image_size": side}
        if pretrained and side != (own_side := _torchvision_recipe(name).size[0]):
            raise InputError(f"The weights of {name} are for --resize {own_side}.")
    model = models.get_model(name, num_classes=outputs, **extra)
    if pretrained:
        own = model.state_dict()
        published = models.get_model(name, weights="DEFAULT").state_dict()
        backbone = {k: v for k, v in published.items() if k in own and own[k].shape == v.shape}
        model.load_state_dict(backbone, strict=False)
    return model
