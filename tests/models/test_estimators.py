"""Fitted models of other libraries, held to those libraries' own predictions."""

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import ensemble, linear_model, svm
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import rayx
from fitted import INPUTS, halves, people, steps, typed
from rayx.film.baking import bake
from rayx.film.modulation import Modulated, unprojected
from rayx.film.sites import find_sites
from rayx.models.reference import load_reference
from rayx.settings import TrainSettings

xgboost, lightgbm = pytest.importorskip("xgboost"), pytest.importorskip("lightgbm")
pytestmark = pytest.mark.filterwarnings("ignore")


def opened(model, data, **options):
    return load_reference(model, {"data": data}, TrainSettings.parse(unseen=True, **options))


def own(model, rows):
    return model.predict_proba(rows) if hasattr(model, "classes_") else model.predict(rows)[:, None]


def ours(network, inputs, label):
    raw = network(torch.tensor(inputs)).detach().double()
    if label == "amount":
        return raw.numpy()
    return (raw if raw.shape[1] > 1 else torch.hstack([0 * raw, raw])).softmax(1).numpy()


FEW = {"n_estimators": 12}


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
    size = 0.2
    film = projection.film(np.random.default_rng(0).normal(0, size, projection.dim))
    member = reference.architecture.with_weights(bake(network, projection.sites, film)).own
    expected = ours(Modulated(network, projection.sites).set(film), test.inputs, label)
    assert type(member) is type(model)
    assert abs(expected - before).max() > 0.02
    np.testing.assert_allclose(own(member, rows), expected, **close)
    np.testing.assert_array_equal(own(model, rows), before)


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


def test_a_pipeline_that_passes_categories_on_takes_them_from_a_file(tmp_path):
    first = make_column_transformer((StandardScaler(), ["age"]), remainder="passthrough")
    last = lightgbm.LGBMClassifier(**FEW, verbose=-1, n_jobs=1)
    model = make_pipeline(first.set_output(transform="pandas"), last)
    check(model.fit(typed(people()), people().paid), "paid", tmp_path, typed)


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
        (ensemble.RandomForestClassifier(3), "paid", "cannot move a RandomForestClassifier"),
        (svm.SVC(), "paid", "cannot move a SVC"),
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
        (tmp_path / "other.json", table, {}, "no model of XGBoost, LightGBM"),
        (model, table.drop(columns="zone"), {}, r"lacks .* the model takes: zone"),
        (model, table, {"text": "name"}, "--text is for"),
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
    found = rayx.contest(
        file, people(seed=1), run := tmp_path / "run", label="paid", cases=rows, unseen=True
    )
    assert found.answers[0]["case"]["age"] == rows.age.item()
    file.unlink()
    rayx.export(run, file, member=0)
    if library == "xgboost":
        cells = xgboost.DMatrix(rows, enable_categorical=True)
        witness = xgboost.Booster(model_file=file).predict(cells)
    else:
        witness = lightgbm.Booster(model_file=file).predict(rows)
    assert witness[0] < 0.5 < fitted.predict_proba(rows)[0, 1]


def test_a_rashomon_set_of_a_pipeline_predicts_and_exports(ray_session, tmp_path):
    table, new = people(), people(50, seed=3).drop(columns="paid")
    last = ensemble.GradientBoostingClassifier(**FEW)
    model = make_pipeline(steps(), last).fit(table[INPUTS], table.paid)
    run = rayx.rashomon(model, table, tmp_path / "run", label="paid", budget=24, unseen=True).out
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


def contest(model, table, folder, **options):
    options = {"label": "paid", "split_column": "split", "limit": 2, "ranges": False} | options
    return rayx.contest(model, table, folder, steps=4, **options)


def assert_own_probabilities(found, expected):
    np.testing.assert_allclose(
        np.exp(rayx.open_run(found.out).reference.log_probs()), expected, atol=1e-6
    )


def test_lightgbm_columns_whose_names_differ_by_a_sign_are_told_apart(tmp_path):
    table = halves(people())
    grades = pd.get_dummies(np.array(["A-", "A", "A+"])[table.grade], prefix="bond grade")
    table, taken = table.join(grades), ["age", "bond grade_A", "bond grade_A+"]
    model = lightgbm.LGBMClassifier(**FEW, verbose=-1).fit(table[taken], table.paid)
    assert_own_probabilities(
        contest(model, table, tmp_path / "a"), model.predict_proba(table[taken][3::4])
    )
    with pytest.raises(rayx.InputError, match=r"lacks .* the model takes: bond_grade_A\."):
        contest(model, table.drop(columns="bond grade_A"), tmp_path / "b")


