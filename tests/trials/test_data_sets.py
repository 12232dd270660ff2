import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rayx
from rayx import InputError

ON = {"group": "method", "compare": ("A", "B"), "metric": "accuracy", "mode": "max"}


def paper(leads=(0.01,) * 6, seeds=5):
    random = np.random.default_rng(0)
    rows = [
        (method, f"d{at}", seed, 0.5 + at / 20 + own + random.normal(0, 0.001))
        for at, lead in enumerate(leads)
        for seed in range(seeds)
        for method, own in (("A", lead), ("B", 0))
    ]
    return pd.DataFrame(rows, columns=["method", "dataset", "seed", "accuracy"])


@pytest.mark.parametrize("pair_by", [None, "dataset,seed", ["seed", "dataset"], "seed"])
def test_each_data_set_has_its_difference_and_counts_once(pair_by):
    table = paper()
    found = rayx.defend(table.sample(frac=1, random_state=0), pair_by=pair_by, **ON)
    assert (found.conclusion["winner"], found.conclusion["wins"]) == ("A", [6, 0])
    assert found.conclusion["p"] == pytest.approx(stats.binomtest(6, 6).pvalue)
    for row in found.data_sets:
        own = table[table.dataset == row["data_set"]]
        a, b = (own.accuracy[own.method == name].to_numpy() for name in "AB")
        assert row["difference"] == pytest.approx(np.mean(a - b))
        assert row["interval"] == pytest.approx(stats.ttest_rel(a, b).confidence_interval())


def test_neither_seeds_nor_one_large_lead_stand_in_for_data_sets():
    for leads in ([0.01] * 3, [0.3, 0.01, 0.01, 0.01, -0.01, -0.01]):
        found = rayx.defend(paper(leads, seeds=50), **ON).conclusion
        wins = sum(lead > 0 for lead in leads)
        assert found["winner"] is None
        assert found["p"] == pytest.approx(stats.binomtest(wins, len(leads)).pvalue)


def test_the_answer_makes_its_claim_and_says_when_the_mean_disagrees():
    answer = rayx.analyze(paper([-0.01] * 9 + [0.3]), **ON).page.answers[0]
    assert answer.finding == "B beats A on 9 of 10 data sets, by accuracy."
    assert "better on most data sets like these" in answer.certainty
    assert answer.cautions == ["B wins more data sets, but is behind on their mean."]


def test_a_failed_trial_counts_as_the_worst_of_its_own_data_set():
    table = paper()
    table.loc[58, "accuracy"] = np.nan
    own = table[table.dataset == "d5"]
    filled = own.accuracy.fillna(own.accuracy.min()).groupby(own.method).mean()
    assert rayx.defend(table, **ON).data_sets[5]["means"] == pytest.approx(filled.tolist())


def test_a_table_that_cannot_be_paired_by_itself_says_how():
    table = paper().rename(columns={"seed": "draw"})
    with pytest.raises(InputError, match=r"several data sets.*--pair-by"):
        rayx.defend(table, **ON)
    named = table.rename(columns={"dataset": "site"})
    assert rayx.defend(named, pair_by="site,draw", **ON).unit == "values of site"


def test_one_data_set_is_compared_over_its_seeds():
    found = rayx.defend(paper(seeds=12), pair_by="dataset,seed", where="dataset=d0", **ON)
    assert (found.conclusion["over"], found.conclusion["winner"]) == ("trials", "A")
