"""The model's own margin is the score that every other has to beat."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import rayx
from rayx.analysis.tasks import Classification
from rayx.analysis.uncertainty import auroc_gain
from rayx.core.outcomes import Outcomes
from rayx.trials.scores import Scored, best_for_errors

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2000, 3)).astype("f4")
AMOUNT = 2 * X[:, 0] + RANDOM.logistic(size=2000)


@pytest.mark.parametrize(
    ("y", "options"),
    [((AMOUNT > 0) * 1, {"threshold": 0.2}), (AMOUNT, {"threshold": 1, "task": "regression"})],
)
def test_the_margin_is_the_distance_from_the_threshold(y, options, tmp_path):
    run, out = tmp_path / "run", tmp_path / "p.csv"
    rayx.train("mlp", (X, y), run, epochs=5, **options)
    rayx.predict(run, X, out, score="margin")
    rows = pd.read_csv(out)
    distance = np.log(4 * rows.p_1 / rows.p_0) if "p_1" in rows else rows.prediction - 1
    assert np.corrcoef(abs(distance), -np.log(rows.error_score))[0, 1] > 0.99999
    rayx.export(run, tmp_path / "m.pt2", score="margin")
    said = torch.export.load(tmp_path / "m.pt2").module()(torch.tensor(X))
    assert np.allclose(said["error_score"], rows.error_score, atol=1e-4)
    assert rayx.predict(run, X, out, score="u").val_auroc.keys() == {"u", "margin"}
    found = rayx.analyze(run, report=tmp_path / "r.html")
    assert "margin" in found.uncertainty["flags"]
    assert any("To find errors" in line and "margin" in line for line in found.findings)


def test_the_gain_has_the_standard_error_that_a_bootstrap_gives():
    random = np.random.default_rng(0)
    wrong, shared = random.random(400) < 0.2, random.normal(size=400)
    ours, baseline = (k * wrong + shared + random.normal(size=400) / 2 for k in (1.2, 1))

    def gain(rows):
        return roc_auc_score(wrong[rows], ours[rows]) - roc_auc_score(wrong[rows], baseline[rows])

    found, error = auroc_gain(ours, baseline, Outcomes(wrong))
    assert found == pytest.approx(gain(slice(None)))
    assert error == pytest.approx(np.std([*map(gain, random.integers(400, size=(200, 400)))]), 0.15)


@pytest.mark.parametrize(("signal", "least", "most"), [(1, 0, 5), (2, 95, 100)])
def test_another_score_is_recommended_only_if_it_is_clearly_better(signal, least, most):
    random, replaced = np.random.default_rng(0), 0
    for _ in range(100):
        wrong = random.random(500) < 0.2
        scores = {"margin": wrong + random.normal(size=500)}
        scores |= {name: signal * wrong + random.normal(size=500) for name in "abc"}
        val = Scored(scores, np.zeros((500, 2)), wrong * 1, None)
        best = best_for_errors(Classification(), val, Outcomes(np.zeros(500, int)), list(scores))
        replaced += best != "margin"
    assert least <= replaced <= most
