import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score, roc_curve
from torch import nn

import rayx
from rayx.analysis import uncertainty
from rayx.hcm import Arc, Doubled, HCMHead, HCMLoss, HCMOutput, OneHot, Vector, mixup
from rayx.models.checkpoints import Checkpoint
from rayx.models.weights import build_with_weights

EXAMPLES = Path(__file__).parents[2] / "examples"
# R̂ = 2 and ‖d̂‖ = 0.5.
KNOWN = HCMOutput(torch.tensor([2.0]), torch.tensor([[0.3, 0.4]]), Vector(2))


@given(st.integers(0, 2**32), st.integers(2, 9), st.floats(0.01, 3))
def test_the_error_is_at_least_u_times_one_minus_e(seed, dim, scale):
    random = np.random.default_rng(seed)
    y = torch.tensor(random.normal(size=(50, dim)))
    radius = y.norm(dim=1)
    magnitude = (radius + scale * torch.tensor(random.normal(size=50)) / 4).abs()
    direction = y / radius[:, None] + scale * torch.tensor(random.normal(size=(50, dim)))
    output = HCMOutput(magnitude, direction, Vector(dim))
    e = (magnitude - radius).abs() / (magnitude * (direction - y / radius[:, None]).norm(dim=1))
    assert ((output.prediction - y).norm(dim=1) >= output.u * (1 - e) - 1e-9).all()
    pair = magnitude.numpy(), output.length.numpy()
    assert np.allclose(uncertainty.hcm_u(*pair), output.u)
    assert np.allclose(uncertainty.hcm_variance(*pair, dim), output.variance)


def test_u_and_the_variance_on_a_known_case():
    assert (float(KNOWN.u), float(KNOWN.variance)) == pytest.approx((1, 3))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 2.5**2 + 3**2 + 4 * 0.5**2),
        ({"p": 1}, 2.5 + 3 + 4 * 0.5),
        ({"family": "huber", "delta": 2}, 2 * 1.5 + 2 * 2 + 4 * 0.125),
        ({"family": "smooth-l1", "delta": 2}, 1.5 + 2 + 4 * 0.0625),
    ],
)
def test_the_three_terms(options, expected):
    """For y = (3, 4): R·‖d̂ − d‖ = 2.5, R̂ − R = −3 and ‖d̂‖ − 1 = −0.5."""
    assert float(HCMLoss(lambda_=4, **options)(KNOWN, torch.tensor([[3.0, 4]]))) == pytest.approx(
        expected
    )


def test_a_mixed_label_is_the_direction_or_is_taken_apart():
    half, root = torch.tensor([[0.5, 0.5]]), 0.5**0.5
    as_it_is = HCMOutput(torch.ones(1), half, OneHot(2))
    apart = HCMOutput(torch.tensor([root]), half / root, OneHot(2))
    assert float(HCMLoss()(as_it_is, half)) == 0 < float(HCMLoss()(apart, half))
    assert float(HCMLoss(decompose=True)(apart, half)) == pytest.approx(0, abs=1e-9)


def test_a_target_of_zero_has_finite_gradients():
    head = HCMHead(3, Doubled())
    HCMLoss(p=1, lambda_=1)(head(torch.ones(2, 3)), torch.zeros(2)).backward()
    assert head.linear.weight.grad.isfinite().all()


def test_a_perfect_one_hot_is_confident():
    perfect = HCMOutput(torch.ones(1), torch.eye(10)[:1], OneHot(10))
    assert perfect.logits.softmax(1)[0, 0] > 0.99


def test_mixup_blends_inputs_and_labels_alike():
    torch.manual_seed(0)
    (inputs, doubled), labels = mixup((torch.eye(8), 2 * torch.eye(8)), torch.eye(8))
    assert torch.equal(inputs, labels) and torch.allclose(doubled, 2 * labels)
    assert torch.allclose(labels.sum(1), torch.ones(8)) and (labels.max(1).values < 0.95).any()
    with pytest.raises(rayx.InputError, match="integers"):
        mixup(torch.ones(2, 3, dtype=torch.long), torch.eye(2))


@pytest.mark.parametrize("shape", [(), (3,)])
def test_the_mean_of_an_arc_gives_back_the_mean_and_the_noise(shape):
    torch.manual_seed(0)
    arc, y = Arc(torch.rand(500, *shape) * 10 + 100), 103 + 0.7 * torch.randn(50_000, *shape)
    output = HCMOutput(torch.ones(1), arc.encode(y).mean(0, keepdim=True), arc)
    assert torch.allclose(output.prediction, torch.tensor(103.0), atol=0.02)
    assert torch.allclose(output.sigma, torch.tensor(0.7), atol=0.02)


