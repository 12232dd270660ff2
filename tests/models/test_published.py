"""Published models get the inputs that their own libraries give them."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import models

from rayx.models import published
from rayx.models.reference import load_reference
from rayx.settings import TrainSettings


def own_pipeline(family, name):
    if family == "timm":
        timm = pytest.importorskip("timm")
        config = timm.data.resolve_data_config(timm.get_pretrained_cfg(name).to_dict())
        return timm.data.create_transform(**config)
    transform = models.get_model_weights(name)["DEFAULT"].transforms()
    if name != "googlenet":
        return transform
    network = models.googlenet(transform_input=True, init_weights=False, aux_logits=False)
    return lambda image: network._transform_input(transform(image)[None])[0]


@pytest.mark.parametrize(
    "model", ["torchvision:resnet50", "torchvision:googlenet", "timm:resnet18.a1_in1k"]
)
def test_a_photo_is_prepared_as_by_the_library(model, monkeypatch, tmp_path):
    theirs, random = own_pipeline(*model.split(":")), np.random.default_rng(0)
    tiny = torch.nn.Sequential(
        torch.nn.Conv2d(3, 2, 1), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()
    )
    monkeypatch.setattr(published, "build", lambda *_: tiny)  # The weights need a download.
    for at in range(24):
        (folder := tmp_path / "ab"[at % 2]).mkdir(exist_ok=True)
        pixels = random.integers(256, size=(*random.integers(60, 330, 2), 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{at}.png")
    reference = load_reference(model, {"data": tmp_path}, TrainSettings())
    train = reference.splits.train
    expected = torch.stack([theirs(Image.open(tmp_path / name)) for name in train.ids])
    torch.testing.assert_close(reference.preprocess(train.inputs), expected, atol=1e-5, rtol=0)


def test_the_huge_vit_is_built_for_the_size_of_its_weights():
    side = published.recipe_of("torchvision", "vit_h_14").size[0]
    with torch.device("meta"):
        assert published.build("torchvision", "vit_h_14", 2, side, False).image_size == side == 518
