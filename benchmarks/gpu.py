"""Whole searches and contests on one GPU: agreement with the CPU, throughput, and sharing.

It has not yet been run on one.

python benchmarks/gpu.py mnist.npz
"""

import argparse
import tempfile
from itertools import count
from pathlib import Path

import numpy as np

import rayx
from rayx.cluster.session import ray_session

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("--models", nargs="+", default=["mlp", "resnet20"])
parser.add_argument("--budget", type=int, default=160)
parser.add_argument("--cases", type=int, default=256)
args = parser.parse_args()

PLACES = {
    "1 on the GPU": {"evaluators": 1},
    "4 share the GPU": {"evaluators": 4},
    "10 on CPUs": {"evaluators": 10, "gpus_per_evaluator": 0},
}
folders = (Path(folder, str(n)) for folder in [tempfile.mkdtemp()] for n in count())

with ray_session():
    for model in args.models:
        weights = rayx.train(model, args.data, next(folders), epochs=2).out
        for method in ("coverage", "diverse"):
            first = None
            for place, resources in PLACES.items():
                # A convolutional network is too slow on CPUs for more than one generation.
                slow = model != "mlp" and "CPU" in place
                options = {"method": method, "budget": 10 if slow else args.budget, **resources}
                options |= {"fitness_samples": 4000, "sensitivity": False, "keep": 10}
                found = rayx.rashomon(model, args.data, next(folders), weights=weights, **options)
                losses = rayx.open_run(found.out).trials["val_loss"].to_numpy()
                first = losses if first is None else first
                print(
                    f"{model}, {method}, {place}: {found.evaluations / found.search_seconds:.1f} "
                    f"candidates/s, {found.members} of {found.evaluations} are members, ambiguity "
                    f"{found.ambiguity:.2%}; the first generation's losses differ from one GPU "
                    f"evaluator's by {np.abs(losses[:10] / first[:10] - 1).max():.1e}",
                    flush=True,
                )
        first = None
        for place, resources in PLACES.items():
            if model != "mlp" and "CPU" in place:
                continue
            limit = args.cases if model == "mlp" else args.cases // 8
            options = {"weights": weights, "limit": limit, "keep": 0, **resources}
            found = rayx.contest(model, args.data, next(folders), **options)
            costs = rayx.open_run(found.out).trials["val_divergence"].to_numpy()
            first = costs if first is None else first
            print(
                f"{model}, contest, {place}: {limit / found.search_seconds:.1f} cases/s, ambiguity "
                f"{found.ambiguity:.2%}; the median witness's divergence differs from one GPU "
                f"evaluator's by {np.nanmedian(np.abs(costs / first - 1)):.1e}",
                flush=True,
            )
