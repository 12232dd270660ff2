"""A weak or weighted model is audited. One that was loaded or fed wrongly is refused."""

import numpy as np
import pytest
import torch
from scipy.special import log_expit, log_softmax
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import rayx
from rayx.analysis.tasks import Classification, MultiLabel, Regression


def refused(task, outputs, targets):
    return task.at_chance(lambda count: outputs[:count], targets)


def binary(logits):
    return log_expit(np.stack([-logits, logits], -1))


def weak(rows=4000, offset=-2.2, columns=()):
    """The true logits less their `offset`, and labels. The AUC is about 0.62."""
    random = np.random.default_rng(0)
    signal = 0.45 * random.normal(size=(rows, *columns))
    return signal, (signal + offset + random.logistic(size=signal.shape) > 0) * 1


def test_a_weighted_model_of_a_rare_outcome_is_audited_with_a_notice(tmp_path):
    signal, labels = weak(6000)
    data = {
        s: (signal[at::3, None], labels[at::3]) for at, s in enumerate(["train", "val", "test"])
    }
    fitted, model = (
        LogisticRegression(class_weight="balanced").fit(*data["train"]),
        torch.nn.Linear(1, 1),
    )
    model.load_state_dict(
        {"weight": torch.tensor(fitted.coef_), "bias": torch.tensor(fitted.intercept_)}
    )
    found = rayx.contest(model, data, tmp_path / "run", limit=1)
    area = roc_auc_score(data["val"][1], data["val"][0])
    assert any(f"AUC {area:.2f}" in notice for notice in found.notices)


@pytest.mark.parametrize("task", [Classification(("a", "b")), MultiLabel(("a", "b", "c"))])
@pytest.mark.parametrize(
    ("factor", "offset", "expected"),
    {
        "as fitted": (1, -2.2, False),
        "balanced": (1, 0, False),
        "overconfident": (5, -4, False),
        "shrunk": (0.2, -2.2, False),
        "untrained, and lucky": (0.2, 0, True),
        "swapped": (-1, 2.2, True),
        "backwards": (-1, -2.2, True),
        "constant": (0, -2.2, True),
        "inputs far too small": (1 / 255, -2.2, True),
        "inputs not centred": (1, 6, True),
        "inputs far too large": (255, -900, True),
    }.values(),
)
def test_a_weak_model_under_other_scales_and_offsets(task, factor, offset, expected):
    signal, labels = weak(columns=() if task.has_classes else (3,))
    assert refused(task, binary(factor * signal + offset), labels) == expected


def test_a_very_rare_outcome_is_judged_on_all_the_samples():
    signal, labels = weak(20_000, -5.5)
    assert not refused(Classification(("a", "b")), binary(signal), labels)


def test_noise_is_refused_nearly_always():
    random, labels = np.random.default_rng(1), weak(1000)[1]
    outputs = binary(0.4 * random.normal(size=(200, 1000)) - 2.2)
    assert np.mean([refused(Classification(("a", "b")), own, labels) for own in outputs]) > 0.95


def test_many_classes():
    (x, y), random = load_digits(return_X_y=True), np.random.default_rng(0)
    task, x = Classification.of_logged(10), x / 16
    fitted = LogisticRegression(max_iter=300).fit(x[::2], y[::2])
    x, y = x[1::2], y[1::2]
    wrong = [fitted.decision_function(own) for own in (x / 255, 1 - x, 0 * x)]
    wrong += [np.roll(fitted.decision_function(x), 1, 1)]
    assert all(refused(task, log_softmax(logits, 1), y) for logits in wrong)
    untrained = (x - x.mean(0)) @ random.normal(0, 0.02, (50, 64, 10))
    assert np.mean([refused(task, log_softmax(own, 1), y) for own in untrained]) > 0.85
    logits = 0.25 * random.normal(size=(3000, 4))
    labels = (logits + 2 * np.eye(4)[0] + random.gumbel(size=logits.shape)).argmax(1)
    assert not refused(Classification.of_logged(4), log_softmax(logits, 1), labels)


def test_regression():
    random, task = np.random.default_rng(0), Regression(("y",))
    signal, other, noise = random.normal(size=(3, 2000, 1))

    def is_refused(predictions, rows=2000):
        outputs = np.stack([predictions, np.ones_like(predictions)], -1)
        return refused(task, outputs[:rows], (0.15 * signal + noise)[:rows])

    assert not is_refused(0.15 * signal) and not is_refused(0.45 * signal)
    assert is_refused(0.15 * other) and is_refused(-0.15 * signal) and is_refused(signal + 100)
    assert not is_refused(0.15 * other, rows=50)
