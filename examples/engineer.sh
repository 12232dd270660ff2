#!/usr/bin/env bash
# An engineer with a Tune folder and a claim: does Adam really beat SGD?
set -euo pipefail

# A stand-in for last month's experiment, with made-up losses.
python - >tune.log 2>&1 <<'PYTHON'
import math
import random
from pathlib import Path

import rayx
from ray import tune


def train(config):
    best = {"adam": -3, "sgd": -2}[config["optimizer"]]
    return {"loss": 0.3 + 0.05 * (math.log10(config["lr"]) - best) ** 2 + random.gauss(0, 0.02)}


with rayx.ray_session():
    tune.Tuner(
        train,
        param_space={"optimizer": tune.grid_search(["adam", "sgd"]), "lr": tune.loguniform(1e-4, 1e-1)},
        tune_config=tune.TuneConfig(num_samples=40, reuse_actors=True),
        run_config=tune.RunConfig(name="last-month", storage_path=str(Path("results").resolve())),
    ).fit()
PYTHON

rayx defend results/last-month --group optimizer --compare adam sgd --metric loss
rayx analyze results/last-month --group optimizer --compare adam sgd --metric loss --report claim.html
