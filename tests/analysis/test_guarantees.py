import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from scipy.stats import binomtest, ks_2samp

import rayx
from rayx.analysis import guarantees
from rayx.analysis.drift import Drift
from rayx.analysis.tasks import Classification, MultiLabel, Regression


def made_up(kind, count, random):
    """Outputs of a miscalibrated model, and targets."""
    logits = 2 * random.normal(size=(count, 4))
    if kind is Classification:
        return log_softmax(3 * logits, 1), (logits + random.gumbel(size=logits.shape)).argmax(1)
    if kind is MultiLabel:
        labels = (logits + random.logistic(size=logits.shape) > 0).astype(int)
        return log_softmax(np.stack([0 * logits, 3 * logits], -1), -1), labels
    sigma = np.exp(logits / 3)
    return np.stack([logits, sigma], -1), logits + 2 * sigma * random.standard_t(3, logits.shape)


@given(st.integers(1, 60), st.sampled_from([0.5, 0.8, 0.9, 0.95]))
def test_the_limit_is_the_least_that_covers_a_held_out_score_often_enough(count, coverage):
    scores = np.arange(count + 1.0)
    limits = [
        guarantees.conformal_limit(np.delete(scores, at), coverage) for at in range(count + 1)
    ]
    assert coverage - 1e-9 <= np.mean(scores <= limits) < coverage + 1 / (count + 1) + 1e-9
    assert math.isfinite(limits[0]) == (count >= guarantees.samples_for_coverage(coverage))


@pytest.mark.parametrize("by_column", [False, True])
@pytest.mark.parametrize("kind", [Classification, MultiLabel, Regression])
def test_mean_coverage_over_200_splits(kind, by_column):
    random, task, shares = np.random.default_rng(0), kind(), []
    outputs, targets = made_up(kind, 4000, random)
    for _ in range(200):
        first, second = random.permutation(4000).reshape(2, -1)
        scores = task.nonconformity(outputs[first], targets[first])
        said = task.covered(
            outputs[second], guarantees.conformal_limits(scores, 0.9, by_column=by_column)
        )
        truth = targets[second]
        if kind is Regression:
            held = (said["lower"] <= truth) & (truth <= said["upper"])
            applies = np.ones_like(held)
        else:
            held = said["set"]
            applies = truth == 1 if kind is MultiLabel else np.eye(4, dtype=bool)[truth]
        shares.append(
            held.mean(0, where=applies) if by_column else held.all(1, where=applies).mean()
        )
    assert np.mean(shares, 0) == pytest.approx(0.9, abs=0.005)


def test_the_error_limit_fails_no_more_often_than_it_says():
    """A sample with score s is wrong with chance s / 5, so the error rate up to t is t / 10."""
    random, limits = np.random.default_rng(0), []
    for _ in range(400):
        on_val, scores, luck = random.random((3, 2000))
        limits.append(guarantees.answering_limit(on_val, scores, luck < scores / 5, 0.05, 0.9))
    assert binomtest(sum(np.array(limits) > 0.5), 400, 0.1, "greater").pvalue > 0.5
    assert np.median(limits) > 0.2
    assert guarantees.samples_for_error(0.02, 0.95) == 149


def test_drift_is_the_kolmogorov_smirnov_distance_and_seldom_a_false_alarm():
    def verdict(val, new):
        drift = Drift({"s": val})
        for part in np.array_split(new, 3):
            drift.add({"s": part})
        return drift.verdict()

    random = np.random.default_rng(0)
    val, moved = random.normal(size=1000), random.normal(0.5, size=300)
    assert verdict(val, moved)["drifted"]
    assert verdict(val, moved)["distance"] == pytest.approx(ks_2samp(val, moved)[0], abs=0.015)
    assert not any(verdict(*random.normal(size=(2, 300)))["drifted"] for _ in range(100))
    tied = random.integers(1, 4, 900) / 3
    assert not verdict(tied, tied * (1 + 1e-6))["drifted"]


def members(count, sharpness, seed):
    """Each sees the true logits through noise of its own."""
    random = np.random.default_rng(seed)
    logits = 2 * random.normal(size=(count, 5))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    return log_softmax(sharpness * (logits + 0.8 * random.normal(size=(4, count, 5))), -1), labels


def test_r_leaves_the_guaranteed_range_only_on_clear_evidence():
    few = [rayx.analyze_ensemble(members(60, 0.9, s), members(60, 0.9, 99)) for s in range(10)]
    best_on_val = [each.curve["r"][np.argmin(each.curve["val_nll"])] for each in few]
    assert not all(0 <= r <= 1 for r in best_on_val)
    assert all(0 <= each.r <= 1 for each in few)
    assert rayx.analyze_ensemble(members(9000, 0.3, 0), members(60, 0.3, 1)).r < 0


def test_the_temperature_undoes_a_known_overconfidence():
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(20_000, 5))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    found = rayx.analyze_ensemble((log_softmax(np.stack([3 * logits] * 2), -1), labels))
    assert found.temperature == pytest.approx(3, rel=0.05)
    assert found.test["tempered"]["nll"] < found.test["ensemble"]["nll"]
