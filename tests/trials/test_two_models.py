from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn import metrics
from sklearn.linear_model import LinearRegression, LogisticRegression

import rayx
from rayx import InputError
from rayx.analysis.paired import Predicted, difference
from rayx.analysis.tasks import task_named
from rayx.core.outcomes import Outcomes

STORED = Path(__file__).parents[1] / "runs" / "format-1"
RANDOM, ROWS = np.random.default_rng(0), 1600
TABLE = pd.DataFrame(RANDOM.normal(size=(ROWS, 3)), columns=["x", "y", "z"]).assign(
    price=lambda t: 2 * t.x + t.y + RANDOM.logistic(size=ROWS),
    late=lambda t: np.where(t.price > 1, "yes", "no"),
    split=np.resize(["train", "test", "val", "test"], ROWS),
    good=lambda t: expit(2 * t.x + t.y - 1),
    poor=lambda t: expit(2 * t.x + t.z - 1),
    key=[f"k{n}" for n in range(ROWS)],
    weight=RANDOM.uniform(0.5, 2, ROWS),
)
TRAIN, TEST = (TABLE[TABLE.split == name] for name in ("train", "test"))
LATE = TEST.late == "yes"


def scored(out, column, table=TEST, **options):
    rayx.audit(data=table, out=out, scores=column, label="late", **options)
    return out


def fitted(out, model, label, inputs):
    model.fit(TRAIN[inputs], TRAIN[label])
    data = TABLE[[*inputs, label, "split"]]
    rayx.audit(model, data, out, label=label, split_column="split", refits=0)
    return model


@pytest.fixture(scope="module", autouse=True)
def without_pages():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rayx.commands.audit.job.write_page", lambda run: "")
        yield


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    return scored(folder / "good", "good"), scored(folder / "poor", "poor", threshold=0.3)


@pytest.mark.parametrize(
    ("metric", "figure"),
    [
        (None, lambda p, _: metrics.roc_auc_score(LATE, p)),
        ("test_accuracy", lambda p, threshold: metrics.accuracy_score(LATE, p > threshold)),
        ("test_loss", lambda p, _: metrics.log_loss(LATE, p)),
        ("brier", lambda p, _: metrics.brier_score_loss(LATE, p)),
    ],
)
def test_the_means_are_each_models_own_figure(runs, metric, figure):
    expected = [figure(TEST.good, 0.5), figure(TEST.poor, 0.3)]
    found = rayx.defend(*runs, metric=metric)
    assert found.means == pytest.approx(expected, rel=1e-5)
    low, high = found.conclusion["interval"]
    assert low < expected[0] - expected[1] < high and low * high > 0
    turned = rayx.defend(*runs, metric=metric, compare=("poor", "good"))
    assert turned.means == found.means[::-1]
    assert turned.conclusion["winner"] == found.conclusion["winner"] == "good"


def test_the_interval_of_the_auc_is_close_to_delongs(runs):
    good, poor = (
        np.greater.outer(p[LATE].to_numpy(), p[~LATE].to_numpy()) for p in (TEST.good, TEST.poor)
    )
    gaps = good.astype(float) - poor
    error = np.hypot(stats.sem(gaps.mean(0)), stats.sem(gaps.mean(1)))
    expected = stats.norm.interval(0.96, gaps.mean(), error)
    assert rayx.defend(*runs).conclusion["interval"] == pytest.approx(expected, abs=0.25 * error)


def test_the_cases_that_differ_are_counted_listed_and_exported(runs, tmp_path):
    good, poor = TEST.good > 0.5, TEST.poor > 0.3
    found = rayx.defend(*runs, export_samples=tmp_path / "d.csv").differing
    differ = good != poor
    assert found["better"] == [(differ & (good == LATE)).sum(), (differ & (poor == LATE)).sum()]
    ways = {way["a"]: way["samples"] for way in found["ways"]}
    assert ways == {"yes": (good & ~poor).sum(), "no": (poor & ~good).sum()}
    written = pd.read_csv(tmp_path / "d.csv")
    assert written.label.tolist() == TEST.late[differ].tolist()
    assert written.head().to_dict("records") == found["listed"]

    private = scored(tmp_path / "private", "poor", samples=False, threshold=0.3)
    assert rayx.defend(runs[0], private).differing == found | {"listed": []}
    with pytest.raises(InputError, match="--no-samples"):
        rayx.defend(runs[0], private, export_samples=tmp_path / "e.csv")


def test_analyze_answers_for_the_two_models(runs, tmp_path):
    found = rayx.analyze(
        *runs, compare=("new", "old"), metric="test_auc", export_samples=tmp_path / "d.csv"
    )
    answer = next(own for own in found.page.answers if own.question == "Does new beat old?")
    assert answer.finding.startswith("new beats old on test_auc") and answer.chart
    assert "not about how they were trained" in answer.certainty
    assert "0.5 and 0.3" in answer.cautions[0]
    assert len(pd.read_csv(tmp_path / "d.csv")) == found.defenses[0].differing["samples"]


def test_a_model_is_paired_with_scores_of_more_rows_or_of_only_its_test_rows(runs, tmp_path):
    model = fitted(tmp_path / "model", LogisticRegression(), "late", ["x"])
    own = model.predict_proba(TEST[["x"]])[:, 1]
    expected = [metrics.roc_auc_score(LATE, p) for p in (own, TEST.good)]
    every = scored(tmp_path / "every", "good", TABLE)
    plain = scored(tmp_path / "plain", "good", TEST.reset_index(drop=True))
    for other, paired_by in ((every, "index"), (runs[0], "index"), (plain, "position")):
        found = rayx.defend(tmp_path / "model", other)
        assert (found.paired_by, found.means) == (paired_by, pytest.approx(expected))


