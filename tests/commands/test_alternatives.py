import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from typer.testing import CliRunner

import rayx
from rayx.analysis import fairness
from rayx.analysis.bounds.accuracy import Accuracy
from rayx.cli import app
from rayx.commands.alternatives.margin import smoothed_use
from rayx.core.outcomes import Outcomes
from rayx.report.groups import clearest_difference

INPUTS = ["skill", "proxy", "noise"]
OPTIONS = {"label": "hired", "split_column": "part"}


def applicants(rows=6000, seed=0):
    """`proxy` tells the groups apart, and the labels favour group b."""
    random = np.random.default_rng(seed)
    b = random.random(rows) < 0.6
    skill, proxy, noise = random.normal(size=(3, rows))
    proxy += 2 * b
    hired = random.random(rows) < 1 / (1 + np.exp(1 - 2 * skill - 0.6 * proxy))
    return pd.DataFrame({"skill": skill, "proxy": proxy, "noise": noise}).assign(
        hired=np.where(hired, "yes", "no"),
        sex=np.where(b, "b", "a"),
        age=random.integers(18, 70, rows),
        part=np.resize(["train", "val", "test"], rows),
    )


TABLE = applicants()
TRAIN, VAL, TEST = (TABLE[TABLE.part == part] for part in ("train", "val", "test"))
MODEL = LogisticRegression().fit(TRAIN[INPUTS], TRAIN.hired)


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    out = tmp_path_factory.mktemp("fair") / "run"
    return rayx.alternatives(MODEL, TABLE, out, protected="sex", **OPTIONS)


def parity(selected, table):
    return np.ptp(pd.Series(selected).groupby(table.sex.to_numpy()).mean())


def test_the_figures_are_fairlearns_for_the_exported_model(found):
    metrics = pytest.importorskip("fairlearn.metrics")
    member = rayx.open_run(found.out).members[found.member].estimator(MODEL)
    for model, ours in ((MODEL, found.reference), (member, found.alternative)):
        pair = TEST.hired == "yes", model.predict(TEST[INPUTS]) == "yes"
        for key, measure in {
            "parity_gap": metrics.demographic_parity_difference,
            "opportunity_gap": metrics.equal_opportunity_difference,
            "odds_gap": metrics.equalized_odds_difference,
            "selection_ratio": metrics.demographic_parity_ratio,
        }.items():
            assert ours[key] == pytest.approx(measure(*pair, sensitive_features=TEST.sex))
        assert ours["accuracy"] == pytest.approx(np.mean(pair[0] == pair[1]))
    assert found.improved
    assert found.alternative["parity_gap"] < 0.9 * found.reference["parity_gap"]
    assert found.boldest["parity_gap"] < 0.75 * found.reference["parity_gap"]
    assert found.greatest["parity_gap"] > found.reference["parity_gap"]
    assert min(row["val_gap"] for row in found.frontier) < 0.02
    assert member.score(VAL[INPUTS], VAL.hired) >= MODEL.score(VAL[INPUTS], VAL.hired) - 0.01 - 1e-9


def test_the_threshold_is_the_best_of_all_and_the_search_no_worse(found):
    scores, truth = MODEL.decision_function(VAL[INPUTS]), (VAL.hired == "yes").to_numpy()
    least = np.mean((scores > 0) == truth) - 0.01 - 1e-9
    best = min(parity(scores > t, VAL) for t in scores if np.mean((scores > t) == truth) >= least)
    assert found.threshold["val_gap"] == pytest.approx(best)
    assert found.boldest["val_gap"] <= best


