"""Default training on a small table."""

import numpy as np
import pandas as pd
import pytest

import rayx


@pytest.fixture(scope="module")
def noisy():
    """One column of thirty tells a little. The best possible loss is about 0.55."""
    random = np.random.default_rng(0)
    x = random.normal(size=(900, 30))
    chance = 1 / (1 + np.exp(-1.3 * x[:, 0]))
    return pd.DataFrame(x).add_prefix("x").assign(y=(random.random(900) < chance).astype(int))


def test_stopping_early_beats_guessing_where_training_on_does_not(noisy, tmp_path):
    stopped = rayx.train("mlp", noisy, tmp_path / "a", label="y", post_hoc=False)
    overfitted = rayx.train("mlp", noisy, tmp_path / "b", label="y", early_stop="never")
    assert stopped.test_loss < np.log(2) < overfitted.test_loss


def test_validation_labels_play_no_part(noisy, tmp_path):
    train, val, test = noisy[:500], noisy[500:700], noisy[700:]
    losses = [
        rayx.train("mlp", train, tmp_path / str(n), val=own, test=test, label="y").test_loss
        for n, own in enumerate([val, val.assign(y=1 - val["y"])])
    ]
    assert losses[0] == losses[1]


def test_german_credit_is_usable(outside_data, tmp_path):
    table = outside_data / "tables" / "german-credit.csv"
    trained = rayx.train("mlp", table, tmp_path, label="credit")
    assert trained.test_loss < 0.58 and trained.test_accuracy > 0.7  # Guessing has 0.61 and 0.7.
    assert not any("chance" in notice for notice in trained.notices)
