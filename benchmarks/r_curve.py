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
    curve = dict(zip(found.curve["r"], found.curve["test_nll"], strict=True))
    losses = [found.test["ensemble"]["nll"], *(curve[r] for r in shown)]
    losses += [found.test[name]["nll"] for name in ("mean_member", "best_member")]
    print(
        f"| {Path(data).stem} | {found.r:g} | "
        + " | ".join(f"{loss:.3f}" for loss in losses)
        + " |"
    )
    print(
        "  accuracy:", {name: round(m["accuracy"], 3) for name, m in found.test.items()}, flush=True
    )
