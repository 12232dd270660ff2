"""The models and data that the runs in tests/runs/format-1 were made with. Never change them."""

import numpy as np
import pandas as pd
import torch
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import nn

INPUTS = ["income", "debt", "town"]


def loans():
    random, count = np.random.RandomState(0), 600
    table = pd.DataFrame(random.normal(size=(count, 2)).round(2), columns=INPUTS[:2])
    table["town"] = pd.Categorical([f"t{at}" for at in random.randint(12, size=count)])
    table["young"] = random.random_sample(count) < 0.5
    table["income"] -= 0.5 * table.young
    score = 2 * table.income - table.debt + random.logistic(size=count)
    split = np.resize(["train", "train", "train", "val", "test"], count)
    return table.assign(repaid=(score > 0) * 1, split=split)


def pipeline():
    """Its weights are set, and not fitted, so that it is the same in every scikit-learn."""
    steps = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    model = make_pipeline(steps, LogisticRegression(fit_intercept=False))
    model.fit(loans()[INPUTS], loans().repaid)
    model[-1].coef_ = np.array([[*np.linspace(-0.2, 0.2, 12), 2, -1]])
    return model


def arrays(task):
    random = np.random.RandomState(1)
    x = random.normal(size=(360, 3)).astype(np.float32)
    y = 2 * x[:, :2] + random.normal(size=(360, 2))
    y = {"classification": (y[:, 0] > 0) * 1, "regression": y[:, 0], "multilabel": (y > 0) * 1}[
        task
    ]
    parts = {"train": slice(280), "val": slice(280, 320), "test": slice(320, None)}
    return {name: (x[rows], y[rows]) for name, rows in parts.items()}


def network(config=None):
    return nn.Sequential(nn.Linear(3, 6), nn.ReLU(), nn.Linear(6, 2))


def trainable(config):
    from ray import tune

    import rayx

    torch.manual_seed(0)
    model, data = network(), arrays("classification")
    data = {name: tuple(map(torch.tensor, pair)) for name, pair in data.items()}
    optimizer = torch.optim.Adam(model.parameters(), config["lr"])
    for _ in range(20):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(data["train"][0]), data["train"][1]).backward()
        optimizer.step()
    for split in ("val", "test"):
        rayx.log_predictions(model(data[split][0]), data[split][1], split)
    rayx.log_weights(model)
    loss = nn.functional.cross_entropy(model(data["val"][0]), data["val"][1])
    tune.report({"val_loss": loss.item()})
