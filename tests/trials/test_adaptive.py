"""Logs of adaptive searches, as plain tables that do not say how they came about."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rayx
from rayx.analysis.defense import Matchup
from rayx.runs import RunWriter
from rayx.settings import DefendSettings
from rayx.trials.defense.concluding import conclude
from rayx.trials.defense.defending import _pairs
from rayx.trials.tables import from_frame

ON = {"group": "who", "compare": ("A", "B"), "metric": "loss", "mode": "min"}


def search(seed, *, adaptive, trials=40, handicap=0.0):
    """An adaptive one draws near its best config so far, after ten trials at random."""
    random = np.random.default_rng(seed)
    x, loss = random.uniform(-3, 3, (trials, 3)), np.zeros(trials)
    for at in range(trials):
        if adaptive and at >= 10:
            x[at] = x[loss[:at].argmin()] + random.normal(0, 0.4, 3)
        loss[at] = handicap + np.log1p(np.sum((x[at] - 0.5) ** 2)) + random.normal(0, 0.05)
    return pd.DataFrame({"lr": 10 ** x[:, 0], "a": x[:, 1], "b": x[:, 2], "loss": loss})


def both(seed, handicap=0.0, **options):
    a, b = search([seed, 0], **options), search([seed, 1], handicap=handicap, **options)
    return pd.concat([a.assign(who="A"), b.assign(who="B")], ignore_index=True)


def winner(table):
    """That of `defend`, without the time that its vote takes."""
    settings = DefendSettings.parse(group="who")
    ((_, pair),) = _pairs([from_frame(table, "log")], ("A", "B"), "loss", settings)
    matchup = Matchup(pair[0].values, pair[1].values, False, "min")
    return conclude(pair, pair, matchup, "mean", 9, settings, (0.04, 0.005))["winner"]


def t_test(table):
    return stats.ttest_ind(*(own for _, own in table.groupby("who")["loss"])).pvalue


@pytest.mark.parametrize(
    "arranged",
    [lambda t: t, lambda t: t.sort_values("loss"), lambda t: t.sample(frac=1, random_state=0)],
    ids=["in order", "sorted", "shuffled"],
)
def test_identical_adaptive_searches_seldom_have_a_winner(arranged):
    logs = [both(seed, adaptive=True) for seed in range(40)]
    fooling = [table for table in logs if t_test(table) < 0.05]
    assert len(fooling) > 0.2 * len(logs)
    assert sum(winner(arranged(table)) is not None for table in fooling) <= 0.05 * len(logs)


def test_random_searches_keep_their_power():
    logs = [both(seed, 1.0, adaptive=False) for seed in range(10)]
    assert all(t_test(table) < 0.001 for table in logs)
    sorted_too = [*logs, *(table.sort_values("loss") for table in logs)]
    assert sum(winner(table) == "A" for table in sorted_too) >= 18


def test_one_adaptive_search_of_each_settles_nothing_and_four_do():
    logs = [both(seed, 2.0, adaptive=True, trials=25) for seed in range(6)]
    once = rayx.analyze(logs[0], **ON)
    assert once.defenses[0].conclusion["winner"] is None
    assert "at least 3 more times" in str(once.answers[0])
    assert rayx.defend(logs[0], **ON, independent=True).conclusion["winner"] == "A"
    repeated = pd.concat([table.assign(search=n) for n, table in enumerate(logs[:4])])
    found = rayx.defend(repeated, **ON).conclusion
    bests = repeated.groupby(["who", "search"])["loss"].min()
    assert (found["winner"], found["over"]) == ("A", "searches")
    assert found["means"] == pytest.approx(bests.groupby("who").mean().tolist())
    assert found["p"] == pytest.approx(2 / 70, rel=0.3)
    assert rayx.defend(*logs, **ON).conclusion["p"] == pytest.approx(2 / 2**6, rel=0.3)


def test_a_config_that_ran_under_several_seeds_counts_once():
    configs = both(0, adaptive=False, trials=8)
    found = rayx.defend(pd.concat(configs.assign(seed=n) for n in range(9)), **ON).conclusion
    assert found["counts"] == [8, 8]
    assert found["p"] == pytest.approx(t_test(configs), abs=0.1)


def test_the_survivors_of_a_scheduler_are_not_independent():
    table = both(0, 2.0, adaptive=False)
    kept = table.groupby("who")["loss"].rank() <= 15
    table["status"] = np.where(kept, "finished", "pruned")
    assert rayx.defend(table, **ON).conclusion["winner"] == "A"
    assert rayx.defend(table, **ON, where="status=finished").conclusion["winner"] is None


@pytest.mark.parametrize(("handicap", "expected"), [(0, None), (3, "A")])
def test_a_sweep_is_not_won_by_a_range_that_luck_widened(tmp_path, handicap, expected):
    """The loss is x for both, and the coarse stage took only A's range down to −1."""
    random, space = np.random.default_rng(0), {"x": {"uniform": [0, 1]}}
    rows = [
        {
            "contender": name,
            "config/seed": seed,
            "config/x": x,
            "loss": x + handicap * (name == "B"),
        }
        for seed in range(40)
        for name, x in (("A", random.uniform(-1, 1)), ("B", random.uniform(0, 1)))
    ]
    design = {"rule": "mean", "kappa": 11, "delta": 0.2, "seed": 0, "k": 8, "r": 5}
    design |= {"coarse": {"rounds": 1}, "contenders": {"A": space, "B": space}}
    with RunWriter(tmp_path) as writer:
        writer.begin("sweep", {"settings": design})
        writer.add_shard([row | {"trial": n} for n, row in enumerate(rows)], {})
    found = rayx.defend(tmp_path, compare=("A", "B"), metric="loss").conclusion
    assert (found["p"] < 0.01, found["winner"]) == (True, expected)
