"""Kendall's τ of the accuracy surrogate on the NAS-Bench-201 table, beside gradient boosting.

python benchmarks/accuracy_surrogate.py NB201.csv
"""

import argparse
import resource
import time

import numpy as np
import pandas as pd
import torch
from scipy.stats import kendalltau, rankdata
from sklearn.ensemble import GradientBoostingRegressor

from rayx.nas import NB201, AccuracySurrogate, Darts

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", help="with the columns arch and cifar10_val")
parser.add_argument("--splits", type=int, default=5)
args = parser.parse_args()
torch.set_num_threads(1)

table, space = pd.read_csv(args.table), NB201()
graphs, accuracy = [space.graph(cell) for cell in table["arch"]], table["cifar10_val"].to_numpy()
keys = np.array([graph.key for graph in graphs])
one_hot = pd.get_dummies(pd.DataFrame([space.parse(cell) for cell in table["arch"]])).to_numpy()
print(f"{len(table):,} cells, {len(set(keys)):,} distinct")

for size in (156, 781):
    rows = []
    for seed in range(args.splits):
        train, test = np.split(np.random.default_rng(seed).permutation(len(table)), [size])
        start = time.perf_counter()
        surrogate = AccuracySurrogate([graphs[at] for at in train], accuracy[train], seed=seed)
        row = {"fit seconds": time.perf_counter() - start}
        predicted = {"GAT": surrogate.predict(graphs)}
        for name, targets in (
            ("boosting", accuracy[train]),
            ("boosting on ranks", rankdata(accuracy[train])),
        ):
            boosting = GradientBoostingRegressor(n_estimators=300, subsample=0.8, random_state=seed)
            predicted[name] = boosting.fit(one_hot[train], targets).predict(one_hot)
        unseen = test[~np.isin(keys[test], keys[train])]
        for name, values in predicted.items():
            row[name] = kendalltau(values[test], accuracy[test]).statistic
            row[f"{name}, no equivalents"] = kendalltau(values[unseen], accuracy[unseen]).statistic
        rows.append(row)
    print(f"\n{size} training cells\n{pd.DataFrame(rows).agg(['mean', 'std']).T.round(3)}")

# DARTS has the larger graphs, and so sets the memory.
darts, random = Darts(), np.random.default_rng(0)
cells = [darts.sample(random) for _ in range(100_000)]
surrogate = AccuracySurrogate([darts.graph(cell) for cell in cells[:30]], random.random(30))
start = time.perf_counter()
surrogate.predict(map(darts.graph, cells))
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
print(f"\n100,000 DARTS cells scored in {time.perf_counter() - start:.0f} s; peak {peak:.2f} GB")
