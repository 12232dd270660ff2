"""Every method of `rayx rashomon` at equal evaluations, on one core and without Ray's start-up.

    python benchmarks/methods.py --model mlp --data fashion-mnist --out runs/methods

At each ε, each baseline's setting is the one with most validation ambiguity under the first seed.
Retraining and AWP run once. Finished runs are kept in --out, so the script can be run again, and
also on other data: table.csv and ambiguity.png there cover all the sets.
"""

import argparse
import json
import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from ray.tune.search import Searcher

import rayx
from rayx.cluster.evaluations import Evaluation
from rayx.commands.rashomon.log import RoundLog
from rayx.commands.rashomon.methods import method_of
from rayx.commands.rashomon.problem import planned, problem_of
from rayx.commands.rashomon.results import RashomonSet
from rayx.commands.rashomon.settings import RashomonSettings
from rayx.jobs.attempt import Attempt
from rayx.jobs.writing import write_reference
from rayx.runs import Record

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", required=True)
parser.add_argument("--data", required=True)
parser.add_argument("--out", required=True, type=Path)
parser.add_argument("--weights")
parser.add_argument("--budget", type=int, default=640)
parser.add_argument("--epsilons", type=float, nargs="+", default=[0.05, 0.03, 0.01])
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--retrainings", type=int, default=20)
parser.add_argument("--awp", type=int, default=45, help="pairs of a sample and a class")
parser.add_argument("--only", nargs="+", help="of the searches and dropouts, only these")
parser.add_argument("--settings", type=json.loads, default={}, help="for all methods, as JSON")
args = parser.parse_args()
torch.set_num_threads(1)
torch.set_flush_denormal(True)

CHOICES = {
    "coverage": [{}],
    "coverage, unscaled": [{"temperature_scaling": False}],
    "diverse": [{"dim": 8}, {"dim": 64}, {"dim": 8, "sigma": 0.2}],
    "gaussian-dropout": [{"dropout_on": "units"}, {"dropout_on": "weights"}],
    "bernoulli-dropout": [{"dropout_on": "units"}, {"dropout_on": "weights"}],
}
EQUAL_COUNT, KEPT = 20, 100
runs = args.out / Path(args.data).stem
weights = args.weights or runs / "reference"
if not args.weights and not Record.is_at(weights):
    rayx.train(args.model, args.data, weights, post_hoc=False, samples=False)


class Here:
    """The pool's one method that calibration uses."""

    def __init__(self, objective):
        self.objective = objective

    def call(self, method, each):
        return [getattr(self.objective, method)(*arguments) for arguments in each]


