"""The chance that retraining changes a decision, against margins whose chances are known."""

import json
from dataclasses import asdict

import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm

from rayx.analysis.stability import (
    UNSTABLE,
    Prior,
    chance_outside,
    jackknife,
    mean_interval,
    seed_share,
    spread,
)
from rayx.analysis.tasks import Classification, MultiLabel, Regression
from rayx.core.outcomes import Outcomes

pytestmark = pytest.mark.filterwarnings("error")
TWO = Classification(("no", "yes"))


def log_probs(odds):
    return -np.logaddexp(0, np.stack([odds, -odds], -1))


def gaussians(means):
    return np.stack([means, np.ones_like(means)], -1)


def world(refits, shape=(1500,), seed=0):
    """The model's margins, the mean and σ of its refits', and those of some refits."""
    random = np.random.default_rng(seed)
    own, sigma = random.normal(0, 1.5, shape), 0.4 * random.lognormal(0, 0.2, shape)
    mean = 0.9 * own + random.normal(0, 0.2, shape)
    return own, mean, sigma, random.normal(mean, sigma, (refits, *shape))


def crossing(own, mean, sigma, cut=0):
    return norm.cdf(np.sign(own - cut) * (cut - mean) / sigma)


def estimate(task, own, refits):
    return Prior.fit(task, own, refits).chances(task, own, refits)


def rmse(found, true):
    return np.sqrt(np.mean((found - true) ** 2))


def test_a_margin_and_a_sigma_give_a_normal_tail():
    mean, sigma = np.array([[1.0], [1.0], [0.0]]), np.array([[1.0], [0.0], [0.0]])
    assert chance_outside(mean, sigma, (0, np.inf)) == pytest.approx([0.158655, 0, 0], abs=1e-6)
    both = chance_outside(np.zeros((1, 2)), np.ones((1, 2)), (-1.959964, 1.959964))
    assert both == pytest.approx([1 - 0.95**2])


@pytest.mark.parametrize("threshold", [None, 0.2])
def test_twenty_refits_are_as_good_as_counting_thirty(threshold):
    own, mean, sigma, refits = world(30)
    cut = np.log(0.2 / 0.8) if threshold else 0
    true, counted = crossing(own, mean, sigma, cut), ((refits > cut) != (own > cut)).mean(0)
    found = estimate(Classification(TWO.names, threshold), log_probs(own), log_probs(refits[:20]))
    assert rmse(found, true) < rmse(counted, true)
    assert found.mean() == pytest.approx(true.mean(), rel=0.06)


def test_two_refits_give_the_churn():
    own, mean, sigma, refits = world(2)
    true, counted = crossing(own, mean, sigma), ((refits > 0) != (own > 0)).mean(0)
    found = estimate(TWO, log_probs(own), log_probs(refits))
    assert rmse(found, true) < 0.6 * rmse(counted, true)
    assert found.mean() == pytest.approx(true.mean(), rel=0.15)


def test_any_rival_class_changes_the_decision():
    logits = np.array([[0.5, 0, 0], [0, 0.3, -9], [0, 0, 5]])
    refits = logits + np.random.default_rng(0).normal(0, 0.5, (3000, 3, 3))
    stays = multivariate_normal.cdf([0.5, 0.5], cov=[[0.5, 0.25], [0.25, 0.5]], rng=0)
    found = estimate(Classification(tuple("abc")), logits, refits)
    assert found == pytest.approx([1 - stays, norm.cdf(-0.3 / 0.5**0.5), 0], abs=0.02)


def test_any_label_changes_the_decision():
    own, mean, sigma, refits = world(100, (300, 3))
    true = 1 - np.prod(1 - crossing(own, mean, sigma), 1)
    assert rmse(estimate(MultiLabel(tuple("abc")), log_probs(own), log_probs(refits)), true) < 0.03


def test_a_regression_in_any_unit():
    own, mean, sigma, refits = (1e5 * each for each in world(200, (300, 1)))
    outputs = gaussians(own), gaussians(refits)
    beyond = norm.cdf(own - 5e4, mean, sigma) + norm.sf(own + 5e4, mean, sigma)
    assert rmse(estimate(Regression(("y",), tolerance=(5e4,)), *outputs), beyond[:, 0]) < 0.03
    across = crossing(own, mean, sigma, 1e5)
    assert rmse(estimate(task := Regression(("y",), 1e5), *outputs), across[:, 0]) < 0.015
    assert spread(task, *outputs) == pytest.approx(sigma, rel=0.2)


