"""Each bound against scikit-learn or a plain count."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import log_expit, log_softmax
from sklearn.metrics import log_loss, roc_auc_score

from rayx import InputError
from rayx.analysis.bounds import BOUNDS, loss_bound
from rayx.analysis.cut_off import cut_off_ambiguity
from rayx.analysis.tasks import Classification, Regression
from rayx.commands.contest.settings import ContestSettings
from rayx.commands.rashomon.settings import RashomonSettings

TWO = Classification(("no", "yes"))


def binary(logits):
    return log_expit(np.c_[-logits, logits])


@given(st.integers(0, 10**6), st.integers(2, 4))
def test_auc_with_ties(seed, classes):
    random, labels = np.random.default_rng(seed), np.arange(60) % classes
    outputs = log_softmax(
        random.integers(0, 2, (60, classes))
        + 2.0 * np.eye(classes)[labels] * random.integers(0, 2, (60, 1)),
        1,
    )
    scores = outputs if classes > 2 else outputs - outputs[:, ::-1]
    expected = np.mean([roc_auc_score(labels == c, scores[:, c]) for c in range(classes)])
    bound = BOUNDS["auc"](Classification(tuple("abcd"[:classes])), 0.01)
    assert bound.measure(outputs, labels) == pytest.approx(expected)


def test_the_selection_rate_is_bounded_both_ways():
    logits, labels = np.arange(-49.5, 50), np.arange(100) % 2
    bound = BOUNDS["rate"](TWO, 0.02)
    used = [bound.used(binary(logits + by), binary(logits), labels).value for by in (-3, -1, 2)]
    assert used == pytest.approx([1.5, 0.5, 1])
    with pytest.raises(InputError, match="selection rate needs"):
        BOUNDS["rate"](Regression(("y",)), 0.02)


def test_noise_and_the_cut_off():
    random = np.random.default_rng(0)
    logits = random.normal(size=2000)
    labels = (random.logistic(size=2000) < logits).astype(int)
    outputs, bound = binary(logits), loss_bound(TWO, 0.05)
    losses = -outputs[range(2000), labels]
    assert bound.noise(outputs, labels) == pytest.approx(losses.std() / 2000**0.5 / losses.mean())

    def spare(shift):
        return log_loss(labels, np.exp(binary(logits + shift))) - 1.05 * losses.mean()

    expected = np.mean((logits < -brentq(spare, -5, 0)) & (logits > -brentq(spare, 0, 5)))
    assert cut_off_ambiguity([bound], outputs, labels, outputs) == pytest.approx(
        expected, abs=0.002
    )


@pytest.mark.parametrize("kind", [RashomonSettings, ContestSettings])
def test_epsilon_and_within_join(kind):
    assert kind.parse(epsilon=0.1, within="auc=0.01").within == {"loss": 0.1, "auc": 0.01}
    assert not kind.parse(within="auc=0.01").bounds_loss
    assert kind.parse(within="loss=auto").epsilon == "auto"
    with pytest.raises(InputError, match="both bound the loss"):
        kind.parse(epsilon=0.1, within="loss=0.2")
