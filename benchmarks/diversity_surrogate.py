"""Spearman's ρ between distance and similarity, over pairs of held-out cells of a trained pool.

python benchmarks/diversity_surrogate.py runs/pool
"""

import argparse

import numpy as np
import pandas as pd
import torch
from scipy.spatial.distance import pdist, squareform
from scipy.stats import spearmanr

import rayx
from rayx.nas import NB201, AccuracySurrogate, DiversitySurrogate
from rayx.nas.nb201 import OPERATIONS
from rayx.nas.surrogates import similarity

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "pool", help="a run of `rayx nes --method nes-rs`, which has no disconnected cell"
)
parser.add_argument("--splits", type=int, default=20)
args = parser.parse_args()
torch.set_num_threads(1)

run, space = rayx.open_run(args.pool), NB201()
trials = run.trials[run.trials["val_accuracy"].notna()].drop_duplicates("key")
alike = similarity(run.record.stack("val_log_probs").of(trials["trial"])[:].argmax(2))
graphs, accuracy = [space.graph(cell) for cell in trials["cell"]], trials["val_accuracy"].to_numpy()
choices = np.array([[OPERATIONS.index(name) for name in space.parse(c)] for c in trials["cell"]])
print(f"{len(trials)} cells; validation accuracy {np.quantile(accuracy, [0, 0.5, 1]).round(3)}")

rows = []
for seed in range(args.splits):
    test, train = np.split(np.random.default_rng(seed).permutation(len(graphs)), [len(graphs) // 5])
    known, held = [graphs[at] for at in train], [graphs[at] for at in test]
    predicted = AccuracySurrogate(known, accuracy[train], seed=seed).predict(held)[:, None]
    distances = {
        "embedding": pdist(
            DiversitySurrogate(known, alike[np.ix_(train, train)], seed=seed).embed(held)
        ),
        "edit distance": pdist(choices[test], "hamming"),
        "difference in predicted accuracy": pdist(predicted),
    }
    truth = squareform(alike[np.ix_(test, test)], checks=False)
    rows.append({name: spearmanr(d, truth).statistic for name, d in distances.items()})
print(pd.DataFrame(rows).agg(["mean", "std"]).T.round(3))
