"""Error detection and out-of-distribution AUROC of HCM and the baselines, and HCM's inference time.

python benchmarks/uncertainty.py --data fashion-mnist --ood mnist
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
import torch
from harness import race

import rayx
from rayx.data import read_data

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", required=True)
parser.add_argument("--ood", nargs="+", required=True)
parser.add_argument("--model", default="cnn")
parser.add_argument("--epochs", type=int)
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--mixup", type=float, default=0.2)
args = parser.parse_args()
torch.set_num_threads(1)
torch.set_flush_denormal(True)

KINDS = {"softmax": {}, "HCM": {"head": "hcm"}, "HCM mix": {"head": "hcm", "mixup": args.mixup}}
data, rows = read_data(args.data), {}


def note(name, seed, folders):
    """The runs' scores on each foreign set in turn."""
    for ood in args.ood:
        for folder in folders if len(folders) > 1 or len(args.ood) > 1 else ():
            rayx.uncertainty(folder, data, ood=ood)
        found = rayx.analyze(folders, order=1)
        accuracy = (
            found.ensemble.test["ensemble"]["accuracy"]
            if found.ensemble
            else rayx.open_run(folders[0]).summary.test_accuracy
        )
        for score, quality in found.uncertainty["scores"].items():
            row = rows.setdefault(
                (name, score, seed), {"accuracy": accuracy, "errors": quality["test_auroc"]}
            )
            row[Path(ood).stem] = quality["ood_auroc"]


with tempfile.TemporaryDirectory() as scratch:
    for seed in range(args.seeds):
        for kind, options in KINDS.items():
            out = f"{scratch}/{kind}-{seed}"
            rayx.train(
                args.model, data, out, ood=args.ood[0], epochs=args.epochs, seed=seed, **options
            )
            note(kind, seed, [out])
    note(
        "ensemble of the softmax models",
        0,
        [f"{scratch}/softmax-{seed}" for seed in range(args.seeds)],
    )
    plain, hcm = (
        rayx.open_run(f"{scratch}/{kind}-0").reference.load() for kind in ("softmax", "HCM mix")
    )
    batch = rayx.open_run(f"{scratch}/softmax-0").preprocess(data.splits["test"].inputs[:128])

table = pd.DataFrame(rows).T
table["mean OOD"] = table.iloc[:, 2:].mean(axis=1)
print((100 * table.groupby(level=[0, 1], sort=False).agg(["mean", "std"])).round(1).to_string())
with torch.no_grad():
    seconds = race(
        {
            "plain": lambda: plain(batch).softmax(1).max(1),
            "hcm": lambda: ((out := hcm.read(batch)).prediction, out.u),
        },
        200,
    )
print(
    f"A prediction with its u takes {seconds['hcm'] / seconds['plain']:.3f}× the plain model's time"
)
