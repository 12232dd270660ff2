"""The estimate from one model, against closed forms and real refits."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from scipy.special import expit
from scipy.stats import norm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from torch import nn

from networks import Branching, InPlace
from rayx import InputError
from rayx.jobs import linearised
from rayx.jobs.linearised import Linearised
from rayx.models.reference import fit, load_reference
from rayx.settings import TrainSettings

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(1800, 6)).astype(np.float32)
SCORE = X @ [1.5, -1, 0.5, 0, 0, 0]
TWO = (RANDOM.random(1800) < expit(SCORE)) * 1
THREE = np.digitize(SCORE + RANDOM.normal(size=1800), [-1, 1])
AMOUNT = 5e4 + 1e3 * (SCORE + RANDOM.normal(size=1800))
TRAIN, VAL, TEST = slice(600), slice(600, 1500), slice(1500, None)


def reference(model, y, x=X, columns=None, **options):
    parts = {"train": TRAIN, "val": VAL, "test": TEST}
    data = {name: (x[part], y[part]) for name, part in parts.items()}
    if columns:
        split = np.repeat(list(parts), [600, 900, 300])
        data = pd.DataFrame(x).add_prefix("x").assign(y=y, split=split, **columns)
        options |= {"label": "y", "split_column": "split"}
    settings = TrainSettings.parse(**options)
    return fit(load_reference(model, {"data": data}, settings), settings, progress=False)


def estimate(found, seed=0):
    return Linearised(found, seed).estimate(found.splits.test)


def sandwich(x, curvatures, variances, penalty=0.0):
    """Of the test rows' predictions, for a linear model with an intercept."""
    train, test = (np.c_[x[part], np.ones(len(x[part]))] for part in (TRAIN, TEST))
    ridge = np.diag([penalty] * x.shape[1] + [0])
    solved = np.linalg.solve(train.T * curvatures @ train + ridge, test.T)
    return np.sqrt((solved * (train.T * variances @ train @ solved)).sum(0))


def named(model, y, **given):
    return model.fit(pd.DataFrame(X[TRAIN]).add_prefix("x"), y[TRAIN], **given)


def test_least_squares_on_columns_of_any_scale():
    x = X * np.float32([1e4, 1, 1, 1e-2, 1, 10]) + np.float32([0, 0, 0, 0, 0, 2000])
    model = LinearRegression().fit(x[TRAIN].astype(float), AMOUNT[TRAIN])
    noise = np.mean((model.predict(x[VAL]) - AMOUNT[VAL]) ** 2)
    true = sandwich(x, 1, noise)
    chances, sigma = estimate(reference(model, AMOUNT, x, tolerance=[100]))
    assert sigma[:, 0] == pytest.approx(true, rel=0.01)
    assert chances == pytest.approx(2 * norm.cdf(-100 / true), abs=0.005)


def test_a_penalty_is_read_from_the_fit():
    model = Ridge(600).fit(X[TRAIN], AMOUNT[TRAIN])
    true = sandwich(X, 1, np.mean((model.predict(X[VAL]) - AMOUNT[VAL]) ** 2), 600)
    assert estimate(reference(model, AMOUNT))[1][:, 0] == pytest.approx(true, rel=0.01)


def test_logistic_regression_at_a_threshold():
    model = LogisticRegression(C=0.1, tol=1e-8).fit(X[TRAIN], TWO[TRAIN])
    p = model.predict_proba(X)[:, 1]
    dispersion = np.mean((TWO - p)[VAL] ** 2) / np.mean((p * (1 - p))[VAL])
    true = sandwich(X, h := (p * (1 - p))[TRAIN], dispersion * h, 10)
    chances, sigma = estimate(reference(model, TWO, threshold=0.3))
    assert sigma[:, 0] == pytest.approx(true, rel=0.01)
    margin = model.decision_function(X[TEST]) - np.log(0.3 / 0.7)
    assert chances == pytest.approx(norm.cdf(-np.abs(margin) / true), abs=0.005)


def test_sample_weights():
    weights = np.resize([1.0, 1, 10], 1800)
    model = named(LinearRegression(), AMOUNT, sample_weight=weights[TRAIN])
    found = reference(model, AMOUNT, columns={"w": weights}, sample_weight="w")
    true = sandwich(X, weights[TRAIN], 1e6 * weights[TRAIN] ** 2)
    assert estimate(found)[1][:, 0] == pytest.approx(true, rel=0.07)


def test_rows_that_repeat_within_a_group_count_once():
    x, y, groups = X[::3].repeat(3, 0), AMOUNT[::3].repeat(3), np.arange(1800) // 3
    model = LinearRegression().fit(pd.DataFrame(x[TRAIN]).add_prefix("x"), y[TRAIN])
    found = reference(model, y, x, columns={"person": groups}, split_by="person")
    assert estimate(found)[1][:, 0] == pytest.approx(sandwich(x, 1, 3e6), rel=0.1)


def test_sparse_rows_whose_gradients_are_hashed(monkeypatch):
    monkeypatch.setattr(linearised, "_SKETCH", 251)
    x = sparse.hstack([X, sparse.csr_array((1800, 600), dtype=np.float32)], "csr")
    model = Ridge(1, tol=1e-8).fit(x[TRAIN], AMOUNT[TRAIN])
    sigma = estimate(reference(model, AMOUNT, x))[1]
    assert sigma[:, 0] == pytest.approx(sandwich(X, 1, 1e6), rel=0.07)


