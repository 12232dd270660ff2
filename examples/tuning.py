"""An ordinary Tune experiment under ASHA. Only the two lines with `rayx.log_` are for rayx.

python tuning.py    # trains small networks on scikit-learn's digits, into results/digits
"""

from pathlib import Path

import numpy as np
import torch
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from sklearn.datasets import load_digits
from torch import nn

import rayx


def data():
    digits = load_digits()
    x, y = (digits.data / 16).astype("f4"), digits.target
    rows = np.random.default_rng(0).permutation(len(y)).reshape(3, -1)
    return {
        name: (x[own], y[own]) for name, own in zip(("train", "val", "test"), rows, strict=True)
    }


def build(config):
    width = config["width"]
    return nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Dropout(0.2), nn.Linear(width, 10))


def train(config):
    torch.manual_seed(config["width"] + config.get("seed", 0))
    splits = {name: tuple(map(torch.tensor, pair)) for name, pair in data().items()}
    model, (x, y) = build(config), splits.pop("train")
    kind = {"adam": torch.optim.Adam, "rmsprop": torch.optim.RMSprop}[config["optimizer"]]
    optimizer = kind(model.parameters(), config["lr"])
    for _ in range(9):
        model.train()
        for rows in torch.randint(len(y), (40, 32)):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
        model.eval()
        for name, (inputs, labels) in splits.items():
            rayx.log_predictions(model(inputs), labels, split=name)
        rayx.log_weights(model)
        loss = nn.functional.cross_entropy(model(splits["val"][0]), splits["val"][1])
        tune.report({"loss": loss.item()})


def space():
    return {
        "optimizer": tune.choice(["adam", "rmsprop"]),
        "lr": tune.loguniform(1e-3, 1e-1),
        "width": tune.randint(32, 256),
    }


if __name__ == "__main__":
    np.random.seed(0)
    with rayx.ray_session():
        tune.Tuner(
            train,
            param_space=space(),
            tune_config=tune.TuneConfig(
                scheduler=ASHAScheduler(metric="loss", mode="min", max_t=9, reduction_factor=3),
                num_samples=40,
                max_concurrent_trials=1,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig("digits", str(Path("results").resolve()), verbose=0),
        ).fit()
