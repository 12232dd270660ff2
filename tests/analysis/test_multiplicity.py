import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss
from sklearn.utils.class_weight import compute_class_weight

from rayx.analysis.capacity import rashomon_capacity
from rayx.analysis.multiplicity import multiplicity, viable_range
from rayx.analysis.predictions import balanced_weights
from rayx.analysis.tasks import Classification


def test_known_ambiguity_and_discrepancy():
    reference, members = [0, 0, 1, 1], [[1, 0, 1, 1], [0, 1, 0, 1]]
    assert multiplicity(np.not_equal(members, reference)) == {"ambiguity": 0.75, "discrepancy": 0.5}


def test_no_members_disagree_nowhere():
    assert multiplicity(np.zeros((0, 2), bool)) == {"ambiguity": 0, "discrepancy": 0}


def test_known_viable_range():
    assert viable_range([[0.2], [0.5], [0.8]]) == pytest.approx([0.6])


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([[0.9, 0.1], [0.1, 0.9]], 1.4449348),
        ([[1, 0], [0.5, 0.5]], 1.25),
        (np.eye(3), 3),
        ([[0.3, 0.7]] * 4, 1),
        ([[0.9, 0.1]] * 500 + [[0.1, 0.9]], 1.4449348),
    ],
)
def test_known_capacities(rows, expected):
    assert rashomon_capacity(rows) == pytest.approx(expected, abs=1e-6)


def blahut_arimoto_bounds(rows):
    weights = np.full(len(rows), 1 / len(rows))
    for _ in range(1000):
        divergence = (rows * np.log(rows / (weights @ rows))).sum(1)
        low, weights = weights @ divergence, weights * np.exp(divergence)
        weights /= weights.sum()
    return np.exp(low), np.exp(divergence.max())


@given(st.integers(0, 10**6), st.integers(2, 12), st.integers(2, 6), st.sampled_from([0.3, 3, 50]))
def test_capacity_lies_within_blahut_arimotos_bounds_and_grows(seed, models, classes, alike):
    rows = np.random.default_rng(seed).dirichlet([alike] * classes, models) + 1e-12
    low, high = blahut_arimoto_bounds(rows)
    capacity = rashomon_capacity(rows)
    assert low - 1e-6 <= capacity <= high + 1e-6
    assert capacity >= rashomon_capacity(rows[:-1]) - 1e-6


def test_samples_are_independent_channels():
    probs = np.random.default_rng(0).dirichlet([0.5] * 4, (9, 40))
    one_by_one = [rashomon_capacity(probs[:, sample]) for sample in range(40)]
    assert rashomon_capacity(probs) == pytest.approx(one_by_one, abs=1e-6)


def test_balanced_loss_matches_scikit_learn():
    random = np.random.default_rng(0)
    labels, probs = random.choice(3, 200, p=[0.8, 0.15, 0.05]), random.dirichlet([1] * 3, 200)
    weights = compute_class_weight("balanced", classes=np.arange(3), y=labels)
    assert balanced_weights(labels, 3) == pytest.approx(weights)
    expected = log_loss(labels, probs, sample_weight=weights[labels])
    task = Classification(class_weights=tuple(weights))
    assert task.loss(np.log(probs), labels) == pytest.approx(expected)


def test_threshold_moves_the_decision():
    log_probs = np.log([[0.9, 0.1], [0.7, 0.3], [0.4, 0.6]])
    assert Classification().decide(log_probs).tolist() == [0, 0, 1]
    assert Classification(threshold=0.2).decide(log_probs).tolist() == [0, 1, 1]