def test_auc_calibration_and_the_mean_score_are_scikit_learns(found):
    member = rayx.open_run(found.out).members[found.member].estimator(MODEL)
    truth, moved = (
        TEST.hired == "yes",
        MODEL.decision_function(TEST[INPUTS]) + found.threshold["shift"],
    )
    scores = {"threshold": expit(moved)}
    for name, model in {"reference": MODEL, "alternative": member}.items():
        scores[name] = model.predict_proba(TEST[INPUTS])[:, 1]
    for name, own in scores.items():
        observed, said = calibration_curve(truth, own, n_bins=10)
        sizes = np.histogram(own, 10, (0, 1))[0]
        expected = {
            "auc": roc_auc_score(truth, own),
            "loss": log_loss(truth, own),
            "calibration_error": np.average(abs(observed - said), weights=sizes[sizes > 0]),
            "mean_score": own.mean(),
        }
        assert {key: found[name][key] for key in expected} == pytest.approx(expected, abs=1e-4)
    for key in expected:
        change = found.alternative[key] - found.reference[key]
        assert found.changes[key]["change"] == pytest.approx(change, abs=1e-6)
    each = scores["alternative"] - scores["reference"]
    ends = each.mean() + np.array([-1.96, 1.96]) * each.std() / len(each) ** 0.5
    assert found.changes["mean_score"]["interval"] == pytest.approx(ends, abs=1e-5)


def test_the_alternative_keeps_its_bound_on_fresh_data(found):
    fresh = applicants(100_000, seed=1)
    member = rayx.open_run(found.out).members[found.member].estimator(MODEL)
    assert (
        member.score(fresh[INPUTS], fresh.hired) >= MODEL.score(fresh[INPUTS], fresh.hired) - 0.01
    )


def test_the_smoothed_cost_is_honest_about_a_miscalibrated_model_and_beats_counting(found):
    """The reference is overconfident, and underrates the feature that the other model drops."""
    bound, random = Accuracy(rayx.open_run(found.out).record.task, 0.01), np.random.default_rng(0)
    a, b = random.normal(size=(2, 300, 1000))
    labels = (random.random(a.shape) < expit(2 * a + 0.7 * b)).astype(int)
    first, second = (np.stack([0 * own, own], -1) for own in (4 * a + b, 4 * a))
    counted = 100 * ((first.argmax(-1) == labels).mean(1) - (second.argmax(-1) == labels).mean(1))
    samples = zip(second, first, map(Outcomes, labels), strict=True)
    shares, errors = np.array([smoothed_use(bound, *own) for own in samples]).T
    assert shares.mean() == pytest.approx(counted.mean(), abs=0.15)
    assert shares.std() < errors.mean() < 0.9 * counted.std()


def test_a_finished_run_keeps_the_member_that_it_named(found, tmp_path):
    run, bolder = shutil.copytree(found.out, tmp_path / "run"), found.boldest["member"]
    summary = json.loads((run / "summary.json").read_text())
    (run / "summary.json").write_text(json.dumps(summary | {"member": bolder}))
    assert bolder != found.member and rayx.open_run(run).chosen == (bolder,)


@pytest.mark.parametrize("holding", [{"hold_rate": True}, {"within": "rate=0.01"}])
def test_the_ratio_is_raised_at_the_same_selection_rate(holding, tmp_path):
    metrics = pytest.importorskip("fairlearn.metrics")
    options = OPTIONS | holding | {"protected": "sex", "gap": "ratio", "stages": 12}
    own = rayx.alternatives(MODEL, TABLE, tmp_path / "run", **options)
    member = rayx.open_run(own.out).members[own.member].estimator(MODEL)
    selected = [model.predict(TEST[INPUTS]) == "yes" for model in (MODEL, member)]
    before, after = (
        metrics.demographic_parity_ratio(each, each, sensitive_features=TEST.sex)
        for each in selected
    )
    assert own.improved and after > before + 0.05
    assert own.alternative["selection_ratio"] == pytest.approx(after)
    assert "accuracy" in own.within and "rate" in own.within
    rates = [row["selection_rate"] for row in own.frontier if row["selection_ratio"] > 0.9]
    assert rates == pytest.approx([selected[0].mean()] * max(1, len(rates)), abs=0.03)
    assert rayx.resume(own.out, model=MODEL, data=TABLE).member == own.member


