"""A weight of 2 is as much as the row twice, and the scale of the weights plays no part."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import expit, log_expit, log_softmax
from sklearn import metrics as sk
from sklearn.linear_model import LinearRegression, LogisticRegression

import rayx
from rayx.analysis import fairness
from rayx.analysis.bounds import BOUNDS
from rayx.analysis.tasks import Classification, MultiLabel, Regression
from rayx.core.outcomes import Outcomes

INPUTS = ["a", "b"]
OPTIONS = {"label": "y", "split_column": "split", "sample_weight": "count"}


def survey(rows=1800):
    """The heavy rows follow another law, and those without weight are nonsense."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(rows, 2)), columns=INPUTS)
    table["group"], count = random.random(rows) < 0.4, random.choice([0, 1, 1, 6], rows)
    table["a"] += table.group
    score = np.where(count == 0, -9, 1.5) * table.a + np.where(count == 6, 2, -1) * table.b
    score += random.logistic(size=rows) - 1
    split = np.resize(["train", "val", "test"], rows)
    return table.assign(y=(score > 0) * 1, amount=score, count=count, split=split)


TABLE = survey()
TRAIN, VAL, TEST = (TABLE[TABLE.split == name] for name in ("train", "val", "test"))
MODEL = LogisticRegression(C=1e9, tol=1e-10).fit(TRAIN[INPUTS], TRAIN.y, TRAIN["count"])


def loss_of(probabilities, table):
    return sk.log_loss(table.y, probabilities, sample_weight=table["count"])


def test_metrics_and_bounds_are_scikit_learns():
    random = np.random.default_rng(0)
    weights, scores = random.integers(4, size=200) * 1.0, random.normal(size=(200, 3)).round(1)
    by, labels = {"sample_weight": weights}, (scores + random.normal(size=(200, 3)) > 0) * 1
    outputs, own = log_softmax(scores, 1), labels.argmax(1)
    task, truth = Classification(tuple("abc"), class_weights=(1, 2, 5)), Outcomes(own, weights)
    in_loss = weights * np.array([1, 2, 5])[own]
    areas = [sk.roc_auc_score(own == c, outputs[:, c], **by) for c in range(3)]
    for name, expected in {
        "loss": sk.log_loss(own, np.exp(outputs), sample_weight=in_loss),
        "accuracy": sk.accuracy_score(own, outputs.argmax(1), **by),
        "weighted_accuracy": sk.accuracy_score(own, outputs.argmax(1), sample_weight=in_loss),
        "auc": np.mean(areas),
    }.items():
        bound, other = BOUNDS[name](task, 0.1), outputs[::-1]
        assert bound.measure(outputs, truth) == pytest.approx(expected)
        scaled = Outcomes(own, 1000 * weights)
        assert bound.used(other, outputs, scaled) == pytest.approx(
            bound.used(other, outputs, truth)
        )
    outputs = log_expit(np.stack([-scores, scores], -1))
    several = MultiLabel(tuple("abc")).metrics(outputs, Outcomes(labels, weights))
    assert several["f1"] == pytest.approx(sk.f1_score(labels, scores > 0, average="micro", **by))
    assert several["auc"] == pytest.approx(sk.roc_auc_score(labels, scores, **by))
    outputs = np.stack([scores, np.ones_like(scores)], -1)
    amounts = Regression(tuple("abc")).metrics(outputs, Outcomes(labels * 1.0, weights))
    assert amounts["r2"] == pytest.approx(sk.r2_score(labels, scores, **by))
    assert amounts["mae"] == pytest.approx(sk.mean_absolute_error(labels, scores, **by))


def test_flip_costs_are_the_weighted_optimum_and_those_of_repeated_rows(tmp_path):
    cases, repeated = TEST[INPUTS][:4], TABLE.loc[TABLE.index.repeat(TABLE["count"])]
    tables = TABLE, TABLE.assign(count=1000 * TABLE["count"]), repeated.assign(count=1)
    own, scaled, plain = (
        rayx.open_run(rayx.contest(MODEL, t, tmp_path / str(at), cases=cases, **OPTIONS).out).cases
        for at, t in enumerate(tables)
    )
    for column in ("flip_cost", "divergence", "test_cost"):
        np.testing.assert_allclose(own[column], plain[column], rtol=5e-3, atol=1e-5)
    np.testing.assert_allclose(own.flip_cost_error, scaled.flip_cost_error, rtol=1e-3)
    fitted = np.r_[MODEL.coef_[0], MODEL.intercept_]

    def loss(w, table=TRAIN):
        return loss_of(expit(table[INPUTS].to_numpy() @ w[:2] + w[2]), table)

    for case, cost in zip(cases.to_numpy(), own.flip_cost, strict=True):
        on_edge = {"type": "eq", "fun": lambda w, x=case: x @ w[:2] + w[2]}
        best = minimize(loss, fitted, constraints=on_edge, tol=1e-12).x
        assert cost == pytest.approx(loss(best, VAL) / loss(fitted, VAL) - 1, rel=0.01, abs=1e-4)


