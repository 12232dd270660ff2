"""The sites, the plain path against the formula, and the fast path against the plain one."""

import copy

import numpy as np
import pytest
import timm
import torch
import torchvision

import networks
from rayx import InputError
from rayx.analysis.tasks import Classification
from rayx.data import Preprocess
from rayx.data.preprocess import to_tensors
from rayx.film import Modulated, Projection, find_sites
from rayx.film.evaluator import Evaluator
from rayx.models.builtin import CNN, MLP, VGG16, ResNet20
from rayx.models.inference import call_model

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.normal(size=(23, 6)).astype(np.float32)
IMAGES = RANDOM.normal(size=(11, 3, 16, 16)).astype(np.float32)
WORDS = {
    "tokens": RANDOM.integers(0, 20, (9, 5)),
    "padding": np.arange(5) > RANDOM.integers(1, 5, (9, 1)),
}
TINY_VIT = {"img_size": 16, "patch_size": 4, "embed_dim": 24, "depth": 2, "num_classes": 4}


def unfused_vit():
    model = timm.create_model("vit_tiny_patch16_224", **TINY_VIT)
    for block in model.blocks:
        block.attn.fused_attn = False
    return model


MODELS = {
    "mlp": (lambda: MLP((6,), 3), ROWS),
    "cnn": (lambda: CNN((3, 16, 16), 4), IMAGES),
    "resnet20": (lambda: ResNet20((3, 16, 16), 4), IMAGES),
    "resnet18": (lambda: torchvision.models.resnet18(num_classes=4), IMAGES),
    "vgg16": (lambda: VGG16((3, 16, 16), 4), IMAGES),
    "timm vit": (lambda: timm.create_model("vit_tiny_patch16_224", **TINY_VIT), IMAGES),
    "torchvision vit": (
        lambda: torchvision.models.VisionTransformer(16, 4, 2, 2, 8, 16, num_classes=4),
        IMAGES,
    ),
    "mobilenet": (lambda: timm.create_model("mobilenetv3_small_050", num_classes=4), IMAGES),
    "in place": (networks.InPlace, ROWS),
    "shared": (networks.Shared, ROWS),
    "viewing": (networks.Viewing, IMAGES),
    "text": (networks.Text, WORDS),
    "pooling": (networks.Pooling, ROWS),
    "unfused vit": (unfused_vit, IMAGES),
    "signal": (networks.Signal, ROWS),
}
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.gpu),
]


def built(name, **choice):
    torch.manual_seed(0)
    build, inputs = MODELS[name] if isinstance(name, str) else (name, ROWS)
    model = networks.with_statistics(build())
    return model, inputs, find_sites(model, Preprocess()(inputs), **choice)


def probs(model, inputs):
    with torch.no_grad():
        return Classification().raw(call_model(model, Preprocess()(inputs))).softmax(1)


def check_agreement(model, inputs, sites, device="cpu"):
    projection = Projection.draw(sites, 4, seed=0)
    evaluator = Evaluator(model, projection, {"x": inputs}, Preprocess(), device=device)
    plain, reference = Modulated(model, sites), probs(model, inputs)
    for z in [*RANDOM.normal(0, 0.15, (3, 4)), np.zeros(4)]:
        expected = probs(plain.set(projection.film(z)), inputs)
        assert (evaluator.logits(z, "x").T.softmax(1).cpu() - expected).abs().max() < 1e-4
        moved = (expected - reference).abs().max()
        assert moved > 2e-4 if z.any() else moved < 1e-6
    return evaluator


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", MODELS)
def test_fast_and_plain_paths_agree_and_zero_is_the_reference(name, device):
    assert check_agreement(*built(name), device).fallback is None


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["mlp", "cnn", "resnet20", "unfused vit", "in place", "text"])
def test_many_candidates_in_one_batch_equal_each_alone(name, device):
    model, inputs = MODELS[name][0]().eval(), MODELS[name][1]
    projection = Projection.draw(find_sites(model, to_tensors(inputs)), 3, 0)
    evaluator = Evaluator(model, projection, {"a": inputs}, Preprocess(), device=device)
    latents = RANDOM.normal(0, 0.1, (4, 3))
    together = evaluator.logits_of_many(latents, "a")
    alone = torch.stack([evaluator.logits(z, "a") for z in latents])
    assert torch.allclose(together, alone, atol=1e-4) and not torch.equal(alone[0], alone[1])
    assert (evaluator.unmapped is None) == (name != "in place")


@pytest.mark.parametrize(
    ("name", "choice"),
    [
        ("resnet20", {"skips": True}),
        ("resnet18", {"skips": True}),
        ("timm vit", {"skips": True}),
        ("resnet20", {"patterns": ["layer3.1.bn2"]}),
        ("resnet18", {"skips": True, "patterns": ["*.skip"]}),
        ("in place", {"patterns": ["inner"]}),
    ],
)
def test_they_agree_on_skips_and_behind_a_cache(name, choice):
    assert check_agreement(*built(name, **choice)).fallback is None


