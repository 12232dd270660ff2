"""Five default models combined, on the standard splits of four UCI sets, beside Deep Ensembles.

python benchmarks/regression.py FOLDER --out runs/regression

FOLDER holds NAME.csv, whose last column is the target, and NAME.splits.json with the `test` rows of
each split. Finished trainings are kept in --out, so it can be stopped and run in parts.
"""

import argparse
import json
import logging
from pathlib import Path

import pandas as pd
import torch

import rayx
from rayx.runs import Record

# Lakshminarayanan et al. 2017: test RMSE and NLL.
PUBLISHED = {
    "concrete": (6.03, 3.06),
    "energy": (2.09, 1.38),
    "wine-red": (0.64, 0.94),
    "yacht": (1.58, 1.18),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--out", type=Path, required=True)
parser.add_argument("--sets", nargs="+", default=list(PUBLISHED))
parser.add_argument("--splits", type=int, default=20)
parser.add_argument("--models", type=int, default=5, help="1 will do for the scores")
args = parser.parse_args()
torch.set_num_threads(1)
logging.getLogger("rayx").setLevel(logging.ERROR)


def together(runs):
    combined = rayx.analyze(runs, uncertainty=False).ensemble
    return {
        "RMSE": combined.test["ensemble"]["rmse"],
        "NLL": combined.test["ensemble"]["nll"],
        "RMSE at r = 1": combined.test["mixture"]["rmse"],
        "NLL at r = 1": combined.test["mixture"]["nll"],
        "RMSE of one": combined.test["mean_member"]["rmse"],
    }


def measured(name, split):
    table = pd.read_csv(args.folder / f"{name}.csv")
    test = json.loads((args.folder / f"{name}.splits.json").read_text())["test"][split]

    def trained(seed, head="auto"):
        out = args.out / f"{name}-{split}-{head}-{seed}"
        if not Record.is_at(out):
            options = {"label": table.columns[-1], "task": "regression", "seed": seed, "head": head}
            # A post-hoc HCM head changes no prediction, and is judged on the first model alone.
            rayx.train(
                "mlp", table.drop(test), out, test=table.iloc[test], post_hoc=not seed, **options
            )
        return out

    runs = [trained(seed) for seed in range(args.models)]
    first, hcm = (rayx.analyze(run).uncertainty["scores"] for run in (runs[0], trained(0, "hcm")))
    return (together(runs) if len(runs) > 1 else {}) | {
        "RMSE of the first": first["sigma"]["rmse"],
        "RMSE with HCM": hcm["hcm"]["rmse"],
        "Spearman: Gaussian head": first["sigma"]["spearman"],
        "Spearman: HCM": hcm["hcm"]["spearman"],
        "Spearman: post-hoc HCM": first["hcm"]["spearman"],
    }


for name in args.sets:
    # A score that is the same for all samples has no correlation, and counts as 0.
    rows = pd.DataFrame([measured(name, split) for split in range(args.splits)]).fillna(0)
    print(f"{name}: Deep Ensembles have RMSE {PUBLISHED[name][0]} and NLL {PUBLISHED[name][1]}")
    for measure, values in rows.items():
        print(
            f"  {measure:26}{values.mean():7.3f} ± {values.sem():.3f}, {(values > 0).sum()} above "
            "0",
            flush=True,
        )