def test_rates_and_gaps_are_fairlearns_and_their_intervals_ignore_the_scale(tmp_path):
    metrics = pytest.importorskip("fairlearn.metrics")
    options = OPTIONS | {"protected": "group", "stages": 8}
    found = rayx.alternatives(MODEL, TABLE, tmp_path / "run", **options)
    member = rayx.open_run(found.out).members[found.member].estimator(MODEL)
    by = rayx.analyze(found.out, by=TEST.group.to_numpy(), report=tmp_path / "report.html").by
    given = {"sensitive_features": TEST.group, "sample_weight": TEST["count"]}
    for model, ours in ((MODEL, found.reference), (MODEL, by), (member, found.alternative)):
        for key, measure in {
            "parity_gap": metrics.demographic_parity_difference,
            "odds_gap": metrics.equalized_odds_difference,
            "selection_ratio": metrics.demographic_parity_ratio,
        }.items():
            assert ours[key] == pytest.approx(measure(TEST.y, model.predict(TEST[INPUTS]), **given))
    accuracies = [m.score(VAL[INPUTS], VAL.y, VAL["count"]) for m in (member, MODEL)]
    assert accuracies[0] >= accuracies[1] - 0.01 - 1e-9
    assert min(row["val_gap"] for row in found.frontier) < 0.2 * found.reference["val_gap"]
    assert "a row counts by its count" in (tmp_path / "report.html").read_text()
    heavy = TABLE.assign(count=1000 * TABLE["count"])
    scaled = rayx.alternatives(MODEL, heavy, tmp_path / "scaled", **options)
    for ours, theirs in zip(found.reference["groups"], scaled.reference["groups"], strict=True):
        assert ours["selection_rate_interval"] == pytest.approx(theirs["selection_rate_interval"])
    assert found.changes["parity_gap"]["interval"] == pytest.approx(
        scaled.changes["parity_gap"]["interval"], abs=0.01
    )


def test_intervals_and_the_test_of_a_gap_keep_their_levels_under_survey_weights():
    random, real, held = np.random.default_rng(0), [], []
    for _ in range(1000):
        flags, weights = random.random((2, 600)) < 0.4, random.lognormal(12, 0.8, 600)
        counts = fairness.counted(random.integers(3, size=600), 3, *flags, weights=weights)
        judged = fairness.judged_in(counts.sum(-1))
        real.append(fairness.is_real(counts, judged, "parity"))
        first = fairness.described(counts, judged, list("abc"))["groups"][0]
        held.append(np.searchsorted(first["selection_rate_interval"], 0.4) == 1)
    assert 0.025 < np.mean(real) < 0.065 and 0.935 < np.mean(held) < 0.975


def test_the_interval_of_a_change_is_that_of_resampling_the_rows():
    random = np.random.default_rng(0)
    (truth, first), weights = random.random((2, 2000)) < 0.5, random.lognormal(12, 0.8, 2000)
    second = first ^ (random.random(2000) < 0.1)
    paired = fairness.counted(
        random.integers(2, size=2000), 2, truth, first, second, weights=weights
    )
    own = fairness.changes(paired, fairness.judged_in(paired.sum((-1, -2))))["accuracy"]
    rows, each = random.integers(2000, size=(2000, 2000)), (second == truth) * 1 - (first == truth)
    drawn = np.average(each[rows], 1, weights[rows])
    assert own["interval"] == pytest.approx(np.quantile(drawn, [0.025, 0.975]), abs=2e-3)


