"""Every method of `rayx rashomon` at equal evaluations, on one core and without Ray's start-up.

    python benchmarks/methods.py --model mlp --data fashion-mnist --out runs/methods

Each baseline's setting is chosen by its validation ambiguity in a short pilot. Retraining and AWP
have no seed to vary, and run once. Finished runs are kept in --out, so the script can be run again.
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
from rayx.jobs.attempt import Attempt
from rayx.jobs.multiplicity.log import Log
from rayx.jobs.multiplicity.methods import method_of
from rayx.jobs.multiplicity.problem import set_up
from rayx.jobs.training import write_reference
from rayx.runs import Record
from rayx.runs.rashomon import RashomonSet
from rayx.settings import RashomonSettings

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", required=True)
parser.add_argument("--data", required=True)
parser.add_argument("--out", required=True, type=Path)
parser.add_argument("--weights")
parser.add_argument("--budget", type=int, default=640)
parser.add_argument("--pilot", type=int, default=80)
parser.add_argument("--epsilons", type=float, nargs="+", default=[0.05, 0.03, 0.01])
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--retrainings", type=int, default=20)
parser.add_argument("--awp", type=int, default=45, help="pairs of a sample and a class")
parser.add_argument("--settings", type=json.loads, default={}, help="for all methods, as JSON")
args = parser.parse_args()
torch.set_num_threads(1)
torch.set_flush_denormal(True)

CHOICES = {
    "coverage": [{}],
    "diverse": [{"dim": 8}, {"dim": 64}, {"dim": 8, "sigma": 0.2}],
    "gaussian-dropout": [{"dropout_on": "units"}, {"dropout_on": "weights"}],
    "bernoulli-dropout": [{"dropout_on": "units"}, {"dropout_on": "weights"}],
}
EQUAL_COUNT, KEPT = 20, 100
weights = args.weights or args.out / "reference"
if not args.weights and not Record.is_at(weights):
    rayx.train(args.model, args.data, weights, post_hoc=False, samples=False)


class Here:
    """The pool's one method that calibration uses."""

    def __init__(self, objective):
        self.objective = objective

    def call(self, method, each):
        return [getattr(self.objective, method)(*arguments) for arguments in each]


def search(name, **options):
    """The run's record, and its seconds with the method's own preparations."""
    folder = args.out / name
    if not (folder / "summary.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        shared = {"post_hoc": False, "samples": False, "fitness_samples": 8000, **args.settings}
        method = method_of(RashomonSettings.parse(**shared, **options))
        inputs = {"weights": weights, "data": args.data, "val": None, "test": None, "ood": None}
        with Attempt(folder, "rashomon", resume=False) as attempt:
            reference, problem = set_up(args.model, inputs, method, attempt, False)
            start = time.process_time()
            objective = method.objective(problem)
            measured = method.calibrate(Here(objective))
            outputs = objective.reference()["outputs"]
            writer = attempt.begin(
                lambda w: (
                    write_reference(w, reference, None, outputs, method.settings)
                    | {"search": measured}
                ),
                {},
                {},
            )
            log = Log(writer, problem, KEPT, lambda *_: None)
            rounds = method.rounds(measured, problem, reference.classes, log.feedback)
            while (round_ := rounds.suggest("trial")) != Searcher.FINISHED:
                done = []
                for number, config in enumerate(round_["candidates"], round_["first"]):
                    result = objective(config)
                    arrays = {k: v for k, v in result.items() if isinstance(v, np.ndarray)}
                    done.append(
                        (
                            number,
                            config,
                            {k: v for k, v in result.items() if k not in arrays},
                            arrays,
                        )
                    )
                log.arrived(done)
                log.add(done)
                rounds.on_trial_complete("trial", {"scores": [each[2] for each in done]})
            writer.finish({"seconds": time.process_time() - start})
    return Record(folder)


def on_validation(record):
    kept = record.stack("val_log_probs")
    return (
        np.mean((kept[:].argmax(2) != record.reference("val").argmax(1)).any(0)) if len(kept) else 0
    )


def measured(record, epsilon):
    limit = RashomonSet(record).limit("val", epsilon)
    found = RashomonSet(record, record.trials["trial"][record.trials["val_loss"] <= limit])
    measures, changed = found.measures(), found.predicted != found.reference_predicted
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


def report(rows):
    table = pd.DataFrame(rows).groupby(["ε", "method"], sort=False).mean()
    (args.out / "table.txt").write_text(table.round(3).to_string())
    table.to_csv(args.out / "table.csv")
    figure = Figure(figsize=(5, 3.4), layout="constrained")
    ax = figure.add_subplot(xlabel="ε", ylabel="ambiguity, %", xticks=args.epsilons)
    for method, part in table.reset_index().sort_values("ε").groupby("method"):
        ax.plot(part["ε"], part["ambiguity %"], "o-", label=method)
    ax.legend(fontsize=8)
    figure.savefig(args.out / "ambiguity.png")


best, rows = {}, []
for method, choices in CHOICES.items():
    pilot = {"method": method, "budget": args.pilot, "seed": 99, "epsilon": args.epsilons[0]}
    piloted = len(choices) > 1 and args.pilot
    scores = (
        [
            on_validation(search(f"pilot-{method}-{n}", **pilot, **own))
            for n, own in enumerate(choices)
        ]
        if piloted
        else [0]
    )
    best[method] = choices[np.argmax(scores)]
    print(method, best[method], np.round(scores, 3), flush=True)
for epsilon in args.epsilons:
    for seed in range(args.seeds):
        for method, own in best.items():
            record = search(
                f"{method}-{epsilon}-{seed}",
                method=method,
                budget=args.budget,
                epsilon=epsilon,
                seed=seed,
                **own,
            )
            rows.append({"ε": epsilon, "method": method, **measured(record, epsilon)})
    if args.awp:
        record = search(f"awp-{epsilon}", method="awp", budget=args.awp, epsilon=epsilon)
        rows.append({"ε": epsilon, "method": "awp", **measured(record, epsilon)})
    if args.retrainings:
        record = search(
            "retrain", method="retrain", budget=args.retrainings, epsilon=max(args.epsilons)
        )
        rows.append({"ε": epsilon, "method": "retrain", **measured(record, epsilon)})
    report(rows)
print((args.out / "table.txt").read_text())
