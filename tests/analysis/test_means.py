import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

import rayx
from rayx import InputError
from rayx.analysis import blocks
from rayx.analysis.quality import auroc

TWO = np.log([[[0.9, 0.1]], [[0.5, 0.5]]])
KNOWN = {
    -math.inf: 5 / 6,
    -1: 27 / 34,
    0: 3 / 4,
    0.5: 0.723607,
    1: 0.7,
    2: 0.668780,
    math.inf: 9 / 14,
}


def members(seed, count=5, samples=200, classes=4, signal=2.0):
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=samples)
    noise = np.linspace(1, 3, count)[:, None, None] * random.normal(size=(count, samples, classes))
    return log_softmax(
        signal * np.eye(classes)[labels] + noise + random.normal(size=(samples, classes)), axis=2
    ), labels


def plain_mean(log_probs, r, weights=None):
    if r == 0:
        mean = np.exp(np.average(log_probs, 0, weights))
    else:
        mean = np.average(np.exp(log_probs) ** r, 0, weights) ** (1 / r)
    return mean / mean.sum(-1, keepdims=True)


@pytest.mark.parametrize(
    ("r", "expected"), [*KNOWN.items(), (1e-15, 0.75), (-1e-15, 0.75), (1e9, 9 / 14)]
)
def test_known_values(r, expected):
    assert np.exp(rayx.generalized_mean(TWO, r))[0] == pytest.approx(
        [expected, 1 - expected], abs=1e-6
    )


@given(st.integers(0, 10**6), st.floats(0, 1), st.sampled_from([0.01, 1, 300]), st.booleans())
def test_between_0_and_1_the_mean_is_as_good_as_the_average_member(seed, r, scale, weighted):
    random = np.random.default_rng(seed)
    log_probs = log_softmax(random.normal(0, scale, (4, 20, 3)), axis=2)
    weights = random.random(4) if weighted else None
    mean = rayx.generalized_mean(log_probs, r, weights)
    assert np.exp(mean).sum(1) == pytest.approx(1)
    assert (mean >= np.average(log_probs, 0, weights) - 1e-9).all()


@pytest.mark.parametrize(("r", "label"), [(-1, 1), (2, 0)])
def test_outside_that_range_the_guarantee_fails(r, label):
    assert rayx.generalized_mean(TWO, r)[0, label] < TWO[:, 0, label].mean()


@given(st.integers(0, 10**6), st.floats(-5, 5).filter(lambda r: abs(r) > 0.01))
def test_it_is_the_formula_and_a_weight_is_a_repeat(seed, r):
    log_probs, _ = members(seed, count=3, samples=5)
    weighted = rayx.generalized_mean(log_probs, r, [2, 0, 1])
    assert np.exp(weighted) == pytest.approx(plain_mean(log_probs[[0, 0, 2]], r))


def test_vetoes():
    with np.errstate(divide="ignore"):
        one, every = np.log([[0.5, 0.5, 0], [0.2, 0.2, 0.6]]), np.log([[1, 0], [0, 1], [0, 1.0]])
    for r in (0, -1, -math.inf):
        assert np.exp(rayx.generalized_mean(one, r)) == pytest.approx([0.5, 0.5, 0])
        assert np.exp(rayx.generalized_mean(every, r)) == pytest.approx([1 / 3, 2 / 3])
    assert np.exp(rayx.generalized_mean(every, 0.5)) == pytest.approx([0.2, 0.8])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.exp(TWO), 1), "Take the log"),
        ((TWO * np.nan, 1), "NaN"),
        ((TWO, 1, [1, -1]), "none negative"),
        ((TWO, math.nan), "r is NaN"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        rayx.generalized_mean(*arguments)


def test_r_is_chosen_on_validation_data_and_judged_on_test_data(monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK", 700)
    monkeypatch.setattr(blocks, "_READ", 1900)
    val, (test, labels) = members(0), members(1, signal=1)
    found = rayx.analyze_ensemble(val, (test, labels))
    losses = {r: log_loss(val[1], plain_mean(val[0], r)) for r in np.arange(-30, 31) / 10}
    assert found.r == pytest.approx(min(losses, key=losses.get), abs=0.15)
    probs = plain_mean(test, found.r)
    right, confidence = probs.argmax(1) == labels, probs.max(1)
    bins = np.ceil(confidence * 15)
    ece = sum(abs((confidence - right)[bins == b].sum()) for b in set(bins)) / len(labels)
    expected = {
        "nll": log_loss(labels, probs),
        "accuracy": right.mean(),
        "brier": brier_score_loss(labels, probs),
        "ece": ece,
    }
    assert found.test["ensemble"] == pytest.approx(expected)
    each = [log_loss(labels, np.exp(member)) for member in test]
    assert found.test["mean_member"]["nll"] == pytest.approx(np.mean(each))
    assert (found.best_member, found.test["best_member"]["nll"]) == (0, pytest.approx(each[0]))
    holds = dict(zip(found.curve["r"], found.curve["guarantee"], strict=True))
    true = np.log(plain_mean(test, 4))[range(200), labels]
    assert (
        holds[4] == np.mean(true >= test[:, range(200), labels].mean(0)) < holds[0] == holds[1] == 1
    )


def test_notices_for_an_r_without_guarantee_and_for_a_lone_split():
    found = rayx.analyze_ensemble(test=members(0), r=2)
    assert ["half of it" in found.notices[0], "outside [0, 1]" in found.notices[1]] == [True, True]
    assert sum(found.reliability["ensemble"]["samples"]) == 100


@pytest.mark.parametrize(("r", "replace"), [(1, False), (1, True), (0, False), (0.5, True)])
def test_forward_selection_is_the_plain_greedy_loop(r, replace):
    log_probs, labels = members(3, count=8)
    chosen, least = [], math.inf
    while len(chosen) < 6:
        allowed = [m for m in range(8) if replace or m not in chosen]
        loss, best = min(
            (log_loss(labels, plain_mean(log_probs[[*chosen, m]], r)), m) for m in allowed
        )
        if loss >= least - 1e-9:
            break
        chosen, least = [*chosen, best], loss
    assert rayx.forward_selection(log_probs, labels, 6, r=r, replace=replace) == chosen
    assert len(chosen) > 1


def test_auroc_with_ties():
    random = np.random.default_rng(0)
    positive = random.random(300) < 0.3
    scores = (positive + random.normal(size=300)).round()
    assert auroc(scores, positive) == pytest.approx(roc_auc_score(positive, scores))