def test_ids_pair_rows_in_any_order_and_weights_count(runs, tmp_path):
    options = {"id_column": "key", "sample_weight": "weight"}
    shuffled = TEST.sample(frac=1, random_state=0).reset_index(drop=True)
    a, b = scored(tmp_path / "a", "good", **options), tmp_path / "b"
    found = rayx.defend(a, scored(b, "poor", shuffled, **options))
    assert found.means == pytest.approx(
        [metrics.roc_auc_score(LATE, TEST[p], sample_weight=TEST.weight) for p in ("good", "poor")]
    )
    with pytest.raises(InputError, match="not tested on the same samples"):
        rayx.defend(runs[0], b)
    with pytest.raises(InputError, match="have different labels"):
        rayx.defend(
            a,
            scored(
                tmp_path / "d",
                "poor",
                TEST.assign(late=TEST.late.mask(TEST.z > 2, "no")),
                **options,
            ),
        )
    with pytest.raises(InputError, match="same --sample-weight"):
        rayx.defend(runs[1], a)
    with pytest.raises(InputError, match="they share 400 of 800 and 800"):
        rayx.defend(a, scored(tmp_path / "c", "poor", TABLE[:800], **options))


def test_copies_of_a_row_in_one_cluster_add_no_evidence(runs, tmp_path):
    model = fitted(tmp_path / "once", LogisticRegression(), "late", ["x"])
    copies = TABLE.loc[TABLE.index.repeat(3)].reset_index(drop=True)
    options = {"label": "late", "split_column": "split", "split_by": "key", "refits": 0}
    rayx.audit(model, copies[["x", "late", "split", "key"]], tmp_path / "a", **options)
    found = rayx.defend(scored(tmp_path / "b", "good", copies), tmp_path / "a").conclusion
    assert (found["over"], found["counts"]) == ("clusters", [800, 800])
    once = rayx.defend(runs[0], tmp_path / "once").conclusion
    assert found["interval"] == pytest.approx(once["interval"], rel=0.01)


def test_regressions(runs, tmp_path):
    inputs = {"a": ["x", "y"], "b": ["x"]}
    said = [
        fitted(tmp_path / name, LinearRegression(), "price", own).predict(TEST[own])
        for name, own in inputs.items()
    ]
    for metric, figure in {
        None: metrics.root_mean_squared_error,
        "test_r2": metrics.r2_score,
        "test_mae": metrics.mean_absolute_error,
    }.items():
        found = rayx.defend(tmp_path / "a", tmp_path / "b", metric=metric)
        assert found.means == pytest.approx([figure(TEST.price, own) for own in said], rel=1e-5)
        assert found.conclusion["winner"] == "a"
    expected = stats.ttest_rel(*(abs(own - TEST.price) for own in said)).confidence_interval(0.96)
    assert found.conclusion["interval"] == pytest.approx(expected, rel=0.02)
    with pytest.raises(InputError, match="test_rmse, test_mae"):
        rayx.defend(tmp_path / "a", tmp_path / "b", metric="test_auc")
    with pytest.raises(InputError, match="do not predict the same"):
        rayx.defend(tmp_path / "a", runs[0])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"metric": "val_loss"}, "judged on test data"),
        ({"metric": "test_auc", "mode": "min"}, "Higher test_auc is better"),
        ({"independent": True}, "Leave out --independent"),
        ({"group": "trial", "compare": (0, 1)}, "Leave out --group"),
    ],
)
def test_what_suits_only_trials_is_refused(runs, options, cause):
    with pytest.raises(InputError, match=cause):
        rayx.defend(*runs, **options)


@pytest.mark.parametrize(
    "name",
    ["train", "contest-trees", "rashomon", "alternatives", "nes", "multilabel", "regression"],
)
def test_a_run_stands_for_its_model_and_never_for_its_candidates(name, tmp_path):
    run, twin = STORED / name, tmp_path / "twin"
    twin.symlink_to(run)
    metric = "test_rmse" if name == "regression" else "test_accuracy"
    found, opened = rayx.defend(run, twin, metric=metric), rayx.open_run(run)
    recorded = opened.summary if name == "nes" else opened.reference.metrics
    assert found.means == pytest.approx([recorded[metric]] * 2, rel=1e-5)
    assert found.conclusion["winner"] is None and found.differing["samples"] == 0
    assert ("not for an alternative" in found.warnings[0]) == (name == "alternatives")
    for sources in ([run], [STORED / "sweep", run]):
        with pytest.raises(InputError, match="not independent trials"):
            rayx.defend(*sources, compare=("a", "b"), metric=metric, independent=True)


@pytest.mark.parametrize("metric", ["auc", "accuracy", "loss"])
@pytest.mark.parametrize("shift", [0, -4])
def test_equally_good_models_rarely_have_a_winner(metric, shift):
    random, task, named = np.random.default_rng(0), task_named("classification")(("0", "1")), 0
    for _ in range(300):
        truth = random.normal(shift, 1.5, 100)
        outcomes = Outcomes((truth + random.logistic(size=100) > 0).astype(int))
        a, b = (
            Predicted(task, np.log(expit(np.stack([-own, own], 1))), outcomes)
            for own in truth + random.normal(size=(2, 100))
        )
        _, (low, high), p = difference(metric, a, b, 0.04)
        assert (p < 0.04) == (low > 0 or high < 0)
        named += p < 0.04
    assert stats.binomtest(named, 300, 0.04, "greater").pvalue > 0.01
