"""`rayx audit`, against scikit-learn and fairlearn on the model's own predictions."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from sklearn.calibration import CalibratedClassifierCV, calibration_curve
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from typer.testing import CliRunner

import rayx
from rayx.cli import app
from rayx.data.loans import synthetic_loans

fairlearn = pytest.importorskip("fairlearn.metrics")

TABLE = synthetic_loans()[:2400].assign(split=np.resize(["train", "val", "test"], 2400))
TRAIN, TEST = (TABLE[TABLE.split == name] for name in ("train", "test"))
NUMBERS = ["age", "income", "debt"]
COLUMNS = {
    "label": "outcome",
    "split_column": "split",
    "id_column": "applicant",
    "protected": "sex",
}


def expected(truth, scores, groups, threshold=0.5):
    selected, by = scores > threshold, {"sensitive_features": groups}
    observed, predicted = calibration_curve(truth, scores, n_bins=10)
    counts = np.bincount(np.searchsorted(np.linspace(0, 1, 11)[1:-1], scores))
    return {
        "auc": metrics.roc_auc_score(truth, scores),
        "loss": metrics.log_loss(truth, scores),
        "brier": metrics.brier_score_loss(truth, scores),
        "calibration_error": np.average(abs(observed - predicted), weights=counts[counts > 0]),
        "accuracy": metrics.accuracy_score(truth, selected),
        "selection_rate": selected.mean(),
        "parity_gap": fairlearn.demographic_parity_difference(truth, selected, **by),
        "odds_gap": fairlearn.equalized_odds_difference(truth, selected, **by),
        "selection_ratio": fairlearn.demographic_parity_ratio(truth, selected, **by),
    }


def agrees(found, scores, table=TEST, **options):
    wanted = expected(
        (table.outcome == "repaid").to_numpy(), scores, table.sex.to_numpy(), **options
    )
    assert {key: found.reference[key] for key in wanted} == pytest.approx(wanted, abs=2e-5)


def pipeline(model):
    steps = make_column_transformer((OneHotEncoder(), ["job"]), ("passthrough", NUMBERS))
    return make_pipeline(steps, model).fit(TRAIN, TRAIN.outcome)


@pytest.fixture(scope="module")
def forest():
    return pipeline(RandomForestClassifier(16, min_samples_leaf=8, random_state=0))


@pytest.fixture(scope="module")
def audited(forest, tmp_path_factory):
    case = {"applicant": "B1", "job": "care", "age": 34, "income": 29000.75, "debt": 7500}
    out, rules = tmp_path_factory.mktemp("audit"), "reference.auc>=0.6,churn<=0.001"
    return rayx.audit(forest, TABLE, out, cases=case, refits=6, require=rules, **COLUMNS)


def test_a_forest_gets_all_but_an_alternative(forest, audited):
    agrees(audited, forest.predict_proba(TEST)[:, 1])
    assert list(audited.left_out) == ["alternative"]
    assert "RandomForestClassifier" in audited.left_out["alternative"]
    assert audited.stability["cases"] == len(TEST) and 0.02 < audited.churn < audited.unstable
    assert {own["group"] for own in audited.stability["groups"]} == {"man", "woman"}
    assert [case["sample"] for case in audited.cases["answers"]] == ["B1"]
    assert [own["met"] for own in audited.requirements] == [True, False] and not audited.passed
    assert not audited.drift["drifted"]
    page = Path(audited.report).read_text()
    assert all(text in page for text in ("selection ratio", "Case B1", "is not met", "left out"))


def test_predict_gives_guarantees_and_chances_on_an_audit(forest, audited, tmp_path):
    new = synthetic_loans()[5000:7000]
    found = rayx.predict(audited.out, new, tmp_path / "p.csv", model=forest, coverage=0.9)
    written = pd.read_csv(tmp_path / "p.csv")
    assert list(written["prediction"]) == list(forest.predict(new)) and "chance" in written
    assert found.coverage["observed"] == pytest.approx(0.9, abs=0.035)


def test_an_interrupted_audit_ends_like_a_whole_one(forest, audited, tmp_path):
    run = shutil.copytree(audited.out, tmp_path / "run")
    for name in ("summary.json", "report.html", "stability/summary.json"):
        (run / name).unlink()
    shutil.rmtree(sorted((run / "stability/shards").iterdir())[-1])
    assert "has not finished" in json.dumps(rayx.analyze(run).answers)
    case = {"applicant": "B1", "job": "care", "age": 34, "income": 29000.75, "debt": 7500}
    with pytest.raises(rayx.InputError, match="not the cases"):
        rayx.resume(run, model=forest, data=TABLE, cases=TEST[:3])
    with pytest.raises(rayx.InputError, match="other --protected"):
        rayx.audit(forest, TABLE, run, resume_if_exists=True, **COLUMNS | {"protected": "job"})
    with pytest.raises(rayx.InputError, match="nothing to export"):
        rayx.export(audited.out, tmp_path / "model.joblib", model=forest)
    again = rayx.resume(run, model=forest, data=TABLE, cases=case)
    assert (again.churn, again.reference["auc"]) == (audited.churn, audited.reference["auc"])
    assert (run / "report.html").exists()


def test_a_calibrated_catboost_model_gets_an_alternative(tmp_path):
    catboost = pytest.importorskip("catboost")
    trees = catboost.CatBoostClassifier(
        20, depth=3, verbose=0, allow_writing_files=False, thread_count=1
    )
    model = CalibratedClassifierCV(trees, cv=2, ensemble=False).fit(TRAIN[NUMBERS], TRAIN.outcome)
    found = rayx.audit(model, TABLE, tmp_path, refits=3, threshold=0.4, **COLUMNS)
    agrees(found, model.predict_proba(TEST[NUMBERS])[:, 1], threshold=0.4)
    assert not found.left_out and found.stability["refits"] == 3
    assert (
        found.alternative["val_gap"]
        <= rayx.open_run(tmp_path / "alternatives").summary.reference["val_gap"]
    )


def test_a_network_on_a_raw_table_and_drift_in_a_column(tmp_path):
    moved = TABLE.assign(debt=TABLE.debt * np.where(TABLE.split == "test", 2, 1))
    found = rayx.audit("mlp", moved, tmp_path, epochs=4, refits=3, alternative=False, **COLUMNS)
    run = rayx.open_run(tmp_path)
    agrees(found, np.exp(run.reference.outputs()[:, 1].astype(float)))
    assert "sex" not in run.record.about.model.schema_["columns"] and found.stability["refits"] == 3
    assert [own["column"] for own in found.drift["columns"]] == ["debt"]


def test_a_model_that_knows_no_names_and_one_that_cannot_be_refitted(tmp_path):
    table = TABLE[[*NUMBERS, "sex", "outcome", "split", "applicant"]]
    table = table.assign(
        **{name: (table[name] - table[name].mean()) / table[name].std() for name in NUMBERS}
    )
    train, test = (table[table.split == name] for name in ("train", "test"))
    model = LogisticRegression().fit(train[NUMBERS].to_numpy(), train.outcome)
    found = rayx.audit(model, table, tmp_path / "a", refits=3, alternative=False, **COLUMNS)
    scores = model.predict_proba(test[NUMBERS].to_numpy())[:, 1]
    agrees(found, scores)
    layer = torch.nn.Linear(3, 1)
    layer.load_state_dict(
        {"weight": torch.tensor(model.coef_), "bias": torch.tensor(model.intercept_)}
    )
    other = rayx.audit(layer, table, tmp_path / "b", drop="sex", alternative=False, **COLUMNS)
    agrees(other, scores)
    assert (found.stability["estimated"], other.stability["estimated"]) == (False, True)


def test_a_class_that_only_gives_probabilities(forest, tmp_path):
    class Service:
        def predict_proba(self, rows):
            return forest.predict_proba(rows)

    found = rayx.audit(Service(), TABLE, tmp_path, **COLUMNS)
    agrees(found, forest.predict_proba(TEST)[:, 1])
    assert found.left_out.keys() == {"stability", "alternative"}


def test_a_regression_has_no_rates(tmp_path):
    model = RandomForestRegressor(5, min_samples_leaf=20).fit(
        TRAIN[["age", "debt"]], TRAIN.debt**0.5
    )
    table = TABLE.assign(root=TABLE.debt**0.5)
    found = rayx.audit(model, table, tmp_path, refits=3, **COLUMNS | {"label": "root"})
    rmse = metrics.root_mean_squared_error(TEST.debt**0.5, model.predict(TEST[["age", "debt"]]))
    assert found.reference["rmse"] == pytest.approx(rmse, rel=1e-4)
    assert found.left_out.keys() == {"groups", "alternative"} and found.stability["groups"]


@pytest.fixture
def scored(forest, tmp_path, monkeypatch):
    """With ties, and with scores of exactly 0 and 1."""
    monkeypatch.chdir(tmp_path)
    table = TABLE[["applicant", "sex", "outcome"]].assign(
        p=forest.predict_proba(TABLE)[:, 1].round(2)
    )
    table.loc[:3, "p"] = [0, 1, 0, 1]
    table.to_csv("scored.csv", index=False)
    return table


def command(words):
    return CliRunner().invoke(app, words.split())


OF_SCORES = "audit --scores p --data scored.csv --label outcome --protected sex --out run"


def test_a_file_of_scores_is_a_gate_and_gives_guarantees(scored):
    done = command(f"{OF_SCORES} --json --require reference.auc>=0.7,churn<=0.1")
    assert done.exit_code == 3, done.output
    found = rayx.open_run("run").summary
    agrees(found, scored.p.to_numpy(), scored)
    assert (found.test_samples, found.churn) == (len(scored), None)
    assert [own["problem"] for own in json.loads(done.stdout)["requirements"]] == [
        None,
        "churn could not be had",
    ]
    assert (
        command("analyze run --require audit.reference.groups.woman.selection_rate<0.9").exit_code
        == 0
    )
    assert command("analyze run --require audit.passed!=ture").exit_code == 3
    assert rayx.resume("run").requirements == found.requirements
    predicted = rayx.predict("run", "scored.csv", "p.csv", coverage=0.8)
    assert predicted.coverage["observed"] == pytest.approx(0.8, abs=0.02)


def test_the_intervals_are_those_of_a_plain_bootstrap(scored):
    found = rayx.audit(
        data=scored, out="run", scores="p", label="outcome", protected="sex"
    ).reference
    copies = rayx.audit(
        data=pd.concat([scored] * 4),
        out="copies",
        scores="p",
        label="outcome",
        split_by="applicant",
    )
    assert copies.reference["auc_interval"] == pytest.approx(found["auc_interval"], abs=1e-3)
    samples = [scored.sample(frac=1, replace=True, random_state=n) for n in range(300)]
    rates = np.array([(own.p > 0.5).groupby(own.sex.to_numpy()).mean() for own in samples])
    areas = [metrics.roc_auc_score(own.outcome, own.p) for own in samples]
    ends = [np.quantile(own, [0.025, 0.975]) for own in (rates.min(1) / rates.max(1), areas)]
    assert found["selection_ratio_interval"] == pytest.approx(ends[0], abs=0.015)
    assert found["auc_interval"] == pytest.approx(ends[1], abs=0.004)


@pytest.mark.parametrize(
    "rule", ["auc", "auc>=", "auc>=high", "auc=>0.8", ">=1", "a>=1,,b<2", "a>=0,8"]
)
def test_a_malformed_rule_is_refused_before_any_work(rule, tmp_path):
    with pytest.raises(rayx.InputError, match="must read KEY>=NUMBER"):
        rayx.train("mlp", "no such file.csv", tmp_path, require=rule)


@pytest.mark.parametrize("value", [73.0, -0.2, np.nan])
def test_scores_that_are_no_probabilities_are_refused(value, scored, tmp_path):
    scored.assign(p=scored.p.mask(scored.index == 7, value)).to_csv("scored.csv", index=False)
    with pytest.raises(rayx.InputError, match=r"must be probabilities.* line 9 "):
        rayx.audit(data="scored.csv", out="run", scores="p", label="outcome")
    assert not (tmp_path / "run").exists()
