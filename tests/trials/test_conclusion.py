import json

import numpy as np
import pandas as pd
import pytest
from ray import tune
from scipy import stats

import rayx
from rayx import InputError
from rayx.analysis.budgets import best_within
from rayx.analysis.conclusion import level, weigh
from rayx.analysis.defense import RULES, Matchup
from rayx.trials.choosing import cut_short
from rayx.trials.log import TrialLog

ON = {"group": "method", "compare": ("A", "B"), "metric": "accuracy", "mode": "max"}


def log(gap, trials, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "method": np.repeat(["A", "B"], trials),
            "lr": random.random(2 * trials),
            "accuracy": random.normal(size=2 * trials) + np.repeat([gap, 0], trials),
        }
    )


@pytest.mark.parametrize("paired", [False, True])
def test_p_is_that_of_scipys_exact_permutation_test(paired):
    a, b = np.random.default_rng(1).lognormal(size=(2, 8)) + np.array([[1.5], [0]])
    test = stats.ttest_rel if paired else stats.ttest_ind
    exact = stats.permutation_test(
        (a, b),
        lambda a, b, axis: test(a, b, axis=axis).statistic,
        permutation_type="samples" if paired else "independent",
        n_resamples=np.inf,
    )
    assert weigh(Matchup(a, b, paired), "mean", 5).p == pytest.approx(exact.pvalue, rel=0.3)


@pytest.mark.parametrize("rule", RULES)
def test_identical_contenders_seldom_have_a_winner(rule):
    scores = np.random.default_rng(0).lognormal(size=(400, 2, 20))
    p = [weigh(Matchup(*own, rule == "paired"), rule, 11, n).p for n, own in enumerate(scores)]
    assert stats.binomtest(sum(np.less_equal(p, 0.04)), 400, 0.04, "greater").pvalue > 0.01


@pytest.mark.parametrize("planned", [1, 4])
def test_all_looks_together_keep_the_error_rate(planned):
    spent = planned * level(0.05, planned) + sum(level(0.05, planned, n) for n in range(1, 40))
    assert spent == pytest.approx(0.05)


def test_as_many_more_trials_as_it_says_mostly_settle_it():
    table = log(0, 20)
    for name, mean in (("A", 0.4), ("B", 0)):
        rows = table["method"] == name
        table.loc[rows, "accuracy"] = mean + stats.zscore(table["accuracy"][rows], ddof=1)
    first = rayx.defend(table, **ON).conclusion
    assert (first["winner"], first["leader"]) == (None, "A")
    size, random = 20 + first["more_trials"], np.random.default_rng(0)
    p = stats.ttest_ind(random.normal(0.4, 1, (size, 2000)), random.normal(0, 1, (size, 2000)))[1]
    assert np.mean(p <= rayx.defend(table, **ON, look=2).conclusion["level"]) == pytest.approx(
        0.8, abs=0.04
    )


def test_only_a_reversal_beyond_chance_is_called_out():
    lucky = rayx.analyze(log(0.1, 40), **ON)
    assert lucky.defenses[0].reversals and not lucky.defenses[0].clear_reversals
    assert not any("opposite" in finding for finding in lucky.findings)
    table = log(0, 120)
    table["accuracy"] += np.where(table["method"] == "A", 4 - 10 * table["lr"], 0)
    real = rayx.analyze(table, **ON)
    assert real.defenses[0].clear_reversals[0]["high"] < 0.8
    assert any("opposite" in finding for finding in real.findings)


def test_the_best_within_a_budget_is_the_best_of_so_many_draws():
    scores, budgets = np.linspace(0, 1, 1001), np.array([1, 2, 8, 19])
    best = best_within(scores, np.full(1001, 2), budgets, np.random.default_rng(0))
    assert np.isneginf(best[:, 0]).all()
    assert best[:, 1:].mean(0) == pytest.approx([1 / 2, 4 / 5, 9 / 10], abs=0.03)


@pytest.fixture
def stopped(tmp_path):
    """A is better at every epoch, but a scheduler stopped most of its trials after the first."""
    random = np.random.default_rng(0)
    for number in range(60):
        name, noise = "AB"[number % 2], random.normal(0, 0.01)
        length = 1 if random.random() < (0.6 if name == "A" else 0.1) else 9
        reports = [
            {
                "loss": 1 / epoch + 0.05 * (name == "B") + noise,
                "training_iteration": epoch,
                "time_total_s": 2.0 * epoch,
                "done": epoch == length,
                "trial_id": f"abcde_{number:05d}",
                "config": {"method": name},
            }
            for epoch in range(1, length + 1)
        ]
        (tmp_path / f"t{number}").mkdir()
        (tmp_path / f"t{number}" / "result.json").write_text(
            "".join(json.dumps(report) + "\n" for report in reports)
        )
    return tmp_path


def test_stopped_trials_are_compared_at_equal_progress(stopped):
    def defend(**options):
        return rayx.defend(stopped, **ON | {"metric": "loss", "mode": "min"}, kappa=5, **options)

    found = defend()
    assert (found.at, found.conclusion["winner"]) == ("1 iteration", "A")
    assert found.means == pytest.approx([1, 1.05], abs=0.01)
    assert defend(at="last").conclusion["leader"] == "B"
    for at in ("9", "18s"):
        assert defend(at=at).means == pytest.approx([1 / 9, 1 / 9 + 0.05], abs=0.01)
    assert defend(at=9).means == defend(at="9").means
    assert [curve["unit"] for curve in found.budgets] == ["iterations", "seconds"]
    a, b = (median[-1] for _, median, _ in found.budgets[0]["best"])
    assert a < b
    with pytest.raises(InputError, match="--at takes"):
        defend(at="soon")
    with pytest.raises(InputError, match="--at needs the iterations"):
        rayx.defend(log(0, 20), **ON, at="3")


@pytest.mark.parametrize(
    ("values", "own"), [([1, 9, 1, 9], True), ([5, 7, 8, 6], False), ([3, 3, 4, 4], False)]
)
def test_a_hyperparameter_sets_a_trials_length_only_if_it_explains_it(values, own):
    table = {"config/warmup_steps": values, "training_iteration": [1, 9, 1, 9], "done": True}
    trials = TrialLog("log", pd.DataFrame(table | {"status": "finished"}))
    assert cut_short(trials).tolist() == [not own, False, not own, False]


def test_a_few_trials_against_thousands_seldom_have_a_winner():
    draws = np.random.default_rng(0).lognormal(0, 1.5, (60, 2011))
    p = [weigh(Matchup(own[:11], own[11:], False), "mean", 11).p for own in draws]
    assert np.mean(np.less(p, 0.04)) <= 0.1


def test_a_sweep_stops_once_it_is_settled(ray_session, tmp_path):
    spec = {
        "trainable": lambda config: tune.report({"error": config["offset"] + config["x"]}),
        "metric": "error",
        "mode": "min",
        "k": 20,
        "r": 5,
        "config": {"x": tune.uniform(0, 1)},
        "contenders": {"a": {"offset": 5}, "b": {"offset": 0}},
    }
    summary = rayx.sweep(spec, tmp_path, until_settled=True)
    assert (summary.trials, summary.stopped_early) == (26, True)
    conclusion = summary.defenses[0].conclusion
    assert (conclusion["winner"], conclusion["level"]) == ("b", pytest.approx(0.01))
    assert rayx.defend(tmp_path, compare=("a", "b")).conclusion == conclusion
    (tmp_path / "summary.json").unlink()
    again = rayx.sweep(spec, tmp_path, resume_if_exists=True)
    assert (again.trials, again.defenses[0].conclusion) == (26, conclusion)
