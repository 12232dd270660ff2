"""Runs each command that runs a model, as briefly as can be, and prints what tests compare."""

import json
import os
import sys

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import rayx
from rayx.data.loans import synthetic_loans

X, Y = load_digits(return_X_y=True)
IMAGES = {
    name: ((15 * X[at:900:3]).astype("u1").reshape(-1, 1, 8, 8), Y[at:900:3])
    for at, name in enumerate(("train", "val", "test"))
}
LOANS = synthetic_loans()[:900].assign(split=["train", "val", "test"] * 300)
COLUMNS = {"label": "outcome", "id_column": "applicant", "split_column": "split"}
CUDA = {"device": "cuda"}


def plant_faults():
    there = torch.ones(3, device="cuda")
    (there + torch.ones(3)).numpy()
    torch.ones(3)[there.long()]


def losses(summary):
    return rayx.open_run(summary.out).trials["val_loss"].tolist()


def around_a_network():
    weights = rayx.train("cnn", IMAGES, "cnn", epochs=6, lr=0.01, **CUDA).out
    given = {"model": "cnn", "data": IMAGES, "weights": weights, "post_hoc": False}
    # Its fixed layers and its candidates both run on two evaluators that share the GPU.
    shared = {"evaluators": 2, "gpus_per_evaluator": 0.5, "cpus_per_evaluator": 0.5}
    found = {
        name: losses(rayx.rashomon(**given, out=name, budget=20, depth=1, **options))
        for name, options in (("pool", shared), ("here", CUDA), ("cpu", {"device": "cpu"}))
    }
    found["device"] = rayx.open_run("pool").manifest["pool"]["device"]
    rayx.resume("here", data=IMAGES, budget=40, **CUDA)
    rayx.rashomon(**given, out="diverse", method="diverse", budget=8, dim=2, sigma=0.05, **CUDA)
    rayx.contest(**given, out="contest", limit=2, steps=2, depth=1, **CUDA)
    rayx.stability(**given, out="estimate", refits=0, **CUDA)
    rayx.uncertainty("here", IMAGES, ood=np.zeros((20, 1, 8, 8), "u1"), **CUDA)
    rayx.predict("here", IMAGES["test"], coverage=0.8, **CUDA)
    return found


def around_a_table():
    train = LOANS.query("split == 'train'")
    model = LogisticRegression(max_iter=500).fit(train[["age", "income", "debt"]], train["outcome"])
    rayx.audit(model, LOANS, "audit", protected="sex", refits=3, **COLUMNS, **CUDA)
    rayx.train("mlp", LOANS, "mlp", epochs=4, **COLUMNS, **CUDA)
    rayx.stability("mlp", LOANS, "refits", weights="mlp", refits=2, **CUDA)
    rayx.predict("refits", LOANS, **CUDA)


def of_trainings():
    flat = {
        name: ((x / 255).reshape(len(x), -1).astype("f4"), y) for name, (x, y) in IMAGES.items()
    }
    brief = {"budget": 5, "ensemble_size": 2, "proxy_epochs": 1, "final_epochs": 2}
    rayx.nes(flat, "nes", method="nes-rs", **brief, **CUDA)
    rayx.export("nes", "one.pt2", data=flat, single=True, steps=3, **CUDA)
    spec = {"model": "mlp", "data": flat, "metric": "val_loss", "mode": "min", "k": 1, "r": 2}
    spec["contenders"] = {name: {"lr": {"uniform": [1e-3, 3e-3]}, "epochs": 1} for name in "ab"}
    rayx.sweep(spec | {"kappa": 1, "train": {"post_hoc": False}}, "sweep", **CUDA)


if __name__ == "__main__":
    plant_faults()
    os.rename(log := os.environ["PRETENDED_GPU_LOG"], f"{log}.planted")  # noqa: PTH104
    answer = around_a_network()
    around_a_table()
    of_trainings()
    json.dump(answer, sys.stdout)
