"""`CMAESSearcher` beside Optuna's TPE and CMA-ES, each with its defaults.

python benchmarks/hpo.py lcbench DIR   # DIR holds YAHPO Gym's LCBench surrogate
python benchmarks/hpo.py asha DIR      # the same tasks, stopped early by successive halving
python benchmarks/hpo.py bbob
python benchmarks/hpo.py mixed CSV     # CSV is the table of NAS-Bench-201
python benchmarks/hpo.py speed
"""

import argparse
import json
import math
import os
import time
from collections import defaultdict, deque
from pathlib import Path

import numpy as np
import pandas as pd
from ray import tune
from ray.tune.search import sample

from rayx.searchers import CMAESSearcher, PlainCMAESSearcher


class Optuna:
    """A sampler behind the calls of a Tune searcher. Branches of a choice are conditional."""

    def __init__(self, space, sampler, objectives=1):
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.study = optuna.create_study(
            sampler=sampler(optuna), directions=["minimize"] * objectives
        )
        self.space, self.trials = space, {}

    def suggest(self, name):
        self.trials[name] = self.study.ask()
        return self.drawn(self.space, "", self.trials[name])

    def drawn(self, part, path, trial):
        if isinstance(part, dict):
            return {key: self.drawn(item, f"{path}/{key}", trial) for key, item in part.items()}
        if isinstance(part, sample.Categorical):
            index = trial.suggest_categorical(path, range(len(part.categories)))
            return self.drawn(part.categories[index], f"{path}/{index}", trial)
        if not isinstance(part, sample.Domain):
            return part
        log = isinstance(part.get_sampler(), sample.LogUniform)
        if isinstance(part, sample.Integer):
            return trial.suggest_int(path, part.lower, part.upper - 1, log=log)
        return trial.suggest_float(path, part.lower, part.upper, log=log)

    def on_trial_result(self, name, result):
        self.trials[name].report(result["loss"], result["training_iteration"])

    def on_trial_complete(self, name, result):
        self.study.tell(self.trials.pop(name), result["loss"])


SEARCHERS = {
    "rayx": lambda space, seed: CMAESSearcher(space, "loss", "min", seed=seed),
    "rayx, last reports": lambda space, seed: CMAESSearcher(
        space, "loss", "min", seed=seed, time_attr=None
    ),
    "rayx, plain": lambda space, seed: PlainCMAESSearcher(space, "loss", "min", seed=seed),
    "TPE": lambda space, seed: Optuna(
        space, lambda o: o.samplers.TPESampler(seed=seed, constant_liar=True)
    ),
    "Optuna's CMA-ES": lambda space, seed: Optuna(
        space, lambda o: o.samplers.CmaEsSampler(seed=seed)
    ),
    "random": lambda space, seed: Optuna(space, lambda o: o.samplers.RandomSampler(seed=seed)),
}


def best_so_far(searcher, loss, trials, in_flight=1):
    running, losses = deque(), []
    for number in range(trials + in_flight - 1):
        if number < trials:
            running.append((str(number), searcher.suggest(str(number))))
        if number >= in_flight - 1:
            name, config = running.popleft()
            losses.append(loss(config))
            searcher.on_trial_complete(name, {"loss": losses[-1]})
    return np.minimum.accumulate(losses)


def best_under_halving(searcher, loss, trials, rungs=(2, 6, 18, 52)):
    """ASHA's rule: at each rung, only the best third of the trials so far goes on."""
    seen = defaultdict(list)
    for name in map(str, range(trials)):
        config = searcher.suggest(name)
        for epoch in rungs:
            result = {"loss": loss(config, epoch), "training_iteration": epoch}
            behind = seen[epoch] and result["loss"] > np.quantile(seen[epoch], 1 / 3)
            seen[epoch].append(result["loss"])
            if behind or epoch == rungs[-1]:
                break
            searcher.on_trial_result(name, result)
        searcher.on_trial_complete(name, result)
    return min(seen[rungs[-1]])


LCBENCH = {
    "batch_size": tune.lograndint(16, 513),
    "learning_rate": tune.loguniform(1e-4, 0.1),
    "momentum": tune.uniform(0.1, 0.99),
    "weight_decay": tune.uniform(1e-5, 0.1),
    "num_layers": tune.randint(1, 6),
    "max_units": tune.lograndint(64, 1025),
    "max_dropout": tune.uniform(0, 1),
}


