"""How often is a winner named between identical contenders, and between different ones? Simulated.

python benchmarks/false_winners.py
"""

import argparse

import numpy as np
from scipy import stats

from rayx.analysis import defense
from rayx.analysis.conclusion import level, weigh
from rayx.defense.spec import Spec

KAPPA, DELTA, GROUPS, ERROR_RATE = 11, 0.2, 5, 0.05
SIZES = (10, 20, 50, 110, 200)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--logs", type=int, default=2000)
logs = parser.parse_args().logs
random = np.random.default_rng(0)
SCORES = {
    "normal": lambda n: random.normal(size=(2, n)),
    "a fifth diverge": lambda n: np.where(
        random.random((2, n)) < 0.2, -30, -random.lognormal(size=(2, n))
    ),
}
PLAN = Spec.model_construct(until_settled=True, kappa=KAPPA)


def winner(contest, rule, seed, looks):
    """1 for A, -1 for B and 0 for neither, from a sweep that stops at the first settled look."""
    for size in looks:
        evidence = weigh(contest.sample(lambda _: np.arange(size)), rule, KAPPA, seed)  # noqa: B023
        if evidence.p <= level(ERROR_RATE, len(looks)):
            return np.sign(evidence.t), size
    return 0, looks[-1]


def row(*cells):
    print(
        "| " + " | ".join(f"{c:.1%}" if isinstance(c, float) else str(c) for c in cells) + " |",
        flush=True,
    )


print("A winner either way, between identical contenders")
row("scores", "rule", "trials each", "vote", "(K, R) split", "conclusion", "until settled")
for scores, rule in [*(("normal", rule) for rule in defense.RULES), ("a fifth diverge", "mean")]:
    for trials in SIZES:
        wrong = np.zeros(4)
        for seed in range(logs):
            contest = defense.Contest(*SCORES[scores](trials), paired=rule == "paired")
            share = defense.share(contest, rule, KAPPA, seed, draws=2000)
            wrong += [
                defense.vote(share, DELTA) != defense.UNDECIDED,
                len(set(defense.split(contest, rule, trials // GROUPS, GROUPS, seed))) == 1,
                winner(contest, rule, seed, [trials])[0] != 0,
                winner(contest, rule, seed, PLAN.looks(trials))[0] != 0,
            ]
        row(scores, rule, trials, *(wrong / logs).tolist())

print("\nThe right winner, when A leads by half a standard deviation")
row("trials each", "t-test", "conclusion", "until settled", "trials that it took")
for trials in SIZES:
    right = np.zeros(4)
    for seed in range(logs // 4):
        contest = defense.Contest(*SCORES["normal"](trials) + np.array([[0.5], [0]]))
        test = stats.ttest_ind(contest.a, contest.b)
        early, took = winner(contest, "mean", seed, PLAN.looks(trials))
        right += [
            test.pvalue <= ERROR_RATE and test.statistic > 0,
            winner(contest, "mean", seed, [trials])[0] > 0,
            early > 0,
            took,
        ]
    *shares, took = (right / (logs // 4)).tolist()
    row(trials, *shares, round(took))
