"""`rayx stability`, against plain loops of refits that never pass through rayx."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
    VotingClassifier,
)
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, PredefinedSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier
from torch import nn
from typer.testing import CliRunner

import rayx
from rayx.analysis.tasks import Classification
from rayx.cli import app
from rayx.commands.stability.refits import mismatch
from rayx.core.outcomes import Outcomes
from support import blob_splits, cli_json

INPUTS, NUMBERS = ["income", "debt", "town"], ["income", "debt"]
COLUMNS = {"label": "outcome", "split_column": "split"}


def made_up(count=1200):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(count, 2)).round(3), columns=NUMBERS)
    table["town"], table["sex"] = (
        random.choice(list("abcd"), count),
        random.choice(["f", "m"], count),
    )
    table["amount"] = 2 * table.income - table.debt + random.logistic(size=count)
    table["outcome"] = np.where(table.amount > 0, "repaid", "late")
    return table.assign(split=np.resize(["train", "val", "test"], count))


TABLE = made_up()
TRAIN, TEST = (TABLE[TABLE.split == name] for name in ("train", "test"))


def pipeline(model):
    return make_pipeline(
        make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough"), model
    )


def fitted(model, label="outcome"):
    return pipeline(model).fit(TRAIN[INPUTS], TRAIN[label])


def looped(model, label="outcome", count=60, how="predict"):
    """What plain bootstrap refits give on the test rows."""
    samples = (TRAIN.sample(frac=1, replace=True, random_state=n) for n in range(count))
    refits = (clone(model).fit(own[INPUTS], own[label]) for own in samples)
    return np.array([getattr(refit, how)(TEST[INPUTS]) for refit in refits])


@pytest.fixture(scope="module")
def forest():
    return fitted(RandomForestClassifier(12, min_samples_leaf=3, random_state=0))


@pytest.fixture(scope="module")
def run(forest, tmp_path_factory):
    return rayx.stability(forest, TABLE, tmp_path_factory.mktemp("s"), by="sex", **COLUMNS)


def test_a_forests_chances_are_those_of_a_plain_loop(forest, run):
    unseeded = clone(forest).set_params(
        randomforestclassifier__random_state=np.random.RandomState(0)
    )
    truth = (looped(unseeded) != forest.predict(TEST[INPUTS])).mean(0)
    cases = pd.read_csv(f"{run.out}/cases.csv")
    assert list(cases["prediction"]) == list(forest.predict(TEST[INPUTS]))
    np.testing.assert_allclose(cases["output"], forest.predict_proba(TEST[INPUTS])[:, 1], atol=1e-4)
    assert np.sqrt(np.mean((cases["chance"] - truth) ** 2)) < 0.09
    assert run.churn_interval[0] < truth.mean() < run.churn_interval[1]
    assert (run.refits, run.churn) == (20, pytest.approx(cases["chance"].mean()))
    assert run.unstable == (cases["chance"] >= 0.05).mean() and 0.1 < run.seed_share < 0.9
    by_sex = cases["chance"].groupby(TEST["sex"].to_numpy()).mean()
    assert {own["group"]: own["churn"] for own in run.groups} == pytest.approx(dict(by_sex))


def test_the_members_are_the_refits_and_predict_gives_their_chance(forest, run, tmp_path):
    opened = rayx.open_run(run.out)
    each = np.array(
        [own.estimator(forest).predict_proba(TEST[INPUTS])[:, 1] for own in opened.members[:3]]
    )
    np.testing.assert_allclose(
        each, [np.exp(own.outputs()[:, 1]) for own in opened.members[:3]], atol=1e-4
    )
    assert (opened.cases["low"] <= each.min(0) + 1e-4).all()
    found = rayx.predict(
        run.out, TEST[INPUTS][5:12], tmp_path / "p.csv", model=forest, coverage=0.9
    )
    written = pd.read_csv(tmp_path / "p.csv")
    np.testing.assert_allclose(written["chance"], opened.cases["chance"][5:12], atol=1e-6)
    assert list(written["prediction"]) == list(forest.predict(TEST[INPUTS][5:12]))
    assert found.unstable == written["unstable"].sum()


def test_the_report_leads_with_the_chance(run, tmp_path):
    found = rayx.analyze(run.out, report=tmp_path / "r.html")
    assert (
        found.stability["churn"] == run.churn and f"{run.churn:.1%}" in found.answers[0]["finding"]
    )
    assert "The instability plot" in (tmp_path / "r.html").read_text()


def test_any_pool_and_any_resumption_give_one_result(forest, run, ray_session, tmp_path):
    rayx.stability(forest, TABLE, tmp_path, refits=7, by="sex", evaluators=2, **COLUMNS)
    shutil.rmtree(sorted((tmp_path / "shards").iterdir())[-1])
    (tmp_path / "summary.json").unlink()
    assert rayx.open_run(tmp_path).summary.refits == 6
    assert rayx.resume(tmp_path, model=forest, data=TABLE, refits=20).refits == 20
    pd.testing.assert_frame_equal(*(rayx.open_run(each).cases for each in (tmp_path, run.out)))


@pytest.mark.slow
def test_plain_processes_give_the_same_refits_of_a_users_own_code(tmp_path):
    (tmp_path / "own.py").write_text(
        "import time, pandas as pd\nfrom sklearn.linear_model import LogisticRegression\n"
        "class Slow(LogisticRegression):\n"
        "    def fit(self, x, y):\n"
        "        time.sleep(3.5)\n"
        "        return super().fit(x, y)\n"
        "def load():\n"
        "    train = pd.read_csv('loans.csv').query('split == \"train\"')\n"
        "    return Slow().fit(train[['income', 'debt']], train.outcome)\n"
    )
    TABLE.to_csv(tmp_path / "loans.csv", index=False)
    words = "stability --model own.py:load --data loans.csv --label outcome --split-column split"
    found = cli_json(*words.split(), "--refits", 4, "--out", "slow", cwd=tmp_path)
    model = LogisticRegression().fit(TRAIN[NUMBERS], TRAIN.outcome)
    here = rayx.stability(model, TABLE, tmp_path / "here", refits=4, **COLUMNS)
    assert found["churn"] == pytest.approx(here.churn) and not (tmp_path / "slow/tune").exists()


@pytest.mark.parametrize("refits", [20, 0])
def test_a_threshold_moves_the_decisions_at_stake(refits, tmp_path):
    model = fitted(LogisticRegression())
    own = model.predict_proba(TEST[INPUTS])[:, 1] > 0.8
    truth = ((looped(model, how="predict_proba")[..., 1] > 0.8) != own).mean(0)
    found = rayx.stability(model, TABLE, tmp_path, threshold=0.8, refits=refits, **COLUMNS)
    assert np.sqrt(np.mean((rayx.open_run(tmp_path).cases["chance"] - truth) ** 2)) < 0.045
    assert found.estimated == (not refits) and (found.seed_share or 0) < 1e-3


def test_a_regression_changes_beyond_its_tolerance(tmp_path):
    model, columns = fitted(LinearRegression(), "amount"), COLUMNS | {"label": "amount"}
    refits = looped(model, "amount", 100)
    found = rayx.stability(model, TABLE, tmp_path, tolerance=0.3, refits=40, **columns)
    assert found.churn == pytest.approx(
        (abs(refits - model.predict(TEST[INPUTS])) > 0.3).mean(), rel=0.35
    )
    assert found.spread == pytest.approx(refits.std(0).mean(), rel=0.15)


def test_whole_groups_are_drawn(tmp_path):
    """Ten copies of each row are no more data, if they are known to belong together."""
    copies = (
        TABLE.assign(person=range(len(TABLE))).loc[TABLE.index.repeat(10)].reset_index(drop=True)
    )
    model = fitted(LogisticRegression(C=1e4))
    truth = (looped(model) != model.predict(TEST[INPUTS])).mean()
    found = rayx.stability(model, copies, tmp_path, split_by="person", keep=0, **COLUMNS)
    assert found.churn == pytest.approx(truth, rel=0.3)


def estimators():
    yield from (KNeighborsClassifier(15), SVC(), DecisionTreeClassifier(max_depth=4))
    yield HistGradientBoostingClassifier(max_iter=30, early_stopping=True, random_state=0)
    yield GridSearchCV(LogisticRegression(), {"C": [0.01, 1]}, cv=2)
    yield CalibratedClassifierCV(DecisionTreeClassifier(max_depth=3), cv=2)
    yield VotingClassifier([(str(n), ExtraTreeClassifier(random_state=n)) for n in range(5)])
    yield GridSearchCV(
        LogisticRegression(), {"C": [0.01, 1]}, cv=PredefinedSplit(np.arange(400) % 2)
    )
    yield FixedThresholdClassifier(LogisticRegression(), threshold=0.7)


@pytest.mark.parametrize("estimator", list(estimators()), ids=lambda own: type(own).__name__)
def test_any_estimator_is_cloned(estimator, tmp_path):
    model = fitted(estimator)
    found = rayx.stability(model, TABLE, tmp_path, refits=6, **COLUMNS)
    assert list(rayx.open_run(tmp_path).cases["prediction"]) == list(model.predict(TEST[INPUTS]))
    truth = (looped(model, count=6) != model.predict(TEST[INPUTS])).mean()
    assert found.refits == 6 and truth / 2 < found.churn < truth * (1.3 if truth > 0.1 else 2)
    assert found.kept != isinstance(estimator, KNeighborsClassifier | SVC)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost"])
def test_boosters_that_were_stopped_early_are_refitted_to_their_rounds(library, tmp_path):
    module, val = pytest.importorskip(library), TABLE[TABLE.split == "val"]
    x, y, held = TRAIN[NUMBERS], (TRAIN.amount > 0) * 1, [(val[NUMBERS], (val.amount > 0) * 1)]
    if library == "xgboost":
        model = module.XGBClassifier(early_stopping_rounds=3, n_jobs=1).fit(
            x, y, eval_set=held, verbose=False
        )
    elif library == "lightgbm":
        model = module.LGBMClassifier(n_estimators=500, verbose=-1, n_jobs=1)
        model.fit(x, y, eval_set=held, callbacks=[module.early_stopping(3)])
    else:
        model = module.CatBoostClassifier(
            60, 0.3, depth=3, verbose=0, allow_writing_files=False, thread_count=1
        )
        model.fit(x, y, eval_set=held, early_stopping_rounds=3)
    table = TABLE.assign(outcome=(TABLE.amount > 0) * 1)
    found = rayx.stability(model, table, tmp_path, refits=4, **COLUMNS)
    assert found.kept and 0.01 < found.churn < 0.2


def test_catboost_keeps_its_categories_and_gets_new_seeds_wherever_it_is(tmp_path):
    catboost = pytest.importorskip("catboost")
    quiet = {"depth": 3, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
    plain = catboost.CatBoostClassifier(8, cat_features=["town"], **quiet)
    nested = pipeline(CalibratedClassifierCV(catboost.CatBoostClassifier(8, **quiet), cv=2))
    for at, model in enumerate((plain, nested)):
        model.fit(TRAIN[INPUTS], TRAIN.outcome)
        assert (
            rayx.stability(model, TABLE, tmp_path / str(at), refits=3, vary="seed", **COLUMNS).churn
            > 0.003
        )


def test_a_rare_category_does_not_stop_a_refit_and_training_rows_are_not_kept(tmp_path):
    table = TABLE.assign(town=TABLE.town.mask(TABLE.index < 18, (TABLE.index // 3).astype(str)))
    train = table[table.split == "train"]
    model = pipeline(KernelRidge()).fit(train[INPUTS], train.amount)
    found = rayx.stability(model, table, tmp_path, refits=4, **COLUMNS | {"label": "amount"})
    assert (found.refits, found.unkept) == (4, "they hold training rows")


def test_several_labels_and_several_classes(tmp_path):
    table = TABLE.assign(
        a=(TABLE.amount > 0) * 1, b=(TABLE.debt > 0.3) * 1, c=np.digitize(TABLE.amount, [-1, 1])
    )
    train = table[table.split == "train"]
    for name, label in {"a,b": ["a", "b"], "c": "c"}.items():
        model = RandomForestClassifier(10, min_samples_leaf=5).fit(train[NUMBERS], train[label])
        samples = (train.sample(frac=1, replace=True, random_state=n) for n in range(15))
        each = [
            clone(model).fit(own[NUMBERS], own[label]).predict(TEST[NUMBERS]) for own in samples
        ]
        truth = (
            (np.array(each) != model.predict(TEST[NUMBERS]))
            .reshape(15, len(TEST), -1)
            .any(2)
            .mean()
        )
        found = rayx.stability(
            model, table, tmp_path / name[-1], label=name, split_column="split", refits=10
        )
        assert found.churn == pytest.approx(truth, rel=0.3)


def test_another_procedure_is_refused_and_leaves_no_run(forest, tmp_path):
    def other(x, y):
        return make_pipeline(
            make_column_transformer(("passthrough", ["debt"])), clone(forest[-1])
        ).fit(x, y)

    with pytest.raises(rayx.InputError, match="does not reproduce your model"):
        rayx.stability(forest, TABLE, tmp_path, fit=other, **COLUMNS)
    with pytest.raises(rayx.InputError, match="--fit returns a LogisticRegression"):
        rayx.stability(
            forest, TABLE, tmp_path, fit=lambda x, y: fitted(LogisticRegression()), **COLUMNS
        )
    assert not [file for file in tmp_path.iterdir() if not file.name.startswith(".")]
    with pytest.raises(rayx.InputError, match=r"cannot be trained again.*ZeroDivisionError"):
        rayx.stability(forest, TABLE, tmp_path, fit=lambda x, y: 1 / 0, **COLUMNS)


def test_a_refit_that_fails_is_counted_and_named(tmp_path):
    model, calls = fitted(LogisticRegression()), []

    def fit(x, y, strength=1, seed=0):
        assert strength == 1
        calls.append(seed)
        if len(calls) == 4:
            raise ValueError("no luck")
        return clone(model).fit(x, y)

    found = rayx.stability(model, TABLE, tmp_path, fit=fit, refits=5, **COLUMNS)
    assert (found.refits, found.failed, len(set(calls))) == (4, 1, 6)
    assert found.failures == [{"trial": 2, "failure": "ValueError: no luck"}]


def test_the_seed_alone_changes_nothing_in_a_linear_model(tmp_path):
    model = fitted(LogisticRegression())
    assert rayx.stability(model, TABLE, tmp_path, vary="seed", refits=3, **COLUMNS).churn < 1e-3


def trained_network(x, y, seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3))
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(40):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    return model


def test_a_network_is_refitted_by_its_function_or_else_estimated(tmp_path):
    data = blob_splits()
    (x, y), test = map(torch.tensor, data["train"]), torch.tensor(data["test"][0])
    model, draws = trained_network(x, y, 0), torch.randint(600, (15, 600))
    each = [
        trained_network(x[rows], y[rows], n + 1)(test).argmax(1) for n, rows in enumerate(draws)
    ]
    truth = float((torch.stack(each) != model(test).argmax(1)).float().mean())
    found = rayx.stability(model, data, tmp_path / "a", fit=trained_network, refits=12)
    assert found.churn == pytest.approx(truth, rel=0.35)
    member = rayx.open_run(found.out).members[3]
    np.testing.assert_allclose(
        member.load(model)(test).log_softmax(1).detach(), member.outputs(), atol=1e-4
    )
    estimate = rayx.stability(model, data, tmp_path / "b")
    chances = [rayx.open_run(each.out).cases["chance"] for each in (found, estimate)]
    assert estimate.estimated and chances[0].corr(chances[1]) > 0.7
    with pytest.raises(rayx.InputError, match="--fit"):
        rayx.stability(model, data, tmp_path / "c", refits=5)


def test_a_model_of_rayxs_is_refitted_by_its_recipe(tmp_path):
    """At the default learning rate and epochs, a refit would be another model."""
    data = blob_splits()
    weights = rayx.train("mlp", data, tmp_path / "t", epochs=1, lr=3e-4, post_hoc=False).out
    found = rayx.stability("mlp", data, tmp_path / "s", weights=weights, refits=4)
    losses = [member.val_loss for member in rayx.open_run(found.out).members]
    assert np.mean(losses) == pytest.approx(found.reference["val_loss"], rel=0.1)
    rayx.predict(found.out, data["test"][0], tmp_path / "p.csv")
    chances = pd.read_csv(tmp_path / "p.csv")["chance"], rayx.open_run(found.out).cases["chance"]
    np.testing.assert_allclose(*chances, atol=1e-3)


def test_one_applicant_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.drop(columns="amount").to_csv("loans.csv", index=False)
    pd.DataFrame([{"income": 3.0, "debt": -2.0, "town": "a", "sex": "f"}]).to_csv(
        "one.csv", index=False
    )
    words = "stability --model linear --data loans.csv --label outcome --split-column split"
    words += " --cases one.csv"
    said = (
        CliRunner().invoke(app, f"{words} --epochs 30 --lr 0.1 --refits 3 --out s".split()).output
    )
    assert "says repaid" in said and "under 1%: 0 of 3 refits did" in said


def test_a_forest_has_no_estimate_and_says_so(tmp_path):
    model = fitted(RandomForestRegressor(3), "amount")
    with pytest.raises(rayx.InputError, match="cannot move a RandomForestRegressor"):
        rayx.stability(model, TABLE, tmp_path, refits=0, label="amount", split_column="split")


def test_a_contest_gives_the_chance_and_each_cases_own_divergence(tmp_path):
    model = HistGradientBoostingClassifier(max_iter=20, max_depth=3).fit(
        TRAIN[NUMBERS], TRAIN.outcome
    )
    order = np.argsort(abs(model.predict_proba(TEST[NUMBERS])[:, 1] - 0.5))
    cases = TEST[NUMBERS].iloc[[*order[:12], order[-1]]]
    rayx.contest(model, TABLE, tmp_path / "a", cases=cases[:1], ranges=False, **COLUMNS)
    found = rayx.contest(
        model, TABLE, tmp_path / "b", cases=cases, ranges=False, epsilon=1, **COLUMNS
    )
    alone, together = (rayx.open_run(tmp_path / name).cases for name in "ab")
    assert together["divergence"][0] <= 1.05 * alone["divergence"][0]
    assert (
        together["chance"][0] == pytest.approx(alone["chance"][0], abs=1e-4)
        and alone["chance"][0] > 0.3
    )
    assert together["contested"].iloc[-1] and together["chance"].iloc[-1] < 0.01
    assert found.contested_but_stable == 1


def test_a_procedure_whose_seeds_scatter_widely_is_not_taken_for_a_wrong_one():
    """Each seed shifts all logits alike, as in a briefly trained network. The model is one draw."""
    random, task = np.random.default_rng(0), Classification(("no", "yes"))
    logits = 2 * random.normal(size=300)
    truth = Outcomes((random.random(300) < 1 / (1 + np.exp(-logits))).astype(int))
    refused = 0
    for _ in range(200):
        drawn = logits + random.normal(0, 0.6, (12, 1))
        own, control, *refits = -np.logaddexp(0, np.stack([drawn, -drawn], -1))
        refused += any(mismatch(task, truth, own, control, refits[:n]) for n in (3, 10))
    assert refused <= 4
