"""HCM's σ beside a Gaussian head's: under noise that varies, and under a shift of the inputs.

python benchmarks/hcm_regression.py HOUSING.csv
"""

import sys
import tempfile

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

import rayx


def made_up(count, seed, shift=0):
    random = np.random.default_rng(seed)
    x = random.uniform(-2, 2, (count, 4)) + np.array([shift, 0, 0, 0])
    y = 5 + np.sin(2 * x[:, 0]) + x[:, 1] + (0.1 + 0.3 * x[:, 2] ** 2) * random.normal(size=count)
    return pd.DataFrame(x, columns=list("abcd")).assign(y=y)


housing = pd.read_csv(sys.argv[1]).rename(columns={"median_house_value": "y"}).dropna()
north = housing["latitude"] > 36
south = housing[~north].sample(frac=1, random_state=0)
PROBLEMS = {
    "synthetic": (made_up(6000, 0), made_up(2000, 1), made_up(2000, 2, shift=2)),
    "housing": (south[2000:], south[:2000], housing[north].drop(columns="ocean_proximity")),
}
print(
    "| data | head | samples | RMSE | ρ of σ with the error | 90% intervals hold | width | drift |"
)
with tempfile.TemporaryDirectory() as scratch:
    for name, (data, *new) in PROBLEMS.items():
        for head in ("gaussian", "hcm"):
            run = rayx.train(
                "mlp", data[new[1].columns], f"{scratch}/{name}-{head}", label="y", head=head
            ).out
            for kind, samples in zip(("alike", "shifted"), new, strict=True):
                found = rayx.predict(
                    run, samples, out := f"{scratch}/out.parquet", coverage=0.9, scale="sigma"
                )
                rows, promise = pd.read_parquet(out), found.coverage
                rho = spearmanr(rows["sigma"], abs(rows["label"] - rows["prediction"])).statistic
                print(
                    f"| {name} | {head} | {kind} | {found.rmse:,.5g} | {rho:.2f} | "
                    f"{promise['observed']:.1%} | {promise['mean_size']:,.6g} | "
                    f"{found.drift['drifted']} |"
                )
