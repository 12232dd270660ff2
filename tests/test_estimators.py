"""Fitted models of other libraries, held to those libraries' own predictions."""

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import ensemble, linear_model, neural_network, svm
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import rayx
from rayx.film.baking import bake
from rayx.film.modulation import Modulated, unprojected
from rayx.film.sites import find_sites
from rayx.models.reference import load_reference
from rayx.settings import TrainSettings

xgboost, lightgbm = pytest.importorskip("xgboost"), pytest.importorskip("lightgbm")
pytestmark = pytest.mark.filterwarnings("ignore")
INPUTS = ["age", "job title", "income", "zone"]


def people(rows=900, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "name": [f"p{at}" for at in range(rows)],
            "age": random.integers(18, 80, rows),
            "job title": random.choice([" clerk", " cook", " ?", " pilot"], rows),
            "income": random.lognormal(10, 0.5, rows),
            "zone": random.choice([3, 10, 200], rows),
        }
    )
    score = (table.age - 45) / 12 + 2 * (table["job title"] == " pilot") + random.normal(size=rows)
    table.loc[::11, "income"] = np.nan
    table["job title"] = table["job title"].mask(np.arange(rows) % 17 == 0)
    grade = np.digitize(score, [-0.5, 1.2])
    return table.assign(paid=np.where(score > 0.4, "yes", "no"), grade=grade, amount=1e3 * score)


def steps():
    return make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["age", "income"]),
        (OneHotEncoder(handle_unknown="ignore"), ["job title", "zone"]),
    )


def typed(table):
    return table[INPUTS].astype({"job title": "category"})


def opened(model, data, **options):
    return load_reference(model, {"data": data}, TrainSettings.parse(**options))


def own(model, rows):
    return model.predict_proba(rows) if hasattr(model, "classes_") else model.predict(rows)[:, None]


def ours(network, inputs, label):
    raw = network(torch.tensor(inputs)).detach().double()
    if label == "amount":
        return raw.numpy()
    return (raw if raw.shape[1] > 1 else torch.hstack([0 * raw, raw])).softmax(1).numpy()


FEW = {"n_estimators": 12}
MODELS = [
    (linear_model.LogisticRegression(), "paid"),
    (linear_model.LogisticRegression(), "grade"),
    (linear_model.Ridge(), "amount"),
    (neural_network.MLPClassifier((8, 6), max_iter=150, random_state=0), "paid"),
    (neural_network.MLPClassifier((8,), "tanh", max_iter=150, random_state=0), "grade"),
    (ensemble.GradientBoostingClassifier(**FEW), "paid"),
    (ensemble.GradientBoostingClassifier(**FEW), "grade"),
    (ensemble.GradientBoostingRegressor(**FEW), "amount"),
    (ensemble.HistGradientBoostingClassifier(max_iter=12), "grade"),
    (ensemble.HistGradientBoostingRegressor(max_iter=12), "amount"),
    (xgboost.XGBClassifier(**FEW, n_jobs=1), "grade"),
    (xgboost.XGBRegressor(**FEW, n_jobs=1), "amount"),
    (lightgbm.LGBMClassifier(**FEW, verbose=-1, n_jobs=1), "paid"),
    (lightgbm.LGBMClassifier(**FEW, verbose=-1, n_jobs=1), "grade"),
    (lightgbm.LGBMRegressor(**FEW, verbose=-1, n_jobs=1), "amount"),
]


def check(model, label, tmp_path, given):
    """The reference is the estimator, and a member written back is that member."""
    table, close = people(seed=1), {"atol": 0.05 if label == "amount" else 1e-5}
    table.to_csv(tmp_path / "people.csv", index=False)
    reference = opened(model, tmp_path / "people.csv", label=label)
    test, network = reference.splits.test, reference.model
    rows = given(table).iloc[test.rows]
    before = own(model, rows)
    np.testing.assert_allclose(ours(network, test.inputs, label), before, **close)

    projection = unprojected(find_sites(network, torch.tensor(test.inputs)))
    size = 30 if label == "amount" else 0.2
    film = projection.film(np.random.default_rng(0).normal(0, size, projection.dim))
    member = reference.architecture.estimator.rewritten(bake(network, projection.sites, film))
    expected = ours(Modulated(network, projection.sites).set(film), test.inputs, label)
    assert type(member) is type(model)
    assert abs(expected - before).max() > 0.02
    np.testing.assert_allclose(own(member, rows), expected, **close)
    np.testing.assert_array_equal(own(model, rows), before)


@pytest.mark.parametrize(("last", "label"), MODELS)
def test_a_pipeline_takes_the_raw_table(last, label, tmp_path):
    model = make_pipeline(steps(), last).fit(people()[["name", *INPUTS]], people()[label])
    check(model, label, tmp_path, lambda table: table[["name", *INPUTS]])


@pytest.mark.parametrize(
    "model",
    [
        ensemble.HistGradientBoostingClassifier(max_iter=12, categorical_features="from_dtype"),
        xgboost.XGBClassifier(**FEW, enable_categorical=True, n_jobs=1),
        lightgbm.LGBMClassifier(**FEW, verbose=-1, n_jobs=1),
    ],
)
def test_trees_take_categories_and_gaps_themselves(model, tmp_path):
    check(model.fit(typed(people()), people().paid == "yes"), "paid", tmp_path, typed)


