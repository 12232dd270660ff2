from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom, binomtest

import rayx
from rayx import InputError
from rayx.analysis import defense

ON = {"group": "method", "compare": ("A", "B"), "metric": "accuracy", "mode": "max"}


def log(gap=0.0, trials=120, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "method": np.repeat(["A", "B"], trials),
            "seed": np.tile(np.arange(trials), 2),
            "accuracy": random.normal(size=2 * trials) + np.repeat([gap, 0], trials),
        }
    )


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=4),
    st.integers(1, 3),
    st.booleans(),
)
def test_closed_forms_equal_counting_every_subsample(pairs, kappa, lower):
    a, b = np.array(pairs, float).T
    better = np.less if lower else np.greater
    best = np.min if lower else np.max
    rows = [list(row) for row in product(range(len(a)), repeat=kappa)]
    together, apart = (
        defense.Matchup(a, b, paired, "min" if lower else "max") for paired in (True, False)
    )
    assert defense.share(together, "paired", kappa) == pytest.approx(
        np.mean([better(a[i], b[i]).sum() > kappa / 2 for i in rows])
    )
    assert defense.share(together, "best", kappa) == pytest.approx(
        np.mean([better(best(a[i]), best(b[i])) for i in rows])
    )
    tops = [[best(side[i]) for i in rows] for side in (a, b)]
    assert defense.share(apart, "best", kappa) == pytest.approx(better.outer(*tops).mean())
    assert defense.share(together, "mean", kappa) == pytest.approx(
        np.mean([better(a[i].sum(), b[i].sum()) for i in rows]), abs=0.02
    )


@pytest.mark.parametrize(
    ("rule", "kappa", "shares", "tolerance"),
    [
        ("paired", 10, (0.2110, 0.1662), 6e-5),
        ("paired", 11, (0.3044, 0.2465), 6e-5),
        ("mean", 11, (0.035, 0.004), 5e-3),
        ("best", 11, (0.6812, 0.8516), 6e-5),
    ],
)
def test_the_shares_of_cooper_et_al(outside_data, rule, kappa, shares, tolerance):
    found = [
        rayx.defend(
            outside_data / "trials" / "vgg16_random_search.csv",
            group="optimizer",
            compare=(name, "Adam"),
            metric="test_accuracy",
            mode="max",
            rule=rule,
            pair_by="seed",
            kappa=kappa,
        )
        for name in ("SGD", "HB")
    ]
    assert [each.share for each in found] == pytest.approx(shares, abs=tolerance)
    if kappa == 10:
        rows = [
            next(r for r in f.sensitivity if (r["rule"], r["kappa"]) == (rule, 10)) for f in found
        ]
        assert [[row["verdicts"][d] for d in ("0.25", "0.2", "0.1")] for row in rows] == [
            ["not-better", "undecided", "undecided"],
            ["not-better", "not-better", "undecided"],
        ]


def test_their_grids_contradict_each_other(outside_data):
    def on(grid):
        return rayx.defend(
            outside_data / "trials" / "vgg16_grid_search.csv",
            group="optimizer",
            compare=("HB", "Adam"),
            metric="test_accuracy",
            rule="best",
            where=f"grid=shared,{grid}",
            average_over="seed",
            kappa=5,
        )

    assert (on("small_eps").naive, on("large_eps").naive) == ("better", "not-better")
    assert {"contender": "Adam", "parameter": "grid", "value": "small_eps", "trials": 48} in on(
        "small_eps,large_eps"
    ).reversals


@pytest.mark.parametrize(("gap", "verdict"), [(2, "better"), (-2, "not-better"), (0, "undecided")])
def test_both_defenses(gap, verdict):
    found = rayx.defend(log(gap), **ON)
    assert (found.verdict, found.split["verdict"]) == (verdict, verdict)
    assert (found.split["k"], found.split["r"], found.warnings) == (24, 5, [])
    assert found.interval[0] <= found.share <= found.interval[1]


def test_lower_can_be_better():
    assert rayx.defend(log(-2), **{**ON, "mode": "min"}).verdict == "better"


def test_the_split_uses_disjoint_groups_and_one_dissent_blocks_it():
    seen = []
    matchup = defense.Matchup(np.arange(13.0), np.arange(13.0), paired=True)
    said = defense.split(matchup, lambda a, b: seen.append((a, b)) or len(seen) < 4, k=3, r=4)
    assert len({value for a, _ in seen for value in a}) == 12
    assert all(np.array_equal(a, b) for a, b in seen)
    assert defense.unanimous(map(defense.verdict_of, said)) == "undecided"


def test_the_paired_interval_is_clopper_and_pearsons():
    table = log(0.3)
    wins = int((table.accuracy[:120].to_numpy() > table.accuracy[120:].to_numpy()).sum())
    shuffled = table.sample(frac=1, random_state=0)
    found = rayx.defend(shuffled, **ON, rule="paired", pair_by="seed")
    assert found.interval == pytest.approx(binom.sf(5, 11, binomtest(wins, 120).proportion_ci()))