def test_each_of_several_labels_has_its_sigma():
    labels, model = np.c_[TWO, THREE == 0], nn.Linear(6, 2).requires_grad_(False)
    for at in range(2):
        own = LogisticRegression(C=1e9, tol=1e-8).fit(X[TRAIN], labels[TRAIN, at])
        model.weight[at], model.bias[at] = torch.tensor(own.coef_[0]), own.intercept_.item()
    p = expit(logits := model(torch.tensor(X)).numpy())
    dispersion = np.mean((labels - p)[VAL] ** 2) / np.mean((p * (1 - p))[VAL])
    true = np.stack([sandwich(X, h, dispersion * h) for h in (p * (1 - p))[TRAIN].T], 1)
    chances, sigma = estimate(reference(model, labels))
    assert sigma == pytest.approx(true, rel=0.01)
    assert chances == pytest.approx(1 - norm.cdf(np.abs(logits[TEST]) / true).prod(1), abs=0.005)


REFITTED = {
    "class weights": (LogisticRegression(class_weight={0: 1, 1: 5}), TWO),
    "three classes": (LogisticRegression(), THREE),
    "calibrated": (CalibratedClassifierCV(LogisticRegression(), cv=2), TWO),
    "trees": (GradientBoostingClassifier(n_estimators=20, learning_rate=0.2), TWO),
}


@pytest.mark.parametrize("name", REFITTED)
def test_the_churn_is_near_that_of_real_refits(name):
    model, y = REFITTED[name]

    def fitted(rows, seed):
        seeded = {"random_state": seed} if hasattr(model, "random_state") else {}
        return clone(model).set_params(**seeded).fit(X[rows], y[rows])

    own, samples = fitted(TRAIN, 0), np.random.default_rng(0).integers(600, size=(20, 600))
    decisions = np.array([fitted(rows, at + 1).predict(X[TEST]) for at, rows in enumerate(samples)])
    true = (decisions != own.predict(X[TEST])).mean(0)
    chances = estimate(reference(own, y))[0]
    assert 1 / 1.5 < chances.mean() / true.mean() < 1.5
    assert np.corrcoef(chances, true)[0, 1] > 0.7


def test_hashed_leaves_give_one_answer_for_a_seed_and_about_the_exact_one(monkeypatch):
    model = HistGradientBoostingRegressor(max_iter=40).fit(X[TRAIN], AMOUNT[TRAIN])
    found = reference(model, AMOUNT)
    exact = estimate(found)[1]
    monkeypatch.setattr(linearised, "_SKETCH", 409)
    hashed = estimate(found)[1]
    assert np.array_equal(hashed, estimate(found)[1])
    assert not np.array_equal(hashed, estimate(found, 1)[1])
    assert hashed.mean() == pytest.approx(exact.mean(), rel=0.15)
    alone = Linearised(found).estimate(found.splits.test.take([7]))[1]
    assert alone == pytest.approx(hashed[[7]], rel=1e-4)


def trained(kind):
    torch.manual_seed(0)
    optimizer = torch.optim.Adam((model := kind()).parameters(), 0.02)
    for _ in range(60):
        optimizer.zero_grad()
        logits = model(torch.tensor(X[TRAIN]))
        nn.functional.cross_entropy(logits, torch.tensor(THREE[TRAIN])).backward()
        optimizer.step()
    return model.eval()


def plain(model):
    return nn.Sequential(model.first, nn.ReLU(), model.second, nn.ReLU(), model.head)


def test_a_network_that_branches_on_its_data_gets_the_same():
    model = trained(Branching)
    sigmas = [estimate(reference(each, THREE))[1] for each in (model, plain(model))]
    assert sigmas[0] == pytest.approx(sigmas[1], rel=1e-3)
    assert all(each.requires_grad for each in model.parameters())


def test_a_network_that_writes_into_its_inputs():
    assert 0.01 < estimate(reference(trained(InPlace), THREE))[0].mean() < 0.2


def test_of_a_large_network_only_the_last_layer_moves(monkeypatch):
    found = reference(plain(trained(Branching)), THREE)
    assert Linearised(found).kind == "network"
    monkeypatch.setattr(linearised, "_MOST_WEIGHTS", 50)
    last = Linearised(found)
    assert last.kind == "last layer"
    assert "last layer" in last.caveat
    assert 0.01 < last.estimate(found.splits.test)[0].mean() < 0.2


def test_a_tail_on_stored_features_gives_what_the_whole_model_does(monkeypatch):
    monkeypatch.setattr(linearised, "_MOST_WEIGHTS", 50)
    whole = reference(model := plain(trained(Branching)), THREE)
    tail = reference(model[2:], THREE, model[:2](torch.tensor(X)).detach().numpy())
    sigma = Linearised(tail, whole=whole).estimate(tail.splits.test)[1]
    assert sigma == pytest.approx(estimate(whole)[1], rel=1e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("kind", [Branching, InPlace, lambda: nn.Linear(6, 3)])
def test_a_gpu_gives_what_the_cpu_does(kind, monkeypatch):
    found = reference(trained(kind), THREE)
    sigma = estimate(found)[1]
    assert np.array_equal(sigma, estimate(found)[1])
    monkeypatch.setattr(linearised, "default_device", lambda: torch.device("cpu"))
    assert sigma == pytest.approx(estimate(found)[1], rel=1e-3)


def test_a_network_without_gradients_is_refused():
    model = trained(Branching)

    class Detached(nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, x):
            return self.model(x).detach()

    with pytest.raises(InputError, match="gives no gradients"):
        Linearised(reference(Detached(), THREE))