def search(**options):
    """The run's record. Its seconds include the method's own preparations."""
    options["method"] = options["method"].partition(",")[0]
    folder = runs / ",".join(f"{key}={value}" for key, value in sorted(options.items()))
    if not (folder / "summary.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        shared = {"post_hoc": False, "samples": False, "fitness_samples": 8000, **args.settings}
        method = method_of(RashomonSettings.parse(**shared, **options))
        inputs = {"weights": weights, "data": args.data, "val": None, "test": None, "ood": None}
        with Attempt(folder, "rashomon", resume=False) as attempt:
            plan = planned(args.model, inputs, method, attempt, False, check=False)
            reference, problem = problem_of(*plan, method, None, False)
            start = time.process_time()
            objective = method.objective(problem)
            measured = method.calibrate(Here(objective))
            outputs = objective.reference().outputs
            writer = attempt.begin(
                lambda w: (
                    write_reference(w, reference, outputs, method.settings) | {"search": measured}
                ),
                {},
                {},
            )
            log = RoundLog(writer, problem, KEPT, lambda *_: None)
            rounds = method.rounds(measured, problem, log.feedback)
            predicted = outputs["val_log_probs"].argmax(1)
            contested = np.zeros(len(predicted), bool)
            while (round_ := rounds.suggest("trial")) != Searcher.FINISHED:
                done = []
                for number, config in enumerate(round_["candidates"], round_["first"]):
                    result = objective(config)
                    arrays = {k: v for k, v in result.items() if isinstance(v, np.ndarray)}
                    if result["member"]:
                        contested |= arrays["val_log_probs"].argmax(1) != predicted
                    scores = {k: v for k, v in result.items() if k not in arrays}
                    done.append(Evaluation(number, config, scores, arrays))
                log.arrived(done)
                log.add(done)
                rounds.on_trial_complete("trial", {"scores": [each.scores for each in done]})
            writer.finish(
                {"seconds": time.process_time() - start, "val_ambiguity": contested.mean()}
            )
    return Record(folder)


def measured(record, epsilon):
    limit = RashomonSet(record).limit("val", epsilon)
    found = RashomonSet(record, record.trials["trial"][record.trials["val_loss"] <= limit])
    measures, changed = found.measures(), found.changed
    holds = (
        (found.members["test_loss"] <= found.limit("test", epsilon)).to_numpy()
        if len(changed)
        else np.zeros(0, bool)
    )
    some = np.random.default_rng(0).permutation(len(changed))[:EQUAL_COUNT]
    return {
        "members": measures["members"],
        "hold %": 100 * holds.mean() if len(holds) else np.nan,
        "ambiguity %": 100 * measures["ambiguity"],
        f"of {EQUAL_COUNT}": 100 * changed[some].any(0).mean(),
        "of those that hold": 100 * changed[holds].any(0).mean(),
        "discrepancy %": 100 * measures["discrepancy"],
        **{key: measures[key] for key in ("vpr", "capacity")},
        "seconds": record.summary["seconds"],
    }


def best_setting(method, epsilon):
    first = {"method": method, "budget": args.budget, "epsilon": epsilon, "seed": 0}
    return max(CHOICES[method], key=lambda own: search(**first, **own).summary["val_ambiguity"])


def rows_at(epsilon):
    for method in args.only or CHOICES:
        own = best_setting(method, epsilon)
        for seed in range(args.seeds):
            record = search(method=method, budget=args.budget, epsilon=epsilon, seed=seed, **own)
            yield method, own, record
    if args.awp:
        yield "awp", {}, search(method="awp", budget=args.awp, epsilon=epsilon)
    if args.retrainings:
        widest = max(args.epsilons)
        yield "retrain", {}, search(method="retrain", budget=args.retrainings, epsilon=widest)


def plot(table):
    sets = table.groupby("data", sort=False)
    figure = Figure(figsize=(2.7 * len(sets) + 1.6, 3), layout="constrained")
    colours = {method: f"C{at}" for at, method in enumerate([*CHOICES, "awp", "retrain"])}
    lines = {}
    for ax, (data, rows) in zip(figure.subplots(1, len(sets), squeeze=False)[0], sets, strict=True):
        for method, part in rows.sort_values("ε").groupby("method"):
            style = {"color": colours[method], "markersize": 4}
            (lines[method],) = ax.plot(part["ε"], part["ambiguity %"], "o-", **style)
        ax.set(title=data, xlabel="ε", xticks=sorted(set(table["ε"])), ylim=(0, None))
        ax.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("ambiguity on test data, %")
    names = [method for method in colours if method in lines]
    figure.legend([lines[name] for name in names], names, loc="outside right center", frameon=False)
    figure.savefig(args.out / "ambiguity.png", dpi=110)


rows = [
    {"data": runs.name, "ε": epsilon, "method": method, "setting": json.dumps(own)}
    | measured(record, epsilon)
    for epsilon in args.epsilons
    for method, own, record in rows_at(epsilon)
]
means = pd.DataFrame(rows).groupby(["data", "ε", "method", "setting"], sort=False).mean()
means.to_csv(runs / "table.csv")
print(means.round(3).to_string())
table = pd.concat(map(pd.read_csv, sorted(args.out.glob("*/table.csv"))))
table.to_csv(args.out / "table.csv", index=False)
plot(table)
