"""The shares that `rayx analyze` gives to hyperparameters, on functions whose shares are known.

python benchmarks/importance.py [--repeats N]
"""

import argparse

import numpy as np
import pandas as pd

import rayx


def additive(x):
    """With a choice between three, and a little noise."""
    return 12 * (x[0] - 0.5) ** 2 + 1.5 * x[1] + (x[2] > 2 / 3) + 0.2 * np.sin(1e4 * x[3] * x[4])


def ishigami(x):
    a, b, c = 2 * np.pi * (x[:3] - 0.5)
    return np.sin(a) + 7 * np.sin(b) ** 2 + 0.1 * c**4 * np.sin(a)


TOTAL_EFFECTS = {
    additive: [144 / 180, 2.25 / 12, 2 / 9, 0, 0],
    ishigami: [0.5576, 0.4424, 0.2437, 0, 0],
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=20)
    repeats, random, rows = parser.parse_args().repeats, np.random.default_rng(0), []
    for function, effects in TOTAL_EFFECTS.items():
        true = dict(zip("abcde", np.divide(effects, sum(effects)), strict=True))
        for trials in np.repeat([30, 100, 300], repeats):
            table = pd.DataFrame((x := random.random((5, trials))).T, columns=list(true))
            if function is additive:
                table["c"] = np.array(["x", "y", "z"])[(3 * x[2]).astype(int)]
            found = rayx.analyze(table.assign(loss=function(x)), metric="loss", mode="min")
            for own in found.importance:
                share, (low, high) = true[own["parameter"]], own["interval"]
                row = {"error": abs(own["share"] - share), "covered": low <= share <= high}
                row = row | {"found": own["matters"]} if share else {"false": own["matters"]}
                rows.append({"function": function.__name__, "trials": trials} | row)
    print(
        pd.DataFrame(rows)
        .set_index(["function", "trials"])
        .astype(float)
        .groupby(level=[0, 1])
        .mean()
        .round(3)
    )