@pytest.mark.parametrize("source", ["frame", "file"])
@pytest.mark.parametrize("kind", ["ordered", "ordered numbers", "declared", "accented"])
def test_categories_that_a_library_does_not_store_whole(kind, source, tmp_path):
    table, how = halves(people()), {}
    names = ["Zürich", "東京", "Aarau"] if kind == "accented" else ["low", "fair", "top"]
    names = [30, 10, 20] if kind == "ordered numbers" else names
    levels = pd.Categorical(np.array(names)[table.grade], ordered="ordered" in kind)
    table["level"] = levels.reorder_categories(names) if "ordered" in kind else levels
    model, taken = lightgbm.LGBMClassifier(**FEW, verbose=-1), ["age", "zone", "level"]
    if kind == "accented":
        model = xgboost.XGBClassifier(**FEW, enable_categorical=True, n_jobs=1)
    elif kind == "declared":
        how = {"categorical_feature": ["zone", "level"]}
    model.fit(table[taken], table.paid == "yes", **how)
    table.to_csv(tmp_path / "people.csv", index=False)
    data = table if source == "frame" else tmp_path / "people.csv"
    case = {"age": 40, "zone": 10, "level": names[1]}
    found = contest(model, data, tmp_path / "run", cases=case)
    assert_own_probabilities(found, model.predict_proba(table[taken][3::4]))
    own = model.predict(pd.DataFrame([case]).astype(table[taken].dtypes))
    assert found.answers[0]["prediction"] == ["no", "yes"][int(own[0])]


def test_a_spelling_is_mended_only_where_the_model_does_not_know_it(tmp_path):
    table = halves(people())
    table["job title"] = np.array(["a", "A", "b "])[table.grade]
    model = make_pipeline(steps(), linear_model.LogisticRegression()).fit(table[INPUTS], table.paid)
    expected = model.predict_proba(table[INPUTS][3::4])
    assert_own_probabilities(contest(model, table.replace({"b ": "B"}), tmp_path / "run"), expected)


def test_a_model_fitted_on_an_array_gets_the_columns_in_that_order(tmp_path):
    random = np.random.default_rng(0)
    table = halves(pd.DataFrame(random.normal(size=(4000, 3)), columns=list("abc")))
    table["paid"] = 3 * table.a + table.b - table.c + random.logistic(size=4000) > 0
    for at, order in enumerate(["abc", "cab"]):
        x = table[list(order)].to_numpy()
        model = linear_model.LogisticRegression().fit(x, table.paid)
        found = contest(model, table, tmp_path / order)
        assert_own_probabilities(found, model.predict_proba(x[3::4]))
        assert ("the table's order" in found.notices[0]) == (at == 0)
    table["paid"] = 3 * table.a + table.b + table.c + random.logistic(size=4000) > 0
    model = linear_model.LogisticRegression().fit(x, table.paid)
    with pytest.raises(rayx.InputError, match="not in that array's order"):
        contest(model, table, tmp_path / "unclear")


def test_several_labels(tmp_path):
    table = halves(people()).assign(old=lambda own: own.age > 50, good=lambda own: own.grade > 0)
    x, y = table[["age", "income"]], table[["old", "good"]] * 1
    model = xgboost.XGBClassifier(**FEW, n_jobs=1).fit(x, y)
    run = rayx.open_run(contest(model, table, tmp_path / "run", label="old,good").out)
    np.testing.assert_allclose(
        np.exp(run.reference.log_probs()[..., 1]), model.predict_proba(x[3::4]), atol=1e-6
    )
    case = x[3::4].iloc[[run.members[0].trial]]
    assert (run.members[0].estimator(model).predict(case) != model.predict(case)).any()


@pytest.mark.parametrize("source", ["frame", "file"])
def test_words_and_numbers_that_mean_no_value(source, tmp_path):
    table = halves(people())
    model = make_pipeline(steps(), linear_model.LogisticRegression()).fit(table[INPUTS], table.paid)
    marks = np.resize(["Exempt", "-999", " exempt"], len(table))
    marked = table.assign(income=table.income.astype(object).where(table.income.notna(), marks))
    marked.to_csv(tmp_path / "people.csv", index=False)
    data = marked if source == "frame" else tmp_path / "people.csv"
    with pytest.raises(rayx.InputError, match=r"'Exempt'.*--missing"):
        contest(model, data, tmp_path / "run")
    found = contest(model, data, tmp_path / "run", missing="Exempt,-999")
    assert_own_probabilities(found, model.predict_proba(table[INPUTS][3::4]))
    rayx.predict(found.out, data, tmp_path / "p.csv", model=model)
    assert list(pd.read_csv(tmp_path / "p.csv").reference) == list(
        model.predict(table[INPUTS][3::4])
    )


def test_an_export_that_would_not_give_the_members_outputs_is_refused(tmp_path):
    table = halves(people()).fillna({"income": -999})
    x = table[["age", "income"]]
    model = xgboost.XGBClassifier(**FEW, missing=-999, n_jobs=1).fit(x, table.paid == "yes")
    run = contest(model, table, tmp_path / "run").out
    with pytest.raises(rayx.InputError, match="-999 as missing"):
        rayx.export(run, tmp_path / "member.json", model=model, member=0)
    assert not (tmp_path / "member.json").exists()
    rayx.export(run, tmp_path / "member.joblib", model=model, member=0)
    recorded = np.exp(rayx.open_run(run).members[0].log_probs())
    np.testing.assert_allclose(
        joblib.load(tmp_path / "member.joblib").predict_proba(x[3::4]), recorded, atol=1e-4
    )