def test_the_ratio_is_not_raised_by_selecting_everybody(tmp_path):
    options = OPTIONS | {"protected": "sex", "gap": "ratio", "within": "accuracy=1", "stages": 8}
    own = rayx.alternatives(MODEL, TABLE, tmp_path / "run", **options)
    most = (1 + own.reference["selection_rate"]) / 2 + 0.03
    assert all(m["selection_rate"] < most for m in (own.alternative, own.threshold, *own.frontier))
    assert own.alternative["selection_ratio"] > 0.9
    answer = rayx.analyze(own.out).answers[0]
    assert "raises the selection ratio" in answer["finding"]


def test_predict_takes_the_alternative_and_needs_no_protected_column(found, tmp_path):
    rayx.predict(found.out, TEST[INPUTS], tmp_path / "new.csv", model=MODEL)
    selected = pd.read_csv(tmp_path / "new.csv").prediction == "yes"
    assert parity(selected.to_numpy(), TEST) == pytest.approx(found.alternative["parity_gap"])


def test_the_choice_does_not_depend_on_the_test_labels(found, tmp_path):
    table = TABLE.copy()
    table.loc[TEST.index, "hired"] = TEST.hired.to_numpy()[::-1]
    other = rayx.alternatives(MODEL, table, tmp_path / "run", protected="sex", **OPTIONS)
    first, second = (rayx.open_run(s.out).members[s.member].z for s in (found, other))
    np.testing.assert_array_equal(first, second)


def test_a_cut_run_resumes_to_the_same_answer_and_is_reported(found, tmp_path):
    run = shutil.copytree(found.out, tmp_path / "run")
    (run / "summary.json").unlink()
    for shard in sorted((run / "shards").iterdir())[2:]:
        shutil.rmtree(shard)
    assert not rayx.analyze(run).alternatives["complete"]
    again = rayx.resume(run, model=MODEL, data=TABLE)
    assert again.alternative == found.alternative and again.frontier == found.frontier
    report = rayx.analyze(run, report=tmp_path / "report.html")
    assert "narrows the parity gap" in report.findings[0]
    assert (tmp_path / "report.html").read_text().count("<img") == 2


@pytest.mark.slow
def test_the_pool_finds_what_one_process_does(found, ray_session, tmp_path):
    pooled = rayx.alternatives(
        MODEL, TABLE, tmp_path / "run", protected="sex", evaluators=2, **OPTIONS
    )
    assert pooled.alternative["parity_gap"] == pytest.approx(
        found.alternative["parity_gap"], abs=5e-3
    )


@pytest.mark.parametrize("gap", ["opportunity", "odds"])
def test_crossed_groups_and_the_other_gaps(gap, tmp_path):
    options = OPTIONS | {"protected": "sex,age>=40", "gap": gap, "positive": "no"}
    own = rayx.alternatives(MODEL, TABLE, tmp_path / "run", **options)
    rows = TEST[TEST.hired == "no"]
    rates = (
        pd.Series(MODEL.predict(rows[INPUTS]) == "no", rows.index)
        .groupby([rows.sex, rows.age >= 40])
        .mean()
    )
    assert [g["group"] for g in own.reference["groups"]][:2] == ["a & age<40", "a & age>=40"]
    assert own.reference["opportunity_gap"] == pytest.approx(np.ptp(rates))
    assert own.alternative["val_gap"] < 0.75 * own.reference["val_gap"]


class Sealed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.last = torch.nn.Linear(3, 3), torch.nn.Linear(3, 1)
        self.hidden.load_state_dict({"weight": torch.eye(3), "bias": torch.zeros(3)})
        own = {"weight": torch.tensor(MODEL.coef_), "bias": torch.tensor(MODEL.intercept_)}
        self.last.load_state_dict(own)

    @torch.no_grad()
    def forward(self, x):
        return self.last(self.hidden(x))


