"""Scores for errors and for unfamiliar inputs around a good network, and HCM trained into it.

python benchmarks/unfamiliar.py --weights RESNET20.safetensors --data CIFAR10.npz --ood A.npz mnist
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from harness import race

import rayx
from rayx.analysis.quality import auroc
from rayx.analysis.uncertainty import ood_auroc
from rayx.data.ood import read_ood
from rayx.models.architecture import private_copy, seeded
from rayx.models.frozen import with_post_hoc
from rayx.models.reference import load_reference
from rayx.models.training import train_epochs
from rayx.nas.training import augment
from rayx.settings import TrainSettings
from rayx.trials.scores import score

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--weights", required=True)
parser.add_argument("--data", required=True)
parser.add_argument("--ood", nargs="+", required=True)
parser.add_argument("--epochs", type=int, default=4, help="for HCM; 0 leaves it out")
args = parser.parse_args()
torch.set_flush_denormal(True)

INPUTS = {"mean": "0.485,0.456,0.406", "std": "0.229,0.224,0.225"}
sources = {"data": args.data, "weights": args.weights}
reference = load_reference("resnet20", sources, TrainSettings.parse(**INPUTS))
splits, plain, rows = reference.splits, reference.predictor, {}
others = {
    Path(name).stem: read_ood(name, splits.test, None, None).take(slice(2000)) for name in args.ood
}


def scored(predictor, split):
    arrays = {name[2:]: own[None] for name, own in predictor.logged({"s": split.inputs}).items()}
    return score(predictor.task, lambda name: arrays.get(name, ()), 1, np.ones(1))


def note(model, predictor):
    test = scored(predictor, splits.test)
    wrong = test.predicted != splits.test.labels
    each = {name: scored(predictor, split).scores for name, split in others.items()}
    for name, own in test.scores.items():
        areas = {other: ood_auroc(own, each[other][name]) for other in others}
        row = {"accuracy": 1 - wrong.mean(), "errors": auroc(own, wrong), **areas}
        rows[model, name] = row | {"mean": np.mean(list(areas.values()))}


with tempfile.TemporaryDirectory() as scratch:
    run = rayx.rashomon("resnet20", out=f"{scratch}/run", budget=10, **sources, **INPUTS).out
    chosen = rayx.predict(run, splits.val.inputs[:8], f"{scratch}/out.csv").unfamiliar_score
    print("The default for unfamiliar inputs:", chosen)
note("pretrained", full := with_post_hoc(plain, splits.train))
few = splits.test.inputs[:512]
seconds = race({"plain": lambda: plain.outputs(few), "all": lambda: full.logged({"s": few})}, 7)
print(f"With every score, it takes {seconds['all'] / seconds['plain']:.2f}× the plain time")

# The paper's optimizer, augmentation and mixup, but from the pretrained weights and for few epochs.
for name, mixup in {"HCM": 0, "HCM mix": 0.2}.items() if args.epochs else ():
    recipe = {"optimizer": "heavy-ball", "lr": 0.02, "weight_decay": 5e-4, "batch_size": 128}
    settings = TrainSettings.parse(head="hcm", mixup=mixup, epochs=args.epochs, **recipe)
    with seeded(0):
        own = replace(plain, model=private_copy(plain.model)).with_hcm(splits.train)
        list(train_epochs(own, splits.train, settings, lambda batch: augment(batch, full=False)))
    note(name, own)
print((100 * pd.DataFrame(rows).T).round(1).to_string())