def lcbench_tasks(folder):
    """Minus the validation accuracy, for each task. Its `outputs` also have the seconds, first."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = onnxruntime.InferenceSession(folder / "model.onnx", options)
    codes = json.loads((folder / "encoding.json").read_text())["OpenML_task_id"]
    names = json.loads((folder / "config_space.json").read_text())["hyperparameters"][0]["choices"]

    def task(code):
        def outputs(configs, epoch=52):
            numbers = np.float32([[epoch, *(own[name] for name in LCBENCH)] for own in configs])
            tasks = np.full((len(configs), 1), code, np.int32)
            return model.run(None, {"x_cat": tasks, "x_cont": numbers})[0]

        def loss(config, epoch=52):
            return -float(outputs([config], epoch)[0, 1])

        loss.outputs = outputs
        return loss

    return [task(codes[name]) for name in names]


def show(title, scores):
    """`scores` are (tasks, seeds), and higher is better."""
    print(title)
    for name, own in scores.items():
        lead = np.subtract(scores["rayx"], own)
        error = math.sqrt(lead.var(1, ddof=1).mean() / lead.size)
        ahead = f"ahead on {sum(lead.mean(1) > 0)} of {len(lead)}"
        versus = f"rayx {lead.mean():+.2f} ± {error:.2f}, {ahead}"
        print(f"  {name:20} {np.mean(own):7.2f}  {versus * (name != 'rayx')}", flush=True)


def lcbench(folder, seeds):
    tasks = lcbench_tasks(folder)
    for in_flight, others in ((1, ["rayx, plain", "random"]), (8, [])):
        curves = {
            name: -np.array(
                [
                    [
                        best_so_far(SEARCHERS[name](LCBENCH, 100 * at + seed), loss, 100, in_flight)
                        for seed in seeds
                    ]
                    for at, loss in enumerate(tasks)
                ]
            )
            for name in ["rayx", "TPE", *others]
        }
        for trials in (30, 100):
            scores = {name: curve[..., trials - 1] for name, curve in curves.items()}
            show(f"Accuracy after {trials} trials, {in_flight} in flight", scores)


def asha(folder, seeds):
    tasks = lcbench_tasks(folder)
    scores = {
        name: [
            [
                -best_under_halving(SEARCHERS[name](LCBENCH, 100 * at + seed), loss, 100)
                for seed in seeds
            ]
            for at, loss in enumerate(tasks)
        ]
        for name in ("rayx", "rayx, last reports", "TPE", "random")
    }
    show("Accuracy of the best trial that ran to the end, of 100", scores)


def bbob_run(name, function, instance):
    """Digits of precision after 1,000 evaluations: −log₁₀ of the distance from the optimum."""
    import cocoex

    problem = cocoex.BareProblem("bbob", function, 10, instance)
    space = {f"x{at}": tune.uniform(-5, 5) for at in range(10)}
    searcher = SEARCHERS[name](space, 100 * function + instance)
    best = best_so_far(searcher, lambda config: problem(list(config.values())), 1000)[-1]
    return -math.log10(max(best - problem.best_value(), 1e-8))


def bbob(_, seeds):
    scores = {
        name: [[bbob_run(name, function, 1 + seed) for seed in seeds] for function in range(1, 25)]
        for name in ("rayx", "Optuna's CMA-ES")
    }
    show("Digits of precision on BBOB's 24 functions in 10 dimensions", scores)
    print("  lead by function:", np.subtract(*scores.values()).mean(1).round(1).tolist())


MIXED = {
    "lr": tune.loguniform(1e-5, 1),
    "dropout": tune.uniform(0, 0.8),
    "layers": tune.randint(1, 9),
    "activation": tune.choice(range(4)),
    "norm": tune.choice(range(3)),
    "schedule": tune.choice(range(5)),
    "optimizer": tune.choice(
        [
            {"kind": 0, "a": tune.uniform(0, 1)},
            {"kind": 1, "a": tune.uniform(0, 1), "b": tune.uniform(0, 1)},
            {"kind": 2},
        ]
    ),
}


def mixed_task(number):
    """A made-up loss, in which the best learning rate depends on the optimizer."""
    random = np.random.default_rng(number)
    offsets, best = random.random((4, 5)), random.uniform(0.1, 0.9, 9)

    def loss(config):
        optimizer = config["optimizer"]
        taken = [config["activation"], config["norm"], config["schedule"], optimizer["kind"]]
        return (
            offsets[range(4), taken].sum()
            + 8 * (1 + math.log10(config["lr"]) / 5 - best[optimizer["kind"]]) ** 2
            + 2 * (config["dropout"] / 0.8 - best[3]) ** 2
            + 2 * abs(config["layers"] / 8 - best[4])
            + sum(
                2 * (optimizer[k] - b) ** 2
                for k, b in zip("ab", best[5:], strict=False)
                if k in optimizer
            )
        )

    return loss


def nb201_task(file):
    table = pd.read_csv(file)
    cells = table["arch"].str.findall(r"(\w+)~").map(tuple)
    accuracy = dict(zip(cells, table["cifar10_val"], strict=True))
    operations = sorted({operation for cell in cells for operation in cell})
    space = {f"edge{at}": tune.choice(operations) for at in range(6)}
    return space, lambda config: -accuracy[tuple(config.values())]


def mixed(file, seeds):
    space, loss = nb201_task(file)
    for title, own, tasks in (
        (
            "Minus the loss on 20 made-up tasks with ranges, choices and branches",
            MIXED,
            map(mixed_task, range(20)),
        ),
        ("Accuracy on NAS-Bench-201, which has only choices, in 20 repeats", space, [loss] * 20),
    ):
        tasks = list(tasks)
        curves = {
            name: -np.array(
                [
                    [
                        best_so_far(SEARCHERS[name](own, 100 * at + seed), task, 100)
                        for seed in seeds
                    ]
                    for at, task in enumerate(tasks)
                ]
            )
            for name in ("rayx", "TPE", "random")
        }
        for trials in (30, 100):
            show(f"{title}, {trials} trials", {n: c[..., trials - 1] for n, c in curves.items()})


def speed(*_):
    for name in ("rayx", "TPE"):
        loss, ends = mixed_task(0), []
        best_so_far(
            SEARCHERS[name](MIXED, 0),
            lambda config: ends.append(time.perf_counter()) or loss(config),  # noqa: B023
            1100,
        )
        ms = 1e3 * np.diff(ends)[-100:]
        print(f"{name}: after 1,000 trials, {ms.mean():.1f} ms a trial, and {ms.max():.1f} at most")


if __name__ == "__main__":
    kinds = {each.__name__: each for each in (lcbench, asha, bbob, mixed, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    kinds[args.kind](args.data, range(args.seeds))
