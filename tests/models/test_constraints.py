"""A member is a model that its owner could use: it keeps their constraints and their loss."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import LinearConstraint, minimize
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.utils import compute_sample_weight

import rayx
from fitted import halves
from rayx.models.kinds import model_of

xgboost, lightgbm, catboost = map(pytest.importorskip, ["xgboost", "lightgbm", "catboost"])
pytestmark = pytest.mark.filterwarnings("ignore")

NAMES, SIGNS = ["noise", "income", "town", "debt"], [0, 1, 0, -1]
HOW = {"label": "good", "split_column": "split", "ranges": False}
LIGHT = {"n_estimators": 15, "num_leaves": 12, "verbose": -1, "n_jobs": 1}
CAT = {"iterations": 15, "depth": 4, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
MONOTONE = {
    "xgboost": xgboost.XGBClassifier(
        n_estimators=15,
        max_depth=4,
        n_jobs=1,
        enable_categorical=True,
        monotone_constraints={"income": 1, "debt": -1},
    ),
    "lightgbm": lightgbm.LGBMClassifier(**LIGHT, monotone_constraints=SIGNS),
    "lightgbm, advanced": lightgbm.LGBMClassifier(
        **LIGHT, monotone_constraints=SIGNS, monotone_constraints_method="advanced"
    ),
    "histogram": HistGradientBoostingClassifier(
        max_iter=15, max_depth=4, monotonic_cst=SIGNS, categorical_features=["town"]
    ),
    "catboost": catboost.CatBoostClassifier(
        **CAT, monotone_constraints=SIGNS, cat_features=["town"]
    ),
}


def loans(shift=0.0):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(1600, 4)), columns=NAMES)
    table["town"] = pd.Categorical(random.choice(list("abc"), 1600))
    score = 1.5 * table.income - table.debt + table.noise * (table.town == "a") - shift
    return halves(table.assign(good=(score + random.logistic(size=1600) > 0) * 1))


def worst_fall(model, people):
    """The most that the probability goes the wrong way, as one column runs over a grid."""
    grid, falls = np.linspace(-3, 3, 61), []
    for name, sign in (("income", 1), ("debt", -1)):
        rows = people.loc[people.index.repeat(len(grid))].assign(
            **{name: np.tile(grid, len(people))}
        )
        falls.append(
            -(sign * np.diff(model.predict_proba(rows)[:, 1].reshape(len(people), -1))).min()
        )
    return max(falls)


@pytest.mark.parametrize("library", MONOTONE)
def test_members_of_monotone_trees_are_monotone(library, tmp_path):
    table = loans()
    train, people = table[table.split == "train"], table[NAMES][3::4][:60]
    model = MONOTONE[library].fit(train[NAMES], train.good)
    run = rayx.open_run(rayx.contest(model, table, tmp_path, limit=4, steps=6, **HOW).out)
    assert len(run.members) == 4
    for member in run.members:
        witness, case = member.estimator(model), people.iloc[[member.trial]]
        assert witness.predict(case) != model.predict(case)
        assert worst_fall(witness, people) < 1e-6
    # However any method moves the leaves.
    network = model_of(model).build(None, 0)
    with torch.no_grad():
        network.values.weight += 0.2 * torch.randn(
            len(network.values.weight), generator=torch.manual_seed(0)
        )
    shaken = model_of(model).with_weights(network).own
    assert abs(shaken.predict_proba(people) - model.predict_proba(people)).max() > 0.1
    assert worst_fall(shaken, people) < 1e-6


def test_a_linear_witness_keeps_its_signs_and_is_the_nearest_that_does(tmp_path):
    random = np.random.default_rng(0)
    table = halves(pd.DataFrame(random.normal(size=(1600, 3)) * [1, 1000, 1], columns=list("abc")))
    table["good"] = 1.5 * table.a + table.b / 1000 - 0.2 * table.c + random.normal(size=1600)
    x, cases = table[table.split == "train"][list("abc")], table[list("abc")][3::4][:8]
    model = LinearRegression(positive=True, fit_intercept=False).fit(x, table.good[x.index])
    found = rayx.contest(model, table, tmp_path, threshold=0.5, limit=8, **HOW)
    members = rayx.open_run(found.out).members
    assert len(members) > 4 and not found.exact

    def distance(weights):
        return np.mean((x.to_numpy() @ (weights - model.coef_)) ** 2)

    for member in members:
        witness, case = member.estimator(model), cases.iloc[[member.trial]]
        assert witness.coef_.min() >= 0 and witness.intercept_ == 0
        assert (witness.predict(case) > 0.5) != (model.predict(case) > 0.5)
        unit = np.array([1, 1e-3, 1])
        on_the_cut = LinearConstraint(case.to_numpy() * unit, 0.5, 0.5)
        best = minimize(
            lambda w, unit=unit: distance(w * unit),
            model.coef_ / unit,
            bounds=[(0, None)] * 3,
            constraints=on_the_cut,
            tol=1e-12,
        )
        assert distance(witness.coef_) == pytest.approx(best.fun, rel=0.02, abs=1e-5)


def test_a_model_without_an_intercept_gets_none_and_stays_exact(tmp_path):
    table, taken = loans(), ["income", "debt"]
    model = LogisticRegression(fit_intercept=False).fit(table[taken], table.good)
    found = rayx.contest(model, table, tmp_path, limit=3, **HOW)
    witnesses = [member.estimator(model) for member in rayx.open_run(found.out).members]
    assert found.exact and [each.intercept_[0] for each in witnesses] == [0, 0, 0]


WEIGHTED = [
    (LogisticRegression(class_weight="balanced"), "balanced"),
    (LogisticRegression(class_weight={1: 4}), {0: 1, 1: 4}),
    (HistGradientBoostingClassifier(max_iter=9, class_weight="balanced"), "balanced"),
    (
        xgboost.XGBClassifier(n_estimators=9, max_depth=2, scale_pos_weight=4, n_jobs=1),
        {0: 1, 1: 4},
    ),
    (lightgbm.LGBMClassifier(**LIGHT, is_unbalance=True), "balanced"),
    (lightgbm.LGBMClassifier(**LIGHT, scale_pos_weight=2, class_weight={0: 1, 1: 2}), {0: 1, 1: 4}),
    (catboost.CatBoostClassifier(**CAT, auto_class_weights="Balanced"), "balanced"),
    (LogisticRegression(), None),
]


@pytest.mark.parametrize(("model", "weights"), WEIGHTED)
def test_the_loss_is_weighted_as_the_model_was_fitted(model, weights, tmp_path):
    table, taken = loans(shift=2), ["income", "debt"]
    train, val = table[table.split == "train"], table[table.split == "val"]
    model.fit(train[taken], train.good)
    by_class = (
        pd.Series(compute_sample_weight(weights, train.good)).groupby(train.good.to_numpy()).first()
    )
    own = model.predict_proba(val[taken])
    for choice, each in (("auto", by_class[val.good]), ("none", None)):
        found = rayx.contest(
            model, table, tmp_path, limit=1, steps=1, check=True, class_weight=choice, **HOW
        )
        assert found.reference["val_loss"] == pytest.approx(
            log_loss(val.good, own, sample_weight=each), rel=1e-5
        )


def test_lightgbm_balances_its_classes_by_rows_and_not_by_sample_weights(tmp_path):
    table, taken = loans(shift=2).assign(times=lambda own: 1 + 4 * own.good), ["income", "debt"]
    train, val = table[table.split == "train"], table[table.split == "val"]
    model = lightgbm.LGBMClassifier(**LIGHT, class_weight="balanced")
    model.fit(train[taken], train.good, sample_weight=train.times)
    found = rayx.contest(model, table, tmp_path, limit=1, check=True, sample_weight="times", **HOW)
    each = val.times / val.good.map(train.good.value_counts())
    expected = log_loss(val.good, model.predict_proba(val[taken]), sample_weight=each)
    assert found.reference["val_loss"] == pytest.approx(expected, rel=1e-5)


def test_an_xgboost_estimator_keeps_its_constraints_when_it_loads_a_file(tmp_path):
    table = loans()
    MONOTONE["xgboost"].fit(table[NAMES], table.good).save_model(tmp_path / "trees.json")
    model = xgboost.XGBClassifier(**MONOTONE["xgboost"].get_params())
    model.load_model(tmp_path / "trees.json")
    run = rayx.open_run(rayx.contest(model, table, tmp_path / "run", limit=2, steps=2, **HOW).out)
    assert max(worst_fall(own.estimator(model), table[NAMES][:60]) for own in run.members) < 1e-6