def test_sigma_follows_noise_that_varies_with_all_targets_positive():
    example = runpy.run_path(str(EXAMPLES / "noisy_regression.py"))
    model, _, y = example["fit"](Arc, shift=10, seed=1)
    assert y.min() > 0 and example["correlation"](model) >= 0.8


def test_a_saved_arc_keeps_the_form_that_it_was_trained_with(tmp_path):
    def build():
        return nn.Sequential(HCMHead(1, Arc(torch.tensor([-2.5, 2.5]))))

    new = build().state_dict() | {"0.linear.weight": torch.tensor([[0.0], [0.5], [0.0]])}
    old = {key: new[key] for key in new if "divisor" not in key}
    model, x = build(), torch.ones(1, 1)
    for state, u in ((old, 0.005), (new, 0.5), (old, 0.005)):
        model.load_state_dict(state)
        assert model.state_dict().keys() == state.keys()
        given = build_with_weights(lambda _: build(), 1, Checkpoint("weights", state))
        assert [model(x).u.item(), given(x).u.item()] == pytest.approx([u, u], rel=1e-4)


@pytest.mark.parametrize("head", ["hcm", "gaussian"])
def test_u_rises_with_noise_that_is_unrelated_to_the_target(head, tmp_path):
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, (3000, 2)).astype("f4")
    y = 3 * x[:, 0] + (1 + x[:, 1]) / 2 * random.normal(size=3000)
    options = {"task": "regression", "head": head, "epochs": 15}
    rayx.train("mlp", (x[:2000], y[:2000]), tmp_path / "run", **options)
    rayx.predict(tmp_path / "run", x[2000:], tmp_path / "p.csv")
    rows = pd.read_csv(tmp_path / "p.csv")
    assert spearmanr(rows["u"], abs(rows["prediction"] - y[2000:])).statistic > 0.25


def test_u_is_high_on_the_boundary_of_two_moons():
    example = runpy.run_path(str(EXAMPLES / "two_moons.py"))
    points, labels = example["moons"]()
    to_other_class = torch.cdist(points, points).masked_fill(labels[:, None] == labels, 9).amin(1)
    u = example["fit"](points, labels, 300)(points).u
    assert u[to_other_class < 0.1].mean() > 4 * u[to_other_class > 0.3].mean()


def test_detection_measures_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    familiar, foreign = random.normal(size=400), random.normal(1, size=300)
    is_familiar, confidence = np.arange(700) < 400, -np.concatenate([familiar, foreign])
    assert uncertainty.ood_auroc(familiar, foreign) == pytest.approx(
        roc_auc_score(is_familiar, confidence)
    )
    fpr, tpr, _ = roc_curve(is_familiar, confidence, drop_intermediate=False)
    assert uncertainty.fpr_at_95(familiar, foreign) == fpr[np.argmax(tpr >= 0.95)]
    risk = uncertainty.risk_by_coverage(
        np.array([3, 1, 2, 2]), np.array([True, False, True, False])
    )
    assert risk == pytest.approx([0, 1 / 4, 1 / 3, 1 / 2])


class Blind(torch.nn.Linear):
    def forward(self, x):
        return super().forward(0 * x)


@pytest.mark.parametrize(
    ("family", "share"), [("power", 0.1), ("huber", 2**0.5 / 18), ("smooth-l1", 2**0.5 / 18)]
)
def test_training_ends_at_the_minimum_of_the_chosen_loss(family, share, tmp_path):
    """A blind model says d̂ = (1 − t, t), which misses nine labels in ten by √2·t and the tenth by
    √2·(1 − t). Squares are least at t = 0.1. With the far miss beyond the bend at 1, the loss is
    0.9·t² + 0.1·(√2·(1 − t) − ½), which is least at t = √2 / 18.
    """

    def build():
        return torch.nn.Sequential(Blind(2, 1, bias=False), torch.nn.Linear(1, 2))

    inputs = np.random.default_rng(0).normal(size=(3, 100, 2)).astype(np.float32)
    labels = (np.arange(100) % 10 == 0).astype(int)
    data = {name: (x, labels) for name, x in zip(("train", "val", "test"), inputs, strict=True)}
    options = {"optimizer": "sgd", "lr": 0.4, "epochs": 80, "weight_decay": 0}
    summary = rayx.train(build, data, tmp_path, head="hcm", hcm_loss=family, **options)
    probs = np.exp(rayx.open_run(summary.out).members[0].log_probs())
    assert probs[:, 1] == pytest.approx(share, abs=1e-3)
