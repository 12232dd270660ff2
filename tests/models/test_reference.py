import numpy as np
import pytest
import torch
from torch import nn

import rayx
from networks import small_mlp
from rayx import InputError
from rayx.data import read_data
from rayx.models.reference import prepare
from rayx.settings import TrainSettings
from support import blob_splits


def prepared(model, data, weights=None, **options):
    return prepare(model, read_data(data), TrainSettings.parse(**options), weights=weights)


def test_training_learns_digits_and_reloads(trained):
    run = rayx.open_run(trained)
    assert run.summary.test_accuracy > 0.9
    test = read_data("digits").splits["test"]
    predicted = run.members[0].load()(torch.tensor(test.inputs)).argmax(1).numpy()
    assert np.mean(predicted == test.labels) == run.summary.test_accuracy


def test_saved_weights_bring_their_own_validation_split(trained):
    again = prepared("mlp", "digits", trained, seed=5, split_seed=9)
    assert again.splits.val.ids == rayx.open_run(trained).record.samples("val")["id"].tolist()


def test_saved_weights_bring_their_preprocessing(tmp_path):
    rayx.train("cnn", "digits", tmp_path, epochs=4, mean=0.3, std=0.4, resize=10)
    preprocess = prepared("cnn", "digits", tmp_path).preprocess
    assert (preprocess.mean, preprocess.std, preprocess.resize) == ((0.3,), (0.4,), (10, 10))


def test_one_seed_trains_one_model(tmp_path):
    losses = [
        rayx.train(small_mlp, blob_splits(), tmp_path / str(i), epochs=2, seed=seed).val_loss
        for i, seed in enumerate([1, 1, 2])
    ]
    assert losses[0] == losses[1] != losses[2]


@pytest.mark.parametrize(
    "name", ["mlp", "cnn", "resnet20", "vgg16", "resnet50", "torchvision:resnet18"]
)
def test_every_built_in_takes_small_grey_images(name):
    assert (
        len(rayx.sites(name, "digits").sites)
        == {
            "mlp": 3,
            "cnn": 3,
            "resnet20": 19,
            "vgg16": 13,
            "resnet50": 53,
            "torchvision:resnet18": 20,
        }[name]
    )


@pytest.fixture
def published(tmp_path, monkeypatch):
    """The weights that torchvision finds in its cache for a ResNet-18."""
    from torchvision import models

    torch.manual_seed(0)
    weights = models.resnet18().state_dict()
    cached = (
        tmp_path / "hub" / "checkpoints" / models.ResNet18_Weights.DEFAULT.url.rpartition("/")[2]
    )
    cached.parent.mkdir(parents=True)
    torch.save(weights, cached)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    return weights


def test_finetuning_moves_every_layer_from_its_published_weights(published, tmp_path):
    """One step of Adam moves a weight by at most the learning rate."""
    images = np.random.default_rng(0).random((3, 20, 3, 16, 16), np.float32)
    data = {
        name: (x, np.arange(20) % 2)
        for name, x in zip(("train", "val", "test"), images, strict=True)
    }
    options = {"resize": 16, "epochs": 1, "lr": 1e-3, "post_hoc": False}
    summary = rayx.train("torchvision:resnet18", data, tmp_path / "run", finetune=True, **options)
    tuned = dict(rayx.open_run(summary.out).members[0].load().named_parameters())
    moved = [(tuned[key] - published[key]).abs().max() for key in tuned if "fc" not in key]
    assert len(moved) == 60 and min(moved) > 0 and max(moved) < 1.01e-3


def test_a_pretrained_backbone_gets_a_new_head_and_nothing_else(published, tmp_path):
    summary = rayx.train("torchvision:resnet18", "digits", tmp_path / "run", resize=16)
    state = rayx.open_run(summary.out).members[0].load().state_dict()
    assert [key for key in state if not torch.equal(state[key], published[key])] == [
        "fc.weight",
        "fc.bias",
    ]
    assert summary.test_accuracy > 0.7


def test_the_outside_resnet20_has_its_published_accuracy(outside_data):
    reference = prepared(
        "resnet20",
        outside_data / "images" / "cifar10_subset.npz",
        outside_data / "models" / "resnet20_cifar10.safetensors",
        mean="0.485,0.456,0.406",
        std=(0.229, 0.224, 0.225),
    )
    test = reference.splits.test
    predicted = reference.predictor.outputs(test.inputs).argmax(1)
    assert np.mean(predicted == test.labels) == pytest.approx(0.9173, abs=0.015)


class Noisy(nn.Linear):
    def forward(self, x):
        return nn.functional.dropout(super().forward(x))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (small_mlp, {}, "chance level.*rayx train"),
        (lambda: small_mlp(2), {}, "labels are out of range: they reach 2, but the model has 2"),
        (lambda: nn.Linear(9, 3), {}, r"does not accept this data: on inputs of shape \(6,\)"),
        (lambda: Noisy(6, 3), {}, "changes from call to call"),
        (lambda: "model", {}, "returned a str"),
        ("mlp", {"threshold": 0.3}, "--threshold needs two classes"),
        ("mlp", {"mean": 0.5}, "apply to N × C × H × W images"),
        ("cnn", {}, "takes images"),
        ("resnet2O", {}, "Did you mean resnet20"),
        ("torchvision:resnet17", {}, "Did you mean resnet1"),
    ],
)
def test_a_model_that_does_not_suit_is_refused(model, options, message):
    with pytest.raises(InputError, match=message):
        prepared(model, blob_splits(), **options)


def test_a_stray_label_does_not_size_the_head():
    data = blob_splits()
    data["train"][1][0] = 255
    with pytest.raises(InputError, match="out of range: they reach 255"):
        prepared("mlp", data)
