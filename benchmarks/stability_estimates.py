"""The estimates of the chance that retraining changes a decision, against many real refits.

python benchmarks/stability_estimates.py --data FOLDER --truth FOLDER [NAME ...]

`--truth` is the `--out` of stability_models.py. An RMSE includes the noise of the truth itself, and
is taken over several draws from the spare refits.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from stability_models import BENCHMARK, PROBLEMS

from rayx import InputError
from rayx.analysis.stability import UNSTABLE, Prior, chance_outside
from rayx.analysis.tasks import Classification, Regression
from rayx.jobs.linearised import Linearised
from rayx.models.reference import fit, load_reference
from rayx.settings import TrainSettings


def reference_of(problem, data):
    splits = problem.read(data)
    model, sources, options = problem.fit(*splits["train"], 0), {"data": splits}, {}
    if isinstance(splits["train"][0], pd.DataFrame):
        tables = (x.assign(target=y) for x, y in splits.values())
        sources = dict(zip(("data", "val", "test"), tables, strict=True))
        options = {"label": "target"}
    settings = TrainSettings.parse(**options)
    return fit(load_reference(model, sources, settings), settings, progress=False)


def tasks_of(problem, arrays):
    """By a word for each, and the arrays as their outputs."""
    names = [name for name in arrays if name.endswith(("own", "truth", "spare"))]
    if problem.threshold is None:
        with np.errstate(divide="ignore"):
            return {"": Classification()}, {name: np.log(arrays[name]) for name in names}
    noise = rmse(arrays["val_own"], arrays["val_targets"])
    moved = Regression(("target",), tolerance=(noise,))
    tasks = {"tolerance": moved, "threshold": replace(moved, threshold=problem.threshold)}
    return tasks, {name: arrays[name][..., None, None] for name in names}


def rmse(found, true):
    return float(np.sqrt(np.mean((np.asarray(found) - true) ** 2)))


def judged(task, outputs, sigma):
    own, spare, random = outputs["test_own"], outputs["test_spare"], np.random.default_rng(0)
    true, changed = (
        task.changed(task.decide(each), task.decide(own)) for each in (outputs["test_truth"], spare)
    )
    true, orders = true.mean(0), [random.permutation(len(spare)) for _ in range(10)]
    margin, limits, unstable = task.margins(own, own), task.margin_limits(own), true >= UNSTABLE

    def shrunk(drawn):
        prior = Prior.fit(task, outputs["val_own"], outputs["val_spare"][drawn])
        return prior.chances(task, own, spare[drawn])

    row = {"churn": true.mean(), "unstable": unstable.mean()}
    row["shrunk 20"] = rmse([shrunk(order[:20]) for order in orders], true)
    for count in (20, 30):
        if count <= len(spare):
            row[f"count {count}"] = rmse([changed[order[:count]].mean(0) for order in orders], true)
    sigmas = np.median(np.abs(margin)) * np.geomspace(1e-3, 10, 300)
    row["margin"] = min(rmse(chance_outside(margin, each, limits), true) for each in sigmas)
    row["shrunk / margin"] = row["shrunk 20"] / row["margin"]
    if sigma is not None:
        flagged = (chances := chance_outside(margin, sigma, limits)) >= 0.02
        row |= {"one model": rmse(chances, true), "churn ratio": chances.mean() / true.mean()}
        row |= {"recall": flagged[unstable].mean(), "as many": flagged.sum() / unstable.sum()}
    return row


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", default=list(BENCHMARK))
parser.add_argument("--data", required=True, type=Path)
parser.add_argument("--truth", required=True, type=Path)
args = parser.parse_args()
for name in args.names:
    problem, arrays = PROBLEMS[name], dict(np.load(args.truth / f"{name}.npz"))
    try:
        reference = reference_of(problem, args.data)
    except InputError:  # rayx cannot move a forest.
        sigma, seconds = None, np.nan
    else:
        start = time.process_time()
        sigma = Linearised(reference).estimate(reference.splits.test)[1]
        seconds = time.process_time() - start
    print(f"{name}: one model {seconds:.1f} s, 20 refits {20 * arrays['seconds']:.1f} s of CPU")
    tasks, outputs = tasks_of(problem, arrays)
    for word, task in tasks.items():
        figures = (f"{key} {value:.3g}" for key, value in judged(task, outputs, sigma).items())
        print(f"  {word}", ", ".join(figures), flush=True)
