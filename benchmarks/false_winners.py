"""How often is a winner named between identical contenders, and between different ones? Simulated.

python benchmarks/false_winners.py

It needs Optuna, for TPE.
"""

import argparse
import logging

import numpy as np
import pandas as pd
import simulated_models as models
import simulated_searches as searches
from scipy import stats

from rayx.analysis import defense
from rayx.analysis.conclusion import level, weigh
from rayx.analysis.paired import difference, terms
from rayx.commands.sweep.spec import Spec
from rayx.settings import DefendSettings
from rayx.trials.defense.concluding import conclude
from rayx.trials.defense.contenders import matchup_of
from rayx.trials.defense.data_sets import by_data_set
from rayx.trials.defense.defending import _on_equal_terms, _pairs
from rayx.trials.tables import from_frame

KAPPA, DELTA, GROUPS, ERROR_RATE = 11, 0.2, 5, 0.05
SIZES = (10, 20, 50, 110, 200)
SAMPLES = (100, 500, 5000)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--logs", type=int, default=2000)
parser.add_argument("--searches", type=int, default=60, help="in the pool of each searcher")
parser.add_argument("--pairs", type=int, default=200, help="drawn from each pool")
parser.add_argument("--tests", type=int, default=1000, help="test sets for each pair of models")
parser.add_argument("--only", nargs="+", help="scores, models, data-sets, or names of searchers")
arguments = parser.parse_args()
logs = arguments.logs
logging.getLogger("rayx").setLevel(logging.ERROR)
random = np.random.default_rng(0)
SCORES = {
    "normal": lambda n: random.normal(size=(2, n)),
    "a fifth diverge": lambda n: np.where(
        random.random((2, n)) < 0.2, -30, -random.lognormal(size=(2, n))
    ),
}
SINGLE = [(20, "in order"), (20, "sorted"), (50, "sorted")]
SEARCHERS = {
    "CMAESSearcher": (searches.cmaes, SINGLE),
    "TPE": (searches.tpe, SINGLE),
    "CMAESSearcher-repeated": (searches.cmaes, [(20, "5 searches")]),
    "random": (searches.random_search, [(50, "in order"), (50, "sorted")]),
    "ASHA": (searches.asha, [(50, "in order"), (50, "--at 9")]),
}
PLAN = Spec.model_construct(until_settled=True, kappa=KAPPA)


def winner(matchup, rule, seed, looks):
    """1 for A, -1 for B and 0 for neither, from a sweep that stops at the first settled look."""
    for size in looks:
        evidence = weigh(matchup.sample(lambda _: np.arange(size)), rule, KAPPA, seed)  # noqa: B023
        if evidence.p <= level(ERROR_RATE, len(looks)):
            return np.sign(evidence.t), size
    return 0, looks[-1]


def row(*cells):
    print(
        "| " + " | ".join(f"{c:.1%}" if isinstance(c, float) else str(c) for c in cells) + " |",
        flush=True,
    )


