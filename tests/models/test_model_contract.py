"""What every kind of model does. The expected values are the user's own model's."""

import copy

import joblib
import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn import discriminant_analysis, ensemble, linear_model, neural_network, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline

from fitted import INPUTS, people, steps
from rayx.data.preprocess import to_tensors
from rayx.film.baking import bake
from rayx.film.modulation import Modulated, unprojected
from rayx.film.sites import find_sites
from rayx.models.kinds import model_of

xgboost, lightgbm, catboost = map(pytest.importorskip, ["xgboost", "lightgbm", "catboost"])
pytestmark = pytest.mark.filterwarnings("ignore")

FEW, QUIET = {"n_estimators": 8}, {"verbose": -1, "n_jobs": 1}
CAT = {"iterations": 8, "depth": 3, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
TREES = xgboost.XGBClassifier(**FEW, n_jobs=1)
MLP = neural_network.MLPClassifier((8, 6), max_iter=40, random_state=0)


def behind_steps(last):
    return make_pipeline(steps(), last)


def calibrated(model, method="sigmoid", **options):
    return CalibratedClassifierCV(model, method=method, cv=2, **options)


LAST_STEPS = {
    "logistic": (linear_model.LogisticRegression(), "paid"),
    "logistic, three classes": (linear_model.LogisticRegression(), "grade"),
    "logistic, no intercept": (linear_model.LogisticRegression(fit_intercept=False), "paid"),
    "discriminant": (discriminant_analysis.LinearDiscriminantAnalysis(), "grade"),
    "ridge": (linear_model.Ridge(), "amount"),
    "positive": (linear_model.Lasso(positive=True), "amount"),
    "mlp": (MLP, "paid"),
    "mlp, three classes": (neural_network.MLPClassifier((8,), "tanh", max_iter=40), "grade"),
    "boosting": (ensemble.GradientBoostingClassifier(**FEW), "grade"),
    "boosting, amounts": (ensemble.GradientBoostingRegressor(**FEW), "amount"),
    "histogram": (ensemble.HistGradientBoostingClassifier(max_iter=8), "grade"),
    "histogram, amounts": (ensemble.HistGradientBoostingRegressor(max_iter=8), "amount"),
    "xgboost": (TREES, "grade"),
    "xgboost, amounts": (xgboost.XGBRegressor(**FEW, n_jobs=1), "amount"),
    "lightgbm": (lightgbm.LGBMClassifier(**FEW, **QUIET), "paid"),
    "lightgbm, three classes": (lightgbm.LGBMClassifier(**FEW, **QUIET), "grade"),
    "lightgbm, amounts": (lightgbm.LGBMRegressor(**FEW, **QUIET), "amount"),
    "catboost": (catboost.CatBoostClassifier(**CAT), "paid"),
    "catboost, lossguide": (catboost.CatBoostClassifier(**CAT, grow_policy="Lossguide"), "grade"),
    "catboost, amounts": (catboost.CatBoostRegressor(**CAT), "amount"),
    "calibrated svm": (calibrated(svm.LinearSVC()), "paid"),
    "calibrated xgboost": (calibrated(TREES), "grade"),
    "calibrated mlp": (calibrated(MLP, ensemble=False), "paid"),
    "isotonic lightgbm": (calibrated(lightgbm.LGBMClassifier(**FEW, **QUIET), "isotonic"), "paid"),
    "isotonic, three classes": (calibrated(linear_model.LogisticRegression(), "isotonic"), "grade"),
}
ESTIMATORS = {name: (behind_steps(last), label) for name, (last, label) in LAST_STEPS.items()} | {
    "calibrated pipeline": (calibrated(behind_steps(catboost.CatBoostClassifier(**CAT))), "paid"),
    "search": (GridSearchCV(behind_steps(svm.LinearSVR()), {"linearsvr__C": [99]}, cv=2), "amount"),
    "threshold": (FixedThresholdClassifier(behind_steps(MLP), threshold=0.3), "paid"),
}
if "temperature" in str(CalibratedClassifierCV._parameter_constraints["method"][0]):
    ESTIMATORS["temperature"] = behind_steps(calibrated(TREES, "temperature")), "grade"
    ESTIMATORS["temperature svm"] = behind_steps(calibrated(svm.LinearSVC(), "temperature")), "paid"


def as_said(raw, label):
    """Logits as probabilities, and amounts in thousands."""
    raw = np.asarray(raw, float)
    if label == "amount":
        return raw / 1e3
    return softmax(raw if raw.shape[1] > 1 else np.hstack([0 * raw, raw]), 1)


def said_by(own, rows, label):
    if isinstance(own, torch.nn.Module):
        return as_said(own(torch.tensor(rows)).detach(), label)
    return own.predict(rows)[:, None] / 1e3 if label == "amount" else own.predict_proba(rows)


@pytest.fixture(scope="module", params=[*ESTIMATORS, "torch"])
def kind(request):
    """The user's own model, its label, and rows that it never saw."""
    if request.param == "torch":
        torch.manual_seed(0)
        own = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 3))
        return own, "grade", np.random.default_rng(0).normal(size=(50, 4)).astype("f4")
    own, label = ESTIMATORS[request.param]
    return copy.deepcopy(own).fit(people()[INPUTS], people()[label]), label, people(200, 1)[INPUTS]


