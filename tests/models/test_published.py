"""Published models get the inputs that their own libraries give them."""

import json
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import models, transforms

from rayx.data.pixels import read_pixels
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
    "model",
    [
        "torchvision:resnet50",
        "torchvision:googlenet",
        "timm:resnet18.a1_in1k",
        "timm:convnext_base.fb_in22k_ft_in1k_384",
    ],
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


@pytest.fixture
def photos(tmp_path):
    random, files = np.random.default_rng(0), []
    for shape in [(31, 90, 3), (77, 40, 3), (50, 50, 3), (13, 18, 3), (64, 47)]:
        files.append(tmp_path / f"{len(files)}.png")
        Image.fromarray(random.integers(256, size=shape, dtype=np.uint8)).save(files[-1])
    return files


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
def test_every_framing_of_timm_gives_its_pixels(crop_mode, photos, monkeypatch):
    timm = pytest.importorskip("timm")
    usual = timm.get_pretrained_cfg("resnet18.a1_in1k")
    filters = ["nearest", "bilinear", "bicubic", "box", "hamming", "lanczos"]
    for smooth, share, size in product(filters, [0.875, 1, 1.15], [(32, 32), (21, 38)]):
        config = replace(
            usual, crop_mode=crop_mode, interpolation=smooth, crop_pct=share, input_size=(3, *size)
        )
        monkeypatch.setattr(timm, "get_pretrained_cfg", {"it": config}.get)
        framing = json.loads(json.dumps(published.recipe_of.__wrapped__("timm", "it").framing))
        own = timm.data.resolve_data_config(config.to_dict())
        theirs = timm.data.create_transform(**own, normalize=False)
        for file in photos:
            pixels = read_pixels({"channels": 1 if file == photos[-1] else 3} | framing, file)
            assert (pixels == theirs(Image.open(file).convert("RGB")).numpy()).all(), own


def test_a_framing_that_older_weights_record_is_kept(photos):
    schema = {"channels": 3, "size": [24, 24], "shorter": 28, "bicubic": True}
    steps = transforms.Resize(28, Image.BICUBIC), transforms.CenterCrop(24)
    theirs = transforms.Compose([*steps, transforms.PILToTensor()])
    for file in photos:
        assert (read_pixels(schema, file) == theirs(Image.open(file).convert("RGB")).numpy()).all()


def test_the_huge_vit_is_built_for_the_size_of_its_weights():
    side = published.recipe_of("torchvision", "vit_h_14").size[0]
    with torch.device("meta"):
        assert published.build("torchvision", "vit_h_14", 2, side, False).image_size == side == 518


@pytest.mark.parametrize("normalised", [True, False])
def test_outside_weights_get_the_normalisation_that_they_were_trained_with(normalised, monkeypatch):
    torch.manual_seed(0)
    labels = np.arange(180) % 3
    pixels = np.random.default_rng(0).normal(
        60 + 60 * labels[:, None, None, None], 30, (180, 3, 4, 4)
    )
    pixels = pixels.clip(0, 255).astype(np.uint8)
    x = torch.tensor(pixels) / 255
    x = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))(x) if normalised else x
    tiny = torch.nn.Sequential(torch.nn.Conv2d(3, 3, 4), torch.nn.Flatten())
    optimizer = torch.optim.Adam(tiny.parameters(), 0.1)
    for _ in range(150):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(tiny(x), torch.tensor(labels)).backward()
        optimizer.step()
    monkeypatch.setattr(published, "build", lambda *_: tiny)
    data = {"train": (pixels[:90], labels[:90]), "test": (pixels[90:], labels[90:])}
    sources = {"data": data, "weights": tiny.state_dict()}
    reference = load_reference("torchvision:resnet18", sources, TrainSettings())
    torch.testing.assert_close(reference.preprocess(pixels), x)