@pytest.mark.parametrize("head", ["auto", "squared"])
def test_training_finds_the_weighted_fit(head, tmp_path):
    label = "y" if head == "auto" else "amount"
    options = OPTIONS | {"label": label, "head": head, "epochs": 60, "lr": 0.05}
    table = TABLE[[*INPUTS, label, "count", "split"]]
    trained = rayx.train("linear", table, tmp_path / "run", **options)
    outputs = rayx.open_run(trained.out).reference.outputs()
    if head == "auto":
        ours, theirs = np.exp(outputs[:, 1]), MODEL.predict_proba(TEST[INPUTS])[:, 1]
        loss = loss_of(ours, TEST)
    else:
        fitted = LinearRegression().fit(TRAIN[INPUTS], TRAIN.amount, TRAIN["count"])
        ours, theirs = outputs[:, 0, 0], fitted.predict(TEST[INPUTS])
        loss = sk.mean_squared_error(TEST.amount, ours, sample_weight=TEST["count"])
    assert abs(ours - theirs).mean() < 0.03 * theirs.std()
    assert trained.test_loss == pytest.approx(loss, rel=1e-5)


def test_an_hcm_head_learns_from_blends_by_their_weights(tmp_path):
    options = OPTIONS | {"head": "hcm", "mixup": 0.2, "epochs": 25, "drop": "amount,group"}
    trained = rayx.train("mlp", TABLE, tmp_path / "run", **options)
    assert trained.test_accuracy > MODEL.score(TEST[INPUTS], TEST.y, TEST["count"]) - 0.04


def network():
    """It computes what MODEL does, through a hidden layer."""
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 1))
    own = [np.eye(2), np.zeros(2), MODEL.coef_, MODEL.intercept_]
    model.load_state_dict(dict(zip(model.state_dict(), map(torch.tensor, own), strict=True)))
    return model


def test_a_networks_witnesses_are_steered_by_the_weights(tmp_path):
    options = OPTIONS | {"cases": TEST[INPUTS][:8], "ranges": False}
    table = TABLE[[*INPUTS, "y", "count", "split"]]
    own, exact = (
        rayx.open_run(rayx.contest(model, table, tmp_path / str(at), **options).out).cases
        for at, model in enumerate((network(), MODEL))
    )
    assert (own.divergence / exact.divergence).median() == pytest.approx(1, abs=0.05)


def test_reliance_shuffles_the_weighted_population(tmp_path):
    found = rayx.alternatives(MODEL, TABLE, tmp_path / "run", reliance="b", steps=2, **OPTIONS)
    (a, b), weights = (TEST[INPUTS].to_numpy() * MODEL.coef_).T, TEST["count"].to_numpy()
    logits, sign = a[:, None] + b + MODEL.intercept_, 1 - 2 * TEST.y.to_numpy()[:, None]
    shuffled = weights @ np.logaddexp(0, sign * logits) @ weights / weights.sum() ** 2
    expected = shuffled / loss_of(MODEL.predict_proba(TEST[INPUTS]), TEST)
    assert found.reliance[0]["reference"] == pytest.approx(expected, rel=0.03)


@pytest.mark.slow
def test_a_rashomon_set_and_its_ensemble_are_measured_by_weight(ray_session, tmp_path):
    found = rayx.rashomon(MODEL, TABLE, tmp_path / "run", budget=12, evaluators=1, **OPTIONS)
    members = [member.estimator(MODEL) for member in rayx.open_run(found.out).members]
    limit = 1.05 * loss_of(MODEL.predict_proba(VAL[INPUTS]), VAL)
    assert max(loss_of(each.predict_proba(VAL[INPUTS]), VAL) for each in members) <= limit + 1e-6
    changed = np.array([m.predict(TEST[INPUTS]) != MODEL.predict(TEST[INPUTS]) for m in members])
    report = rayx.analyze(found.out, by=TEST.group.to_numpy(), report=tmp_path / "report.html")
    ambiguity = np.average(changed.any(0), weights=TEST["count"])
    assert found.ambiguity == report.rashomon["ambiguity"] == pytest.approx(ambiguity)
    mixture = np.mean([each.predict_proba(TEST[INPUTS]) for each in members], 0)
    assert report.ensemble.test["mixture"]["nll"] == pytest.approx(loss_of(mixture, TEST), rel=1e-4)
    given = {"model": MODEL, "coverage": 0.9}
    predicted = rayx.predict(found.out, TEST[INPUTS], tmp_path / "new.csv", **given)
    assert any("weighted by count" in notice for notice in predicted.notices)


def test_mistakes_are_named(tmp_path):
    empty = TABLE.assign(count=TABLE["count"] * (TABLE.split != "val"))
    with pytest.raises(rayx.InputError, match="val split has a --sample-weight of 0"):
        rayx.contest(MODEL, empty, tmp_path / "run", **OPTIONS)
    with pytest.raises(rayx.InputError, match="takes no --sample-weight"):
        rayx.nes(TABLE, tmp_path / "run", **OPTIONS)