def test_early_stopping_counts_only_the_rounds_that_xgboost_uses(tmp_path):
    model = xgboost.XGBClassifier(enable_categorical=True, early_stopping_rounds=5, n_jobs=1)
    held = [(typed(people(seed=2)), people(seed=2).grade)]
    model.fit(typed(people()), people().grade, eval_set=held, verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    check(model, "grade", tmp_path, typed)


def test_arrays_and_frames_in_pairs_are_tables_too():
    table = people().dropna()
    x, y = table[["age", "income"]], table.paid
    for given in (x, x.to_numpy()):
        model = make_pipeline(StandardScaler(), linear_model.LogisticRegression()).fit(given, y)
        data = {"train": (given[:500], y[:500]), "test": (given[500:], y[500:])}
        reference = opened(model, data)
        test = reference.splits.test
        assert test.rows.min() >= 500
        expected = model.predict_proba(given)[test.rows]
        np.testing.assert_allclose(ours(reference.model, test.inputs, "paid"), expected, atol=1e-5)


def test_a_preprocessor_may_stand_before_a_torch_module():
    table = people()
    first = steps().fit(table[INPUTS])
    linear = linear_model.LogisticRegression().fit(first.transform(table), table.paid)
    module = torch.nn.Linear(linear.coef_.size, 1)
    module.load_state_dict(
        {"weight": torch.tensor(linear.coef_), "bias": torch.tensor(linear.intercept_)}
    )
    reference = opened(lambda: (first, module), table, label="paid")
    test = reference.splits.test
    expected = linear.predict_proba(first.transform(table))[test.rows]
    np.testing.assert_allclose(ours(reference.model, test.inputs, "paid"), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("last", "label", "cause"),
    [
        (ensemble.RandomForestClassifier(3), "paid", "cannot take a RandomForestClassifier"),
        (svm.SVC(), "paid", "cannot take a SVC"),
        (linear_model.PoissonRegressor(), "grade", "does not reproduce"),
        (xgboost.XGBRegressor(objective="count:poisson", **FEW), "grade", "count:poisson"),
        (lightgbm.LGBMRegressor(linear_tree=True, verbose=-1, **FEW), "amount", "linear trees"),
    ],
)
def test_other_estimators_are_refused_by_name(last, label, cause):
    model = make_pipeline(steps(), last).fit(people()[INPUTS], people()[label])
    with pytest.raises(rayx.InputError, match=cause):
        opened(model, people(), label=label)


def test_mistakes_are_named(tmp_path):
    table = people()
    model = make_pipeline(steps(), linear_model.LogisticRegression()).fit(table[INPUTS], table.paid)
    slip = table.astype({"age": object})
    slip.loc[5, "age"] = "4o"
    (tmp_path / "other.json").write_text("{}")
    for given, data, options, cause in [
        (linear_model.LogisticRegression(), table, {}, "not fitted"),
        (tmp_path / "model.pkl", table, {}, "is a pickle"),
        (tmp_path / "other.json", table, {}, "no model of XGBoost or LightGBM"),
        (model, table.drop(columns="zone"), {}, r"lacks the column\(s\) zone"),
        (model, slip, {}, "row 6 of age is '4o'"),
        (model, table, {"classes": ["yes", "no"]}, "classes are no"),
    ]:
        with pytest.raises(rayx.InputError, match=cause):
            opened(given, data, label="paid", **options)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_a_model_file_is_contested_and_its_witness_loads_in_its_library(library, tmp_path):
    table, file = people(), tmp_path / ("trees.json" if library == "xgboost" else "trees.txt")
    if library == "xgboost":
        fitted = xgboost.XGBClassifier(**FEW, enable_categorical=True, n_jobs=1)
        fitted.fit(typed(table), table.paid == "yes").save_model(file)
    else:
        fitted = lightgbm.LGBMClassifier(**FEW, verbose=-1).fit(typed(table), table.paid == "yes")
        file.write_text(fitted.booster_.model_to_string(), newline="\r\n")
    rows = typed(table).iloc[[abs(fitted.predict_proba(typed(table))[:, 1] - 0.6).argmin()]]
    found = rayx.contest(file, people(seed=1), run := tmp_path / "run", label="paid", cases=rows)
    assert found.answers[0]["case"]["age"] == rows.age.item()
    file.unlink()
    rayx.export(run, file, member=0)
    if library == "xgboost":
        cells = xgboost.DMatrix(rows, enable_categorical=True)
        witness = xgboost.Booster(model_file=file).predict(cells)
    else:
        witness = lightgbm.Booster(model_file=file).predict(rows)
    assert witness[0] < 0.5 < fitted.predict_proba(rows)[0, 1]


def test_a_rashomon_set_of_a_pipeline_predicts_and_exports(tmp_path):
    table, new = people(), people(50, seed=3).drop(columns="paid")
    last = ensemble.GradientBoostingClassifier(**FEW)
    model = make_pipeline(steps(), last).fit(table[INPUTS], table.paid)
    run = rayx.rashomon(model, table, tmp_path / "run", label="paid", budget=24).out
    rayx.export(run, tmp_path / "member.joblib", model=model, member=1)
    rayx.predict(run, new, tmp_path / "new.csv", model=model, member=1)
    member, record = joblib.load(tmp_path / "member.joblib"), rayx.open_run(run)
    assert list(pd.read_csv(tmp_path / "new.csv").prediction) == list(member.predict(new))
    rows = table.iloc[[int(name.split("/")[1]) for name in record.record.samples("test")["id"]]]
    logged = np.exp(record.members[1].log_probs())
    np.testing.assert_allclose(member.predict_proba(rows), logged, atol=2e-3)

    other = make_pipeline(steps().fit(people(seed=5)[INPUTS]), last)
    with pytest.raises(rayx.InputError, match="not the fitted model"):
        rayx.predict(run, new, tmp_path / "other.csv", model=other)
