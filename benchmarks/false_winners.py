"""How often is A declared better than an identical B? A simulation with normal scores.

python benchmarks/false_winners.py
"""

import argparse

import numpy as np

from rayx.analysis import defense

KAPPA, DELTA, GROUPS = 11, 0.2, 5

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--logs", type=int, default=2000)
logs = parser.parse_args().logs
random = np.random.default_rng(0)
print("| rule | trials each | naive | vote | (K, R) split |\n|---|---|---|---|---|")
for rule in defense.RULES:
    for trials in (20, 50, 110, 200):
        wrong = np.zeros(3)
        for seed in range(logs):
            contest = defense.Contest(*random.normal(size=(2, trials)), paired=rule == "paired")
            wrong += [
                defense.beats(contest, rule),
                defense.vote(defense.share(contest, rule, KAPPA, seed), DELTA) == defense.BETTER,
                defense.split(contest, rule, trials // GROUPS, GROUPS, seed).all(),
            ]
        print(
            f"| {rule} | {trials} | " + " | ".join(f"{n / logs:.1%}" for n in wrong) + " |",
            flush=True,
        )