@pytest.mark.parametrize(
    "build", [networks.Branching, networks.ThroughNumpy, networks.Trimming, networks.Routing]
)
def test_a_model_that_cannot_be_replayed_runs_through_hooks(build):
    model, inputs, sites = built(build)
    assert [site.name for site in sites] == ["first", "second"]
    evaluator = check_agreement(model, inputs, sites)
    assert not evaluator.fast
    assert "forward pass" in evaluator.fallback


def test_a_replay_that_is_wrong_is_caught():
    class ChangesAnAlias(networks.Branching):
        def forward(self, x):
            h = self.first(x)
            h.data = h.data * 2
            return self.head(self.second(h))

    assert "differs" in check_agreement(*built(ChangesAnAlias)).fallback


def test_the_plain_path_is_the_formula():
    model, _, sites = built("mlp")
    projection, z = Projection.draw(sites, 5, seed=1), RANDOM.normal(0, 0.3, 5)
    weights = {key: value.numpy() for key, value in model.state_dict().items()}
    h = ROWS
    for index, name in enumerate(["fc1", "fc2", "fc3"]):
        channels = slice(128 * index, 128 * (index + 1))
        gamma = 1 + np.tanh(z @ projection.w_gamma[:, channels])
        beta = np.tanh(z @ projection.w_beta[:, channels])
        h = np.maximum(
            gamma * (h @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]) + beta, 0
        )
    found = Modulated(model, sites).set(projection.film(z))(to_tensors(ROWS)).detach().numpy()
    assert found == pytest.approx(h @ weights["head.weight"].T + weights["head.bias"], abs=1e-5)
    assert projection.w_gamma.std() == pytest.approx(0.5, abs=0.03)


def test_a_skip_site_modulates_the_shortcut_only():
    model, inputs, sites = built("resnet20", skips=True, patterns=["layer1.0.skip"])
    film = Projection.draw(sites, 2, seed=0).film([0.5, -0.5])
    gamma, beta = (part[:, None, None] for part in film["layer1.0.skip"])
    by_hand = copy.deepcopy(model)
    b = by_hand.layer1[0]
    b.forward = lambda x: (b.bn2(b.conv2(b.bn1(b.conv1(x)).relu())) + gamma * x + beta).relu()
    torch.testing.assert_close(
        probs(Modulated(model, sites).set(film), inputs), probs(by_hand, inputs)
    )


@pytest.mark.parametrize(
    ("name", "choice", "expected"),
    [
        ("cnn", {}, ["bn1", "bn2", "fc"]),
        ("shared", {}, ["step"]),
        ("pooling", {}, ["item", "score", "hidden"]),
        ("unfused vit", {}, [f"blocks.{i}.mlp.fc{j}" for i in (0, 1) for j in (1, 2)]),
        ("timm vit", {}, [f"blocks.{i}.mlp.fc{j}" for i in (0, 1) for j in (1, 2)]),
        (
            "torchvision vit",
            {},
            [f"encoder.layers.encoder_layer_{i}.mlp.{j}" for i in (0, 1) for j in (0, 3)],
        ),
        ("text", {}, [f"encoder.layers.{i}.linear{j}" for i in (0, 1) for j in (1, 2)]),
        ("resnet20", {"patterns": ["layer3.2", "conv1"]}, ["bn1", "layer3.2.bn1", "layer3.2.bn2"]),
        (
            "resnet20",
            {"patterns": ["layer2.*.skip"], "skips": True},
            [f"layer2.{i}.skip" for i in range(3)],
        ),
    ],
)
def test_sites(name, choice, expected):
    assert [site.name for site in built(name, **choice)[2]] == expected


def test_no_sites_is_explained():
    with pytest.raises(InputError, match="Did you mean fc1"):
        built("mlp", patterns=["fc11"])
    with pytest.raises(InputError, match="no hidden"):
        built(lambda: torch.nn.BatchNorm1d(6))
    assert [site.kind for site in built(lambda: torch.nn.Linear(6, 3))[2]] == ["last"]


def test_the_users_model_is_never_changed():
    model, inputs, sites = built("resnet20", skips=True)
    before = copy.deepcopy(model.state_dict())
    check_agreement(model, inputs, sites)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["mlp", "resnet20", "timm vit"])
def test_bf16_is_close_and_leaves_other_splits_in_fp32(name, device):
    model, inputs, sites = built(name)
    projection, z = Projection.draw(sites, 4, seed=0), np.full(4, 0.05)
    splits = {"low": inputs, "full": inputs}
    evaluator = Evaluator(model, projection, splits, Preprocess(), device=device, bf16=("low",))
    exact = probs(Modulated(model, sites).set(projection.film(z)), inputs)
    low, full = ((evaluator.logits(z, s).T.softmax(1).cpu() - exact).abs().max() for s in splits)
    assert full < 1e-5 < low < 0.03
