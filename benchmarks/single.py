"""How much of an ensemble's gain in test loss `rayx export --single` keeps.

python benchmarks/single.py digits RESULTS      # the Tune folder that examples/tuning.py wrote
python benchmarks/single.py IMAGES.npz FOLDER   # searches small CNNs into FOLDER first

The loss of the exported file is measured here, in plain torch. The image set is cut down to 4,000
training, 2,000 validation and 4,000 test images.
"""

import argparse
import runpy
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from ray import tune
from torch import nn

import rayx
from rayx.data import read_data


def images(name):
    splits = read_data(name).splits
    x, y = np.asarray(splits["train"].inputs), splits["train"].labels
    test = np.asarray(splits["test"].inputs)[:4000], splits["test"].labels[:4000]
    parts = {"train": (x[:4000], y[:4000]), "val": (x[4000:6000], y[4000:6000]), "test": test}
    return {name: (x / np.float32(255), y) for name, (x, y) in parts.items()}


def build(config):
    width = config["width"]
    return nn.Sequential(
        *(nn.Conv2d(1, width, 5, 2), nn.ReLU(), nn.Conv2d(width, 2 * width, 3, 2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(50 * width, 64), nn.ReLU(), nn.Linear(64, 10)),
    )


def train(config, data):
    torch.manual_seed(int(1e7 * config["lr"]))
    splits = {name: tuple(map(torch.tensor, pair)) for name, pair in data.items()}
    model, (x, y) = build(config), splits.pop("train")
    optimizer = torch.optim.AdamW(model.parameters(), config["lr"], weight_decay=config["decay"])
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, config["lr"], total_steps=600)
    for rows in torch.randint(len(y), (600, 64)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
        schedule.step()
    for name, (inputs, labels) in splits.items():
        rayx.log_predictions(model(inputs), labels, name)
    rayx.log_weights(model)
    tune.report(
        {"loss": nn.functional.cross_entropy(model(splits["val"][0]), splits["val"][1]).item()}
    )


def searched(name, folder):
    data = images(name)
    space = {
        "lr": tune.loguniform(1e-3, 3e-2),
        "decay": tune.loguniform(1e-3, 0.3),
        "width": tune.randint(6, 17),
    }
    rayx.search(
        tune.with_parameters(train, data=data), space, folder, budget=16, resume_if_exists=True
    )
    return build, data


def digits():
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "tuning.py"))
    return example["build"], example["data"]()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("folder")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    model, data = digits() if args.data == "digits" else searched(args.data, args.folder)
    x, y = map(torch.tensor, data["test"])
    for seed in range(args.seeds):
        with tempfile.TemporaryDirectory() as folder:
            began, file = time.perf_counter(), f"{folder}/one.pt2"
            found = rayx.export(
                args.folder, file, model=model, data=data, single=True, seed=seed
            ).single
            own = nn.functional.cross_entropy(torch.export.load(file).module()(x), y).item()
        best, together = found["test"]["best_member"], found["test"]["ensemble"]
        print(
            f"{found['method']} of {found['members']}: {own:.4f}, best trial {best:.4f}, ensemble "
            f"{together:.4f}. It keeps {(best - own) / (best - together):.0%}, and took "
            f"{time.perf_counter() - began:.0f} s."
        )