def test_without_gradients_cma_es_closes_the_gap_too(found, tmp_path):
    own = {"train": TRAIN, "val": VAL, "test": TEST}
    data = {
        name: (t[INPUTS].to_numpy(), (t.hired == "yes").to_numpy(int)) for name, t in own.items()
    }
    groups = {name: table.sex for name, table in own.items()}
    sealed = rayx.alternatives(Sealed(), data, tmp_path / "run", protected=groups)
    assert sealed.improved
    assert sealed.alternative["val_gap"] < found.alternative["val_gap"] + 0.04


def test_a_model_that_rayx_trains_is_not_given_the_protected_column(tmp_path):
    TABLE.to_csv(file := tmp_path / "people.csv", index=False)
    flags = f"--data {file} --label hired --split-column part --epochs 3 --out {tmp_path}/run"
    done = CliRunner().invoke(app, f"alternatives --model mlp {flags} --protected SEX --json")
    assert json.loads(done.stdout)["improved"], done.output
    assert "sex" not in rayx.open_run(tmp_path / "run").record.about.model.schema_["columns"]
    rayx.export(tmp_path / "run", tmp_path / "fair.safetensors")
    rates = rayx.analyze(tmp_path / "run", by="sex").by
    assert rates["parity_gap"] == json.loads(done.stdout)["reference"]["parity_gap"]


def test_by_gives_the_rates_of_a_trained_model(tmp_path):
    TABLE.to_csv(file := tmp_path / "people.csv", index=False)
    run = rayx.train("linear", file, tmp_path / "run", drop="sex", **OPTIONS).out
    selected = rayx.open_run(run).reference.log_probs().argmax(1)
    report = rayx.analyze(run, by="sex")
    assert report.by["parity_gap"] == pytest.approx(parity(selected, TEST))
    assert any("predicted as yes" in finding and "for b" in finding for finding in report.findings)


def test_the_headline_passes_over_tiny_groups_and_differences_within_chance():
    rows = [
        ("one", 1, 1.0),
        ("six", 6, 1 / 6),
        ("few", 21, 0.65),
        ("a", 900, 0.6),
        ("b", 700, 0.35),
    ]
    groups = [{"group": name, "samples": count, "share": share} for name, count, share in rows]
    assert [g["group"] for g in clearest_difference(groups, "share")] == ["a", "b"]
    assert clearest_difference(groups[:4], "share") is None


def test_a_gap_between_random_groups_is_called_real_in_one_case_of_twenty():
    random, real = np.random.default_rng(0), []
    for _ in range(2000):
        counts = fairness.counted(random.integers(3, size=600), 3, *random.random((2, 600)) < 0.4)
        real.append(fairness.is_real(counts, fairness.judged_in(counts.sum(-1)), "odds"))
    assert 0.035 < np.mean(real) < 0.065


def test_the_interval_of_a_change_is_that_of_paired_samples():
    random = np.random.default_rng(0)
    truth, first = random.random((2, 4000)) < 0.5
    second = first ^ (random.random(4000) < 0.05)
    paired = fairness.counted(random.integers(2, size=4000), 2, truth, first, second)
    own = fairness.changes(paired, fairness.judged_in(paired.sum((-1, -2))))["accuracy"]
    each = (second == truth).astype(float) - (first == truth)
    expected = each.mean() + np.array([-1.96, 1.96]) * each.std() / 4000**0.5
    assert own["interval"] == pytest.approx(expected, abs=7e-4)


