"""One rule decides everywhere. Expected values are from the models' own `predict_proba`."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score
from typer.testing import CliRunner

import rayx
import stored
from rayx.analysis.tasks import Classification
from rayx.cli import app
from rayx.commands.contest.report import ContestReport
from rayx.commands.rashomon.report import RashomonReport
from rayx.settings import TrainSettings

metrics = pytest.importorskip("fairlearn.metrics")

INPUTS, THRESHOLD = ["arrears", "income", "debt"], 0.15
OPTIONS = {"label": "late", "split_column": "split", "threshold": THRESHOLD}
RELEASED = Path(__file__).parents[1] / "runs" / "format-1"


def loans(rows=6000):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(rows, 3)), columns=INPUTS)
    table["young"] = random.random(rows) < 0.3
    table["arrears"] += table.young
    late = table.arrears - table.income + random.logistic(size=rows) > 2.6
    split = np.resize(["train", "val", "test"], rows)
    return table.assign(late=np.where(late, "yes", "no"), split=split)


TABLE = loans()
TRAIN, VAL, TEST = (TABLE[TABLE.split == name] for name in ("train", "val", "test"))
MODEL = LogisticRegression().fit(TRAIN[INPUTS], TRAIN.late)


def flagged(model, table):
    return model.predict_proba(table[INPUTS])[:, 1] > THRESHOLD


def fairlearns(truth, selected, groups):
    by = {"sensitive_features": groups}
    return {
        "accuracy": accuracy_score(truth, selected),
        "selection_rate": metrics.selection_rate(truth, selected),
        "parity_gap": metrics.demographic_parity_difference(truth, selected, **by),
        "opportunity_gap": metrics.equal_opportunity_difference(truth, selected, **by),
        "odds_gap": metrics.equalized_odds_difference(truth, selected, **by),
        "selection_ratio": metrics.demographic_parity_ratio(truth, selected, **by),
    }


def agrees(ours, theirs):
    return {name: ours[name] for name in theirs} == pytest.approx(theirs)


def weighted_accuracy(decisions, table):
    late = table.late == "yes"
    return accuracy_score(late, decisions, sample_weight=np.where(late, 1 - THRESHOLD, THRESHOLD))


@pytest.fixture(scope="module", params=["yes", "no"])
def found(request, tmp_path_factory):
    options = OPTIONS | {"protected": "young", "positive": request.param, "stages": 8}
    return rayx.alternatives(MODEL, TABLE, tmp_path_factory.mktemp("rule") / "run", **options)


def test_rates_and_gaps_are_those_at_the_threshold_for_the_positive_class(found):
    member = rayx.open_run(found.out).members[found.member].estimator(MODEL)
    by = rayx.analyze(found.out, by=TEST.young.to_numpy()).by
    for model, ours in ((MODEL, found.reference), (MODEL, by), (member, found.alternative)):
        selected = flagged(model, TEST) == (found.positive == "yes")
        assert agrees(ours, fairlearns(TEST.late == found.positive, selected, TEST.young))
    assert found.rule == {"threshold": THRESHOLD, "positive": found.positive}


def test_the_alternative_does_not_close_the_gap_by_flagging_nobody(found):
    member = rayx.open_run(found.out).members[found.member].estimator(MODEL)
    ours, theirs = flagged(member, VAL), flagged(MODEL, VAL)
    assert weighted_accuracy(ours, VAL) >= weighted_accuracy(theirs, VAL) - 0.01 - 1e-9
    assert ours.mean() > 0.6 * theirs.mean()
    assert found.improved and found.boldest["val_gap"] < found.threshold["val_gap"]


def test_the_best_threshold_is_the_best_within_both_bounds(found):
    scores, own = MODEL.decision_function(VAL[INPUTS]), flagged(MODEL, VAL)
    late, young = (VAL.late == "yes").to_numpy(), VAL.young.to_numpy()
    each, costs = scores > scores[:, None], np.where(late, 1 - THRESHOLD, THRESHOLD)
    lost = (own == late) * 1 - (each == late)
    within = np.maximum(lost.mean(1), lost @ costs / costs.sum()) <= 0.01 + 1e-9
    gaps = abs(each[:, young].mean(1) - each[:, ~young].mean(1))
    assert found.threshold["val_gap"] == pytest.approx(gaps[within].min())


def test_the_same_call_continues_the_run_and_the_report_names_the_rule(found, tmp_path):
    options = OPTIONS | {"protected": "young", "positive": found.positive, "stages": 8}
    again = rayx.alternatives(MODEL, TABLE, found.out, resume_if_exists=True, **options)
    assert again.member == found.member
    rayx.analyze(found.out, report=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "yes is predicted above a probability of 0.15" in page
    assert f"--threshold 0.15 --positive {found.positive}" in page


def test_the_bound_on_the_rate_is_on_the_positive_class(tmp_path):
    options = OPTIONS | {"positive": "no", "within": "rate=0.02", "limit": 8, "ranges": False}
    own = rayx.contest(MODEL, TABLE, tmp_path / "run", **options)
    assert own.member_ranges["rate"]["reference"] == pytest.approx(1 - flagged(MODEL, TEST).mean())
    cases = rayx.open_run(own.out).cases
    assert list(cases.prediction == "yes") == list(flagged(MODEL, TEST[:8]))


def test_weights_remember_the_rule_and_suggested_commands_keep_it(tmp_path):
    TABLE.assign(count=1 + TABLE.young).to_csv(file := tmp_path / "loans.csv", index=False)
    options = OPTIONS | {"positive": "no", "class_weight": "balanced", "sample_weight": "count"}
    options |= {
        "missing": "Exempt,-999",
        "drop": "young",
        "epochs": 5,
        "lr": 0.05,
        "post_hoc": False,
    }
    trained = rayx.train("linear", file, tmp_path / "model", **options)
    record = rayx.open_run(trained.out).record
    aim = shlex.split(
        RashomonReport(rayx.open_run(record.root)).answer({"ambiguity": 0, "members": 0}).command
    )[1:-2]
    by_weights = ["contest", "--model", "linear", "--data", file, "--weights", trained.out]
    for at, words in enumerate((aim, by_weights)):
        more = ["--limit", 3, "--out", tmp_path / str(at), "--json"]
        done = CliRunner().invoke(app, list(map(str, [*words, *more])))
        assert done.exit_code == 0, done.output
        own = json.loads(done.stdout)
        assert own["rule"] == {"threshold": THRESHOLD, "positive": "no"}
        sums = (1 + TRAIN.young).groupby(TRAIN.late).sum()
        assert own["weighting"]["class_weights"] == pytest.approx(list(sums.sum() / 2 / sums))
        assert own["weighting"]["sample_weight"] == "count"
    assert "Exempt,-999" in aim


def test_a_program_and_predict_decide_at_the_threshold(tmp_path):
    model = torch.nn.Linear(3, 1)
    own = {"weight": torch.tensor(MODEL.coef_), "bias": torch.tensor(MODEL.intercept_)}
    model.load_state_dict(own)
    data = {
        name: (part[INPUTS].to_numpy(), (part.late == "yes").to_numpy(int))
        for name, part in TABLE.groupby("split")
    }
    options = {"threshold": THRESHOLD, "positive": 0, "limit": 20, "ranges": False}
    run = rayx.contest(model, data, tmp_path / "run", **options).out
    assert "--flags" in ContestReport(rayx.open_run(run)).export_command("witness")
    inputs, given = torch.tensor(data["test"][0]).float(), {"model": model, "member": 0}
    with torch.no_grad():
        logits = rayx.open_run(run).members[0].load(model)(inputs)
    expected = (logits[:, 0].sigmoid() > THRESHOLD).tolist()
    rayx.export(run, tmp_path / "m.pt2", flags=True, **given)
    assert torch.export.load(tmp_path / "m.pt2").module()(inputs)["prediction"].tolist() == expected
    rayx.predict(run, data, tmp_path / "p.csv", **given)
    assert list(pd.read_csv(tmp_path / "p.csv").prediction) == expected
    assert expected[0] != flagged(MODEL, TEST)[0]


def test_a_models_own_rule_stays_unless_the_settings_give_another():
    own = Classification(("no", "yes"), 0.3, (1.0, 4.0), positive=0)

    def under(**options):
        truths = {"train": np.array([0, 0, 0, 1])}
        task = own.for_model(torch.tensor([[-2.0], [3.0]]), truths, TrainSettings.parse(**options))
        return task.threshold, task.positive, task.class_weights

    assert under() == (0.3, 0, (1, 4))
    assert under(threshold=0.5, positive="YES", class_weight="none") == (0.5, 1, None)


@pytest.mark.parametrize(
    ("task", "cause"),
    [("classification", "classes are 0"), ("regression", "regression"), ("multilabel", "labels")],
)
def test_a_positive_class_that_is_none_is_refused(task, cause, tmp_path):
    with pytest.raises(rayx.InputError, match=f"--positive.*{cause}"):
        rayx.train("linear", stored.arrays(task), tmp_path / "run", positive="yes")


def test_a_released_run_that_ignored_its_threshold_is_measured_again(tmp_path):
    table, model = stored.loans(), stored.pipeline()
    run, test = shutil.copytree(RELEASED / "alternatives", tmp_path / "run"), table[4::5]
    selected = model.predict_proba(test[stored.INPUTS])[:, 1] > 0.3
    expected = fairlearns(test.repaid == 1, selected, test.young)
    report = rayx.analyze(run)
    assert "Run it again" in report.answers[0]["certainty"]
    assert agrees(report.alternatives["reference"], expected)
    assert agrees(rayx.open_run(run).summary.reference, expected)
    again = rayx.resume(run, model=model, data=table)
    assert again.outdated and agrees(again.reference, expected)


def test_a_released_run_goes_on_under_the_default_class_weights(tmp_path):
    run = shutil.copytree(RELEASED / "contest-last-layer", tmp_path / "run")
    recorded = json.loads((run / "rayx.json").read_text())["settings"]
    del recorded["class_weight"]
    data, options = stored.arrays("classification"), recorded | {"limit": 5}
    assert rayx.contest(stored.network, data, run, resume_if_exists=True, **options).cases == 5