def test_failed_and_diverged_trials_count_as_the_worst_value_seen():
    table = log(1).assign(status="ok")
    table.loc[:39, "accuracy"], table.loc[40:49, "accuracy"] = np.nan, np.inf
    table.loc[50:79, "status"] = "FAILED"
    found = rayx.defend(table, **ON)
    worst = table.accuracy[80:].min()
    assert (found.trials, found.failed, found.verdict) == ([120, 120], [80, 0], "not-better")
    assert found.means[0] == pytest.approx((80 * worst + table.accuracy[80:120].sum()) / 120)
    assert "80 of A's 120 trials failed" in found.warnings[0]


def test_two_logs_as_contenders_and_a_rule_of_ones_own(tmp_path):
    table = log(1)
    for name in "AB":
        table[table.method == name].to_csv(tmp_path / f"{name}.csv", index=False)
    (tmp_path / "rule.py").write_text("def by_three(a, b):\n    return a.mean() > b.mean() + 3\n")
    files = (tmp_path / "A.csv", tmp_path / "B.csv")
    assert rayx.defend(*files, metric="accuracy").share == pytest.approx(
        rayx.defend(table, **ON).share
    )
    own = rayx.defend(*files, metric="accuracy", rule=f"{tmp_path}/rule.py:by_three")
    assert (own.a, own.rule, own.verdict) == ("A.csv", "by_three", "not-better")


def test_several_logs_must_all_agree():
    assert rayx.defend(log(2), log(3, seed=1), **ON).verdict == "better"
    mixed = rayx.defend(log(2), log(-2, seed=1), **ON)
    assert (mixed.verdict, mixed.split["verdict"]) == ("undecided", "undecided")
    assert [each.verdict for each in mixed.logs] == ["better", "not-better"]


def test_a_range_that_reverses_the_conclusion_and_an_edge():
    table = log().assign(lr=10 ** np.random.default_rng(1).uniform(-4, 0, 240))
    table["accuracy"] = np.where(table.method == "A", np.log10(table.lr), -1.5)
    found = rayx.defend(table, **ON)
    (reversal,) = found.reversals
    inside = table[(table.method == "A") & table.lr.between(reversal["low"], reversal["high"])]
    assert (found.naive, reversal["trials"]) == ("not-better", len(inside))
    assert inside.accuracy.mean() > -1.5
    assert len(inside) > 70
    assert [w[:43] for w in found.warnings] == ["A's best trials sit at the high edge of lr "]


@pytest.mark.parametrize(
    ("table", "warning"),
    [
        (log(trials=20), "small beside κ = 11"),
        (log().assign(accuracy=lambda t: t.accuracy + t.seed / 30), "not independent"),
        (log()[1:], "1 trial has no partner"),
    ],
)
def test_warnings(table, warning):
    assert any(warning in each for each in rayx.defend(table, **ON, pair_by="seed").warnings)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 30, "r": 5}, "need 150 of each. Run 30 more"),
        ({"kappa": 200}, "need 200 of each"),
        ({"compare": ("A", "C")}, "No trial of table 1 has method = C"),
        ({"metric": "acuracy"}, "Did you mean accuracy"),
        ({"metric": "method"}, "not a column of plain numbers"),
        ({"pair_by": "method"}, "several trials with method"),
        ({"rule": "median"}, "no rule 'median'"),
        ({"delta": 0.5}, "--delta"),
        ({"group": None}, "--group COLUMN --compare A B"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(InputError, match=message):
        rayx.defend(log(), **{**ON, **options})


def test_two_logs_are_told_apart_by_their_names_columns_and_units(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.01, 20)
    old, new = tmp_path / "old.csv", tmp_path / "new.csv"
    pd.DataFrame({"val/acc": 0.9 + noise}).to_csv(new, index=False)

    def against(column, level):
        pd.DataFrame({column: level + noise}).to_csv(old, index=False)
        return rayx.defend(old, new, compare=("new.csv", "old.csv"), metric="acc", mode="max")

    found = against("eval/acc", 0.5)
    assert (found.a, found.verdict) == ("new.csv", "better")
    assert "eval/acc in old.csv, val/acc in new.csv" in found.notices[0]
    with pytest.raises(InputError, match=r"train/acc in old\.csv.*of different data"):
        against("train/acc", 0.5)
    with pytest.raises(InputError, match=r"old\.csv's acc may be in percent"):
        against("val/acc", 50)


def test_none_can_be_a_contender_and_a_hyperparameter_is_no_metric():
    table = pd.DataFrame(
        {"config/schedule": [None, "cos"] * 15, "config/loss": 1, "val_loss": [1, 2] * 15}
    )
    options = {"group": "schedule", "compare": ("None", "cos"), "mode": "min"}
    assert rayx.defend(table, metric="val_loss", **options).means == [1, 2]
    assert len(rayx.read_trials(table, where="schedule!=None")) == 15
    with pytest.raises(rayx.InputError, match=r"no metric 'loss'.*val_loss"):
        rayx.defend(table, metric="loss", **options)