def test_mistakes_are_named(tmp_path):
    three = LogisticRegression().fit(TRAIN[INPUTS], TRAIN.skill.round().clip(-1, 1))
    for model, table, options, cause in [
        (MODEL, TABLE, {}, "either --protected"),
        (MODEL, TABLE, {"protected": "sexx"}, "sex"),
        (MODEL, TABLE, {"protected": "skill"}, "different values"),
        (MODEL, TABLE, {"protected": "age>100"}, "needs two groups"),
        (MODEL, TABLE, {"protected": np.zeros(50)}, "50 values for 6,000"),
        (MODEL, TABLE, {"protected": "sex", "positive": "maybe"}, "classes are no"),
        (MODEL, TABLE, {"reliance": "sex"}, "model's inputs"),
        (
            three,
            TABLE.assign(hired=TABLE.skill.round().clip(-1, 1)),
            {"protected": "sex"},
            "two classes",
        ),
    ]:
        with pytest.raises(rayx.InputError, match=cause):
            rayx.alternatives(model, table, tmp_path / "run", **OPTIONS, **options)
    assert not (tmp_path / "run" / "rayx.json").exists()


def test_reliance_of_a_linear_model_is_the_constrained_optimum(tmp_path):
    """Against SLSQP on the weights, with the loss over all pairs of rows."""
    table = TABLE[:700]
    x, y = table[INPUTS].to_numpy(), (table.hired == "yes").to_numpy(int)
    model = LogisticRegression(C=1e9, tol=1e-10).fit(x, y)
    best, sign = np.r_[model.coef_[0], model.intercept_], 1 - 2 * y

    def loss(w):
        return np.logaddexp(0, sign * (x @ w[:3] + w[3])).mean()

    def reliance(w, at):
        logits = (x @ w[:3] + w[3] - w[at] * x[:, at])[:, None] + w[at] * x[:, at]
        losses = np.logaddexp(0, sign[:, None] * logits)
        return losses[~np.eye(len(x), dtype=bool)].mean() / loss(w)

    same = {"val": (x, y), "test": (x, y), "reliance": True}
    own = rayx.alternatives(model, (x, y), tmp_path / "run", **same)
    rows, run = {row["column"]: row for row in own.reliance}, rayx.open_run(own.out)
    bound = {"type": "ineq", "fun": lambda w: 1.05 * loss(best) - loss(w)}
    for at in range(3):
        for end, way in (("least", 1), ("greatest", -1)):
            solved = minimize(lambda w, a=at, s=way: s * reliance(w, a), best, constraints=bound)
            witness = run.members[rows[f"x{at}"][f"{end}_member"]].estimator(model)
            weights = np.r_[witness.coef_[0], witness.intercept_]
            assert log_loss(y, witness.predict_proba(x)) <= 1.05 * loss(best) + 1e-6
            assert reliance(weights, at) == pytest.approx(way * solved.fun, rel=0.003)
            assert rows[f"x{at}"][end] == pytest.approx(way * solved.fun, rel=0.025)
    assert (rows["x0"]["verdict"], rows["x2"]["verdict"]) == ("needed", "dispensable")
    assert "relies on x0" in rayx.analyze(own.out, report=tmp_path / "report.html").findings[0]


def test_reliance_needs_no_value_and_moves_a_category_as_a_whole(tmp_path):
    TABLE[["skill", "sex", "hired", "part"]].to_csv(file := tmp_path / "people.csv", index=False)
    flags = f"--data {file} --label hired --split-column part --out {tmp_path}/run"
    done = CliRunner().invoke(app, f"alternatives --model linear --reliance {flags} --json")
    rows = json.loads(done.stdout)["reliance"]
    assert [row["column"] for row in rows] == ["skill", "sex"]
    assert all(row["least"] < row["reference"] < row["greatest"] for row in rows)


@pytest.mark.slow
def test_reliance_is_the_same_on_the_pool(ray_session, tmp_path):
    options = {"reliance": "proxy", "steps": 2, **OPTIONS}
    (here,) = rayx.alternatives(MODEL, TABLE, tmp_path / "here", **options).reliance
    (there,) = rayx.alternatives(MODEL, TABLE, tmp_path / "pool", evaluators=1, **options).reliance
    for end in ("reference", "least", "greatest"):
        assert there[end] == pytest.approx(here[end], rel=1e-3)