class Forgetful(linear_model.LogisticRegression):
    def __setstate__(self, state):
        vars(self).update(state, intercept_=state["intercept_"] + 1)

    def __deepcopy__(self, _):
        copy = Forgetful()
        vars(copy).update(vars(self))
        return copy


class Strict(linear_model.LogisticRegression):
    def predict(self, x):
        return self.classes_[(self.predict_proba(x)[:, 1] > 0.8) * 1]


def test_a_model_that_changes_as_it_is_saved_is_not_exported(tmp_path):
    table = halves(people())
    model = Forgetful().fit(table[["age"]], table.paid)
    run = contest(model, table, tmp_path / "run").out
    with pytest.raises(rayx.InputError, match="Loaded back"):
        rayx.export(run, tmp_path / "member.joblib", model=model, member=0)


def test_a_threshold_hidden_in_predict_must_be_named(tmp_path):
    table = halves(people())
    model = Strict().fit(table[["age"]], table.paid)
    with pytest.raises(rayx.InputError, match="--threshold"):
        contest(model, table, tmp_path / "run")
    found = contest(model, table, tmp_path / "run", threshold=0.8)
    assert found.reference["test_accuracy"] == pytest.approx(
        model.score(table[["age"]][3::4], table.paid[3::4])
    )


def test_trees_are_not_retrained_with_their_splits_kept(tmp_path):
    table = halves(people())
    model = ensemble.GradientBoostingClassifier(**FEW).fit(table[["age"]], table.paid)
    with pytest.raises(rayx.InputError, match="cannot fit a GradientBoostingClassifier"):
        rayx.rashomon(model, table, tmp_path, label="paid", split_column="split", method="retrain")


def test_a_contest_of_trees_is_the_same_in_any_unit(tmp_path):
    costs = []
    for unit in (1e-6, 100):
        table = halves(people()).assign(amount=lambda own, unit=unit: unit * own.amount)
        model = ensemble.GradientBoostingRegressor(n_estimators=30, random_state=0)
        model.fit(table[["age", "zone"]], table.amount)
        found = contest(model, table, tmp_path / str(unit), label="amount", limit=4)
        assert found.no_witness == 0
        costs.append(rayx.open_run(found.out).cases.divergence)
    np.testing.assert_allclose(*costs, rtol=0.05)


def test_the_witness_of_an_isotonic_calibration_is_exported(tmp_path):
    table = halves(people())
    last = CalibratedClassifierCV(linear_model.LogisticRegression(), method="isotonic", cv=2)
    model = make_pipeline(steps(), last).fit(table[INPUTS], table.paid)
    run, case = contest(model, table, tmp_path / "run", limit=1).out, table[INPUTS][3:4]
    rayx.export(run, tmp_path / "member.joblib", model=model, member=0)
    assert joblib.load(tmp_path / "member.joblib").predict(case) != model.predict(case)


def test_none_in_a_case_is_a_gap(tmp_path):
    table = halves(people())
    filled = make_pipeline(SimpleImputer(strategy="constant"), OneHotEncoder())
    first = make_column_transformer((filled, ["job title"]), remainder="passthrough")
    model = make_pipeline(first, linear_model.LogisticRegression(max_iter=500))
    model.fit(table[["age", "job title"]], table.paid)
    found = contest(model, table, tmp_path, cases={"age": table.age[0], "job title": None})
    assert found.answers[0]["prediction"] == model.predict(table[:1])[0]


def test_a_booster_that_was_stopped_early_exports_all_its_rounds(tmp_path):
    table, taken = halves(people()), ["age", "income"]
    fit, held = (xgboost.DMatrix(table[taken][at::4], table.paid[at::4] == "yes") for at in (0, 1))
    how = {"evals": [(held, "held")], "early_stopping_rounds": 5, "verbose_eval": False}
    booster = xgboost.train({"objective": "binary:logistic", "nthread": 1}, fit, 99, **how)
    run = contest(booster, table, tmp_path / "run").out
    rayx.export(run, tmp_path / "member.json", model=booster, member=0)
    own = xgboost.Booster(model_file=tmp_path / "member.json").predict(
        xgboost.DMatrix(table[taken][3::4])
    )
    np.testing.assert_allclose(
        own, np.exp(rayx.open_run(run).members[0].log_probs()[:, 1]), atol=1e-4
    )


class Decades(BaseEstimator):
    def __init__(self, keep=None):
        self.keep = keep

    def fit(self, x, y):
        return self

    def transform(self, x):
        x = x.assign(decade=x.age // 10)
        return x[self.keep] if self.keep else x


@pytest.mark.parametrize("keep", [["decade", "zone"], None])
def test_a_first_step_that_knows_no_names_gets_the_columns_that_it_needs(keep, tmp_path):
    table, taken = halves(people()), ["zone", "age"]
    model = make_pipeline(Decades(keep), linear_model.LogisticRegression(max_iter=500))
    model.fit(table[taken], table.paid)
    found = contest(model, table, tmp_path, cases={"zone": 3, "age": 70})
    assert_own_probabilities(found, model.predict_proba(table[taken][3::4]))