def inputs_of(model, rows):
    return to_tensors(model.encoder(rows) if model.encoder else rows)


def moved(model, rows, label):
    """A network with random FiLM folded into it, and what that gives on the rows."""
    inputs, network = inputs_of(model, rows), model.build(None, 0)
    projection = unprojected(find_sites(network, inputs))
    size = 100 if label == "amount" and model.continuous else 0.2
    film = projection.film(np.random.default_rng(0).normal(0, size, projection.dim))
    expected = Modulated(network, projection.sites).set(film)(inputs).detach()
    return bake(network, projection.sites, film), as_said(expected, label)


def assert_close(found, expected):
    """One row may be on a step of an isotonic curve."""
    assert np.sort(abs(found - expected).max(1))[-2] < 1e-4


def test_its_outputs_and_its_movable_form_are_the_models_own(kind):
    (own, label, rows), model = kind, model_of(kind[0])
    expected, inputs = said_by(own, rows, label), inputs_of(model, rows)
    np.testing.assert_allclose(as_said(model.outputs(rows), label), expected, atol=1e-6)
    assert_close(as_said(model.movable()(inputs).detach(), label), expected)


def test_a_member_is_of_the_same_kind_and_leaves_the_model_alone(kind):
    (own, label, rows), model = kind, model_of(kind[0])
    before = said_by(own, rows, label)
    network, expected = moved(model, rows, label)
    member = model.with_weights(network)
    assert type(member) is type(model) and member.rule == model.rule
    assert abs(expected - before).max() > 0.02
    assert_close(as_said(member.outputs(rows), label), expected)
    np.testing.assert_array_equal(said_by(own, rows, label), before)


def test_every_export_gives_the_members_outputs_in_its_own_library(kind, tmp_path):
    (own, label, rows), model = kind, model_of(kind[0])
    network, expected = moved(model, rows, label)
    if not model.encoder:
        own = copy.deepcopy(own)
        own.load_state_dict(network.state_dict())
        assert_close(said_by(own, rows, label), expected)
    for suffix in model.suffixes if model.encoder else ():
        model.export(network, file := tmp_path / f"member{suffix}", model.rule, [rows])
        if suffix == ".joblib":
            assert_close(said_by(joblib.load(file), rows, label), expected)
        elif suffix == ".txt":
            raw = lightgbm.Booster(model_file=file).predict(own[0].transform(rows), raw_score=True)
            assert_close(as_said(raw.reshape(len(rows), -1), label), expected)
        else:
            (loaded := type(own[-1])()).load_model(str(file))
            assert_close(said_by(loaded, own[0].transform(rows), label), expected)