@pytest.mark.parametrize("trees", [1, 11])
def test_probabilities_of_exactly_zero_and_one(trees):
    random = np.random.default_rng(0)
    votes = random.binomial(trees, random.beta(0.3, 0.3, 600), (1021, 600)) / trees
    with np.errstate(divide="ignore"):
        own, *refits = np.log(np.stack([1 - votes[:21], votes[:21]], -1))
    changed = (votes > 0.5) != (votes[0] > 0.5)
    true, found = changed[21:].mean(0), estimate(TWO, own, np.array(refits))
    assert rmse(found, true) < 1.25 * rmse(changed[1:21].mean(0), true)
    assert found.mean() == pytest.approx(true.mean(), rel=0.25)


@pytest.mark.parametrize("odds", [[-2.0, 0.0, 1e-3, 3.0], [0.0], [np.inf, np.inf]])
def test_refits_that_are_the_model_change_nothing(odds):
    own = log_probs(np.array(odds))
    refits = np.stack([own] * 3)
    assert not estimate(TWO, own, refits).any()
    assert np.isnan(seed_share(TWO, own, refits, refits))


def test_refits_that_all_decide_otherwise():
    own, refits = log_probs(np.array([1.0, 2.0, -1.0])), log_probs(np.array([[1.0, -1, -1]] * 2))
    assert estimate(TWO, own, refits).tolist() == [0, 1, 0]


def test_a_stored_prior_gives_a_case_alone_what_it_has_in_company():
    own, _, _, refits = map(log_probs, world(5))
    prior = Prior.fit(TWO, own, refits)
    stored = Prior(**json.loads(json.dumps(asdict(prior), allow_nan=False)))
    at = (together := prior.chances(TWO, own, refits)).argmax()
    assert stored.chances(TWO, own[[at]], refits[:, [at]]) == pytest.approx(together[[at]])


def test_the_seed_has_its_share_of_the_variance():
    random = np.random.default_rng(0)
    own = random.normal(0, 2, 2000)
    refits, reseeded = (random.normal(own, s, (k, 2000)) for s, k in ((0.4, 20), (0.2, 3)))
    outputs = log_probs(own), log_probs(refits)
    assert seed_share(TWO, *outputs, log_probs(reseeded)) == pytest.approx(0.25, abs=0.03)
    assert seed_share(TWO, *outputs, log_probs(np.stack([own, own]))) == 0


def test_intervals_cover_the_truth_when_refits_move_all_cases_together():
    """Margins are uniform from −2 to 2, and each refit adds one number to all, of σ = 0.3."""
    random, outcomes = np.random.default_rng(0), Outcomes(np.zeros(1000))
    truths, covered = (0.3 * norm.pdf(0) / 2, 0.3 * norm.isf(UNSTABLE) / 2), []
    for _ in range(60):
        own = random.uniform(-2, 2, 1000)
        pair = log_probs(own), log_probs(own + random.normal(0, 0.3, (20, 1)))
        chances, left_out = estimate(TWO, *pair), jackknife(TWO, pair, pair)
        intervals = [
            mean_interval(chances, outcomes, left_out),
            mean_interval(chances >= UNSTABLE, outcomes, left_out >= UNSTABLE),
            mean_interval(chances, outcomes),
        ]
        each = zip(intervals, (*truths, truths[0]), strict=True)
        covered.append([low < true < high for (low, high), true in each])
    churn, unstable, cases_only = np.mean(covered, 0)
    assert min(churn, unstable) >= 0.88
    assert cases_only < 0.75


def test_intervals_of_weighted_clustered_and_few_cases():
    values = np.random.default_rng(0).beta(0.5, 3, 1000)
    plain = mean_interval(values, Outcomes(values))
    assert np.ptp(plain) == pytest.approx(2 * 1.96 * values.std() / 1000**0.5, rel=0.03)
    copies = Outcomes(values.repeat(4), clusters=np.arange(1000).repeat(4))
    assert mean_interval(copies.labels, copies) == pytest.approx(plain, rel=0.001)
    half = Outcomes(values, (np.arange(1000) < 500) * 3.0)
    assert mean_interval(values, half) == pytest.approx(
        mean_interval(values[:500], Outcomes(values[:500]))
    )
    none = np.zeros(10)
    assert mean_interval(none, Outcomes(none)) == pytest.approx((0, 0.2775), abs=1e-4)
    assert mean_interval(values, Outcomes(values, clusters=np.zeros(1000))) == (0, 1)
    assert mean_interval(none[:0], Outcomes(none[:0])) == (0, 1)


def test_two_refits_have_no_jackknife():
    own, _, _, refits = map(log_probs, world(2, (5,)))
    assert jackknife(TWO, (own, refits), (own, refits)).shape == (0, 5)