def on_independent_scores():
    print("A winner either way, between identical contenders")
    row("scores", "rule", "trials each", "vote", "(K, R) split", "conclusion", "until settled")
    for scores, rule in [
        *(("normal", rule) for rule in defense.RULES),
        ("a fifth diverge", "mean"),
    ]:
        for trials in SIZES:
            wrong = np.zeros(4)
            for seed in range(logs):
                matchup = defense.Matchup(*SCORES[scores](trials), paired=rule == "paired")
                share = defense.share(matchup, rule, KAPPA, seed, draws=2000)
                wrong += [
                    defense.vote(share, DELTA) != defense.UNDECIDED,
                    len(set(defense.split(matchup, rule, trials // GROUPS, GROUPS, seed))) == 1,
                    winner(matchup, rule, seed, [trials])[0] != 0,
                    winner(matchup, rule, seed, PLAN.looks(trials))[0] != 0,
                ]
            row(scores, rule, trials, *(wrong / logs).tolist())

    print("\nThe right winner, when A leads by half a standard deviation")
    row("trials each", "t-test", "conclusion", "until settled", "trials that it took")
    for trials in SIZES:
        right = np.zeros(4)
        for seed in range(logs // 4):
            matchup = defense.Matchup(*SCORES["normal"](trials) + np.array([[0.5], [0]]))
            test = stats.ttest_ind(matchup.a, matchup.b)
            early, took = winner(matchup, "mean", seed, PLAN.looks(trials))
            right += [
                test.pvalue <= ERROR_RATE and test.statistic > 0,
                winner(matchup, "mean", seed, [trials])[0] > 0,
                early > 0,
                took,
            ]
        *shares, took = (right / (logs // 4)).tolist()
        row(trials, *shares, round(took))


def concluded(a, b, rule, **options):
    """The winner that `rayx.defend` names, without the time that its vote takes."""
    table = pd.concat([a.assign(who="A"), b.assign(who="B")], ignore_index=True)
    if "trial" in table:
        table["trial"] = table.groupby(
            [c for c in ("who", "search", "trial") if c in table]
        ).ngroup()
    settings = DefendSettings.parse(group="who", **options)
    ((_, given),) = _pairs([from_frame(table, "log")], ("A", "B"), "loss", settings)
    pair = _on_equal_terms(given, "min", settings)[0]
    matchup = matchup_of(pair, "min", 9, paired=False)
    levels = level(ERROR_RATE), level(ERROR_RATE, extensions=1)
    over_trials = stats.ttest_ind(matchup.a, matchup.b, equal_var=False).pvalue <= levels[0]
    return over_trials, conclude(given, pair, matchup, rule, 9, settings, levels)["winner"]


def on_searches():
    """Each log is a pair out of a pool of searches. The rules `mean` and `best` take turns."""
    print("\nWinners between identical contenders, and right ones when A's loss is lower by 0.1")
    row("searcher", "trials each", "log", "false, t-test", "false", "right, t-test", "right")
    for name, (search, forms) in SEARCHERS.items():
        if name not in (arguments.only or [name]):
            continue
        random = np.random.default_rng(0)
        size = arguments.searches * (10 if name == "random" else 1)
        whole = [search(max(forms)[0], seed) for seed in range(size)]
        for trials, form in forms:
            pool = [own[own.get("trial", own.index) < trials] for own in whole]
            pool = [own.sort_values("loss") if form == "sorted" else own for own in pool]
            options, count = {"at": 9} if form == "--at 9" else {}, 5 if form == "5 searches" else 1
            false, right = [], []
            for number in range(arguments.pairs):
                drawn = random.choice(len(pool), (2, count), replace=False)
                a, b = (pd.concat(pool[n].assign(search=n) for n in side) for side in drawn)
                t_test, winner = concluded(a, b, ("mean", "best")[number % 2], **options)
                false.append([t_test, winner is not None])
                if number % 4 == 0:
                    t_test, winner = concluded(a.assign(loss=a.loss - 0.1), b, "mean", **options)
                    right.append([t_test, winner == "A"])
            row(name, trials, form, *np.mean(false, 0).tolist(), *np.mean(right, 0).tolist())


def on_models():
    """The plain test is a paired t-test over rows at 5%, which for the AUC is DeLong's."""
    print("\nWinners between two fitted models, by the number of test samples: rayx (plain test)")
    row("models", "metric", *SAMPLES)
    for name, (draw, metrics) in models.PAIRS.items():
        for metric in metrics:
            cells, random = [], np.random.default_rng(0)
            for samples in SAMPLES:
                named = np.zeros(2)
                for _ in range(arguments.tests):
                    a, b = draw(random, samples, metric)
                    gaps = terms(metric, a) - terms(metric, b)
                    plain = abs(gaps.mean()) > 1.96 * gaps.std(ddof=1) / np.sqrt(samples)
                    own = difference(metric, a, b, level(ERROR_RATE)).p <= level(ERROR_RATE)
                    named += [own, plain]
                cells.append("{:.1%} ({:.1%})".format(*named / arguments.tests))
            row(name, metric, *cells)


def on_data_sets():
    """Five seeds on each data set. Scales span a factor of 100, and A's lead varies around 0."""
    print("\nWinners between methods that are equal on average, but differ by data set")
    row("data sets", "a t-test over all pairs", "conclusion")
    random, settings = np.random.default_rng(0), DefendSettings.parse(group="who")
    for count in (6, 10, 20):
        named = np.zeros(2)
        design = pd.MultiIndex.from_product([["A", "B"], range(count), range(5)])
        table = design.to_frame(index=False, name=["who", "dataset", "seed"])
        for _ in range(arguments.tests):
            values = 10 + random.normal(size=(2, count, 1)) + random.normal(0, 0.3, (2, count, 5))
            values *= 10 ** random.uniform(-1, 1, (count, 1))
            log = from_frame(table.assign(loss=values.ravel()), "log")
            ((_, pair),) = _pairs([log], ("A", "B"), "loss", settings)
            found = by_data_set(pair, ["dataset", "seed"], "min", settings, level(ERROR_RATE))
            plain = stats.ttest_rel(*values.reshape(2, -1)).pvalue <= ERROR_RATE
            named += [plain, found["conclusion"]["winner"] is not None]
        row(count, *(named / arguments.tests).tolist())


if "models" in (arguments.only or ["models"]):
    on_models()
if "data-sets" in (arguments.only or ["data-sets"]):
    on_data_sets()
if "scores" in (arguments.only or ["scores"]):
    on_independent_scores()
on_searches()
