"""The NLL over r of a deep ensemble: one network, trained from several seeds.

python benchmarks/r_curve.py pneumoniamnist cifar100
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import rayx

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="+")
parser.add_argument("--model", default="cnn")
parser.add_argument("--members", type=int, default=5)
args = parser.parse_args()


def over_splits(records, count=20):
    """The held-out samples are dealt anew into val and test. For each deal, the r that is chosen,
    and the test NLL above r = 1's: at that r, at the r of least validation NLL, and tempered.
    """
    outputs = np.stack([np.concatenate([r.reference("val"), r.reference("test")]) for r in records])
    labels = np.concatenate([records[0].labels(split) for split in ("val", "test")])
    for seed in range(count):
        order = np.random.default_rng(seed).permutation(len(labels))
        parts = np.split(order, [len(records[0].labels("val"))])
        found = rayx.analyze_ensemble(*((outputs[:, rows], labels[rows]) for rows in parts))
        least = found.curve["test_nll"][np.argmin(found.curve["val_nll"])]
        losses = found.test["ensemble"]["nll"], least, found.test["tempered"]["nll"]
        yield found.r, *np.subtract(losses, found.test["mixture"]["nll"])


shown = (-np.inf, -1, 0, 0.5, 1, 2, np.inf)
print(
    "| data | chosen r | at it | "
    + " | ".join(f"r = {r:g}" for r in shown)
    + " | mean member | best member |"
)
for data in args.data:
    with tempfile.TemporaryDirectory() as scratch:
        folders = [
            rayx.train(args.model, data, f"{scratch}/{seed}", seed=seed).out
            for seed in range(args.members)
        ]
        found = rayx.analyze(folders).ensemble
        again = np.array([*over_splits([rayx.open_run(folder).record for folder in folders])])
    curve = dict(zip(found.curve["r"], found.curve["test_nll"], strict=True))
    losses = [found.test["ensemble"]["nll"], *(curve[r] for r in shown)]
    losses += [found.test[name]["nll"] for name in ("mean_member", "best_member")]
    print(
        f"| {Path(data).stem} | {found.r:g} | "
        + " | ".join(f"{loss:.3f}" for loss in losses)
        + " |"
    )
    outside = np.sum((again[:, 0] < 0) | (again[:, 0] > 1))
    print(
        f"  20 splits: {again[:, 1:].mean(0).round(4)}; r outside [0, 1] in {outside}", flush=True
    )
