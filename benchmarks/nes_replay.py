"""The methods of `rayx nes`, replayed many times on one trained pool.

    python benchmarks/nes_replay.py runs/pool --data fashion-mnist --cache runs/replay

Candidates are the pool's cells, and proxies are the members. Further seeds that a method asks for
are trained, and kept in the cache with each replay's result, so the script can be run again.
A proxy that is stopped counts as a quarter of a training.
"""

import argparse
import json
import multiprocessing
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import rayx
from rayx.commands.nes.job import prepare_trainer
from rayx.commands.nes.settings import NESSettings
from rayx.data import read_data
from rayx.models.training import JUDGED_AFTER
from rayx.nas import NB201
from rayx.nas.methods import run_method
from rayx.nas.search import Search, Trained
from rayx.settings import MethodSettings

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("pool", help="a run of `rayx nes --method nes-rs --no-final`")
parser.add_argument("--data", required=True)
parser.add_argument("--cache", required=True, type=Path)
parser.add_argument("--replays", type=int, default=40)
parser.add_argument("--processes", type=int, default=2)
parser.add_argument(
    "--methods",
    nargs="+",
    metavar="METHOD:BUDGET[:SAVING TO TURN OFF]…",
    default=[
        "surrogate:26",
        "surrogate:20:zero_cost:stop_early",
        "surrogate:56",
        "accuracy-only:26",
        "diversity-only:26",
        "nes-re:20",
        "nes-re:40",
        "nes-rs:20",
        "nes-rs:40",
        "deep-ensemble:40",
        "random:5",
    ],
)
args = parser.parse_args()
torch.set_num_threads(1)
torch.set_flush_denormal(True)

run, space = rayx.open_run(args.pool), NB201()
settings = NESSettings.parse(**run.manifest["settings"] | {"post_hoc": False})
task = prepare_trainer(read_data(args.data), "nb201", space, settings, settings.seed)
pool = run.trials[run.trials["val_accuracy"].notna()].set_index("key")
zero_cost = cache(task.zero_cost)
labels = {split: task.splits[split].labels for split in ("val", "test")}


def cached(name, compute):
    file = args.cache / f"{name}.npz"
    if not file.exists():
        partial = file.with_name(f"{name}.{multiprocessing.current_process().pid}.npz")
        np.savez(partial, **compute())
        partial.replace(file)
    return dict(np.load(file))


def train(training):
    epochs = task.train(training)
    try:
        while True:
            next(epochs)
    except StopIteration as end:
        return end.value.arrays


@cache
def outputs(training):
    key = space.graph(training.cell).key
    if training.repeat:
        return cached(f"{key}-{training.repeat}", lambda: train(training))
    names = ("val_log_probs", "test_log_probs")
    return {name: run.record.stack(name).of([pool["trial"][key]])[0] for name in names}


def replay(contender, seed):
    method, budget, *without = contender.split(":")
    own = {"method": method, "budget": budget, "ensemble_size": settings.ensemble_size}
    own |= dict.fromkeys(without, False)
    search = Search(
        space, MethodSettings.parse(**own, final=False, seed=seed), pool["cell"].tolist(), zero_cost
    )
    steps, done = run_method(search, assessed=False), []
    try:
        step = next(steps)
        while True:
            for training in step.trainings:
                own = Trained.of(
                    len(done), training, outputs(training)["val_log_probs"], labels["val"]
                )
                early = (
                    None if training.repeat else pool["early_loss"][space.graph(training.cell).key]
                )
                done.append(replace(own, early_loss=early))
            step = steps.send(done[: step.wait_for])
    except StopIteration as end:
        members = [outputs(done[number].training) for number in end.value.members]
    mixture = rayx.generalized_mean([member["test_log_probs"] for member in members], r=1)
    losses = -mixture[np.arange(len(mixture)), labels["test"]]
    accuracy = np.mean(mixture.argmax(1) == labels["test"])
    shares = np.array([JUDGED_AFTER if own.stopped else 1 for own in done])
    seconds = pool["eval_seconds"][[space.graph(own.training.cell).key for own in done]]
    return {
        "losses": losses,
        "accuracy": accuracy,
        "trainings": shares.sum(),
        "seconds": shares @ seconds,
    }


def result(contender, seed):
    return cached(f"{contender.replace(':', '-')}-{seed}", lambda: replay(contender, seed))


def interval(differences):
    margin = 1.96 * differences.std(ddof=1) / np.sqrt(len(differences))
    return f"{differences.mean():+.4f} ± {margin:.4f}"


if __name__ == "__main__":
    args.cache.mkdir(parents=True, exist_ok=True)
    jobs = [(contender, seed) for seed in range(args.replays) for contender in args.methods]
    with multiprocessing.get_context("spawn").Pool(args.processes) as processes:
        results = processes.starmap(result, jobs, chunksize=1)
    rows = [
        {
            "method": name,
            "seed": seed,
            "nll": float(found["losses"].mean()),
            "accuracy": float(found["accuracy"]),
            "trainings": float(found["trainings"]),
            "seconds": float(found["seconds"]),
        }
        for (name, seed), found in zip(jobs, results, strict=True)
    ]
    table = pd.DataFrame(rows)
    table.to_csv(args.cache / "replays.csv", index=False)
    count = len(args.methods)
    losses = {
        name: np.stack([r["losses"] for r in results[at::count]])
        for at, name in enumerate(args.methods)
    }
    print(
        table.groupby("method", sort=False)[["trainings", "seconds", "nll", "accuracy"]]
        .mean()
        .round(4)
    )
    for a in (name for name in args.methods if name.startswith("surrogate")):
        for b in (name for name in args.methods if not name.startswith("surrogate")):
            gap = losses[a] - losses[b]
            found = rayx.defend(
                table,
                group="method",
                compare=(a, b),
                metric="nll",
                mode="min",
                pair_by="seed",
                params="method",
            )
            verdicts = {
                "vote": found.verdict,
                "share": round(found.share, 3),
                "split": found.split["verdict"],
            }
            print(
                f"{a} − {b}: over test samples {interval(gap.mean(0))}, over replays "
                f"{interval(gap.mean(1))}, {json.dumps(verdicts)}"
            )
