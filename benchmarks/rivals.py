"""`CMAESSearcher` against Optuna's TPE, GPSampler and NSGA-II: for one objective, for two, and
under a constraint.

python benchmarks/rivals.py HPO --cache FOLDER [--seeds N] [--only NAME ...] [--half dev|held-out]

HPO holds `tables/`, grids of HPOBench and HPOLib as Parquet files, and `lcbench/`. The rivals'
trials are kept in the cache, since GPSampler takes long. rayx's constants are chosen on the half
`dev`. The rivals get the logarithm of HPOLib's losses and of every cost; rayx gets them as they
are.
"""

import argparse
import json
import time
import warnings
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from hpo import LCBENCH, Optuna, lcbench_tasks
from ray import tune
from threadpoolctl import threadpool_limits

from rayx.searchers import CMAESSearcher

TRIALS, LOOKS = 100, (30, 100)
DEV = ("australian", "vehicle", "naval_propulsion")
FEASIBLE = 0.1
"""The constraint lets in this share of the space: its cheapest configs."""
SAMPLERS = {
    "TPE": lambda o, seed: o.samplers.TPESampler(seed=seed),
    "GPSampler": lambda o, seed: o.samplers.GPSampler(seed=seed),
    "NSGA-II": lambda o, seed: o.samplers.NSGAIISampler(population_size=10, seed=seed),
}
KINDS = {"one": ["TPE", "GPSampler"], "two": [*SAMPLERS], "constrained": [*SAMPLERS]}


class Problem:
    """`measure(config, random)` gives the loss that a searcher sees, the true loss, and the cost.
    `whole` has the last two for the whole grid, or for many random configs.
    """

    logs_loss = False

    def scaled(self, pairs):
        """As the rivals see them, and as regrets are measured."""
        loss, cost = np.transpose(pairs)
        return np.column_stack([np.log(loss) if self.logs_loss else loss, np.log(cost)])

    @cached_property
    def limit(self):
        return float(np.quantile(self.whole[:, 1], FEASIBLE))

    def regret(self, kind, tried):
        """From the true (loss, cost) of the trials. 0 is the best that there is. For a loss, 1 is
        the median config; for a hypervolume, it is none.
        """
        whole, own = self.scaled(self.whole), self.scaled(tried)
        if kind == "two":
            low, high = whole.min(0), np.quantile(whole, 0.9, axis=0)
            return 1 - area((own - low) / (high - low)) / area((whole - low) / (high - low))
        if kind == "constrained":
            whole, own = (each[each[:, 1] <= np.log(self.limit)] for each in (whole, own))
        best, median = np.quantile(whole[:, 0], [0, 0.5])
        return min(1, (own[:, 0].min(initial=np.inf) - best) / (median - best))


def area(points):
    """What (n, 2) points dominate, up to (1, 1)."""
    x, y = np.minimum(points[np.argsort(points[:, 0])], 1).T
    return np.diff(x, append=1) @ (1 - np.minimum.accumulate(y))


class Table(Problem):
    """Numbers are ordered levels. A trial has one of the table's seeds, at random."""

    group = "tables"

    def __init__(self, file):
        table, self.name = pd.read_parquet(file), file.stem.partition("-")[2]
        self.is_dev, self.logs_loss = self.name in DEV, "model_size" in table
        seeds = table.filter(like="val_")
        self._losses = seeds.to_numpy(float) if self.logs_loss else 1 - seeds.to_numpy(float)
        cost = table["model_size" if self.logs_loss else "train_time"]
        self.whole = np.column_stack([self._losses.mean(1), cost])
        configs = table.iloc[:, : table.columns.get_loc(seeds.columns[0])]
        levels = configs.apply(lambda own: pd.factorize(own, sort=True)[0])
        self._rows = {row: at for at, row in enumerate(levels.itertuples(False, None))}
        self.space = {
            name: tune.randint(0, own.nunique())
            if own.dtype.kind in "if"
            else tune.choice(range(own.nunique()))
            for name, own in configs.items()
        }

    def measure(self, config, random):
        row = self._rows[tuple(config.values())]
        return random.choice(self._losses[row]), *self.whole[row]


class LCBench(Problem):
    """The cost is the time of training. There is no grid, so a regret may be below 0."""

    group, space = "LCBench", LCBENCH

    def __init__(self, number, task):
        self.name, self.is_dev, self._task = f"lcbench-{number}", number % 2 == 0, task

    def measure(self, config, random):
        seconds, accuracy = self._task.outputs([config])[0, :2].tolist()
        return 100 - accuracy, 100 - accuracy, max(seconds, 1)

    @cached_property
    def whole(self):
        """Half of the values lie on a bound, which this surrogate often rewards."""
        random, count = np.random.default_rng(0), 30_000
        drawn = {}
        for name, own in LCBENCH.items():
            values = own.sample(size=count, random_state=random)
            ends = random.choice([values.min(), values.max()], count)
            drawn[name] = np.where(random.random(count) < np.linspace(0, 1, count), ends, values)
        seconds, accuracy = self._task.outputs(pd.DataFrame(drawn).to_dict("records"))[:, :2].T
        return np.column_stack([100 - accuracy, np.maximum(seconds, 1)]).astype(float)


def with_rayx(problem, kind, seed):
    metric, mode = (["loss", "cost"], ["min", "min"]) if kind == "two" else ("loss", "min")
    limits = [f"cost <= {problem.limit}"] * (kind == "constrained")
    searcher = CMAESSearcher(problem.space, metric, mode, constraints=limits, seed=seed)
    return searcher.suggest, lambda name, loss, cost: searcher.on_trial_complete(
        name, {"loss": loss, "cost": cost}
    )


def with_optuna(name, problem, kind, seed):
    rival = Optuna(problem.space, lambda o: SAMPLERS[name](o, seed), 1 + (kind == "two"))

    def tell(name, *pair):
        (loss, cost), trial = problem.scaled([pair])[0].tolist(), rival.trials.pop(name)
        if kind == "constrained":
            trial.set_constraint("cost", cost - np.log(problem.limit))
        rival.study.tell(trial, [loss, cost] if kind == "two" else loss)

    return rival.suggest, tell


def search(problem, seed, suggest, tell):
    """The true (loss, cost) of each trial, and the searcher's own seconds of CPU."""
    random, tried, seconds = np.random.default_rng(seed), [], 0
    for name in map(str, range(TRIALS)):
        began = time.process_time()
        config = suggest(name)
        suggested = time.process_time()
        seen, *true = problem.measure(config, random)
        measured = time.process_time()
        tell(name, seen, true[1])
        seconds += suggested - began + time.process_time() - measured
        tried.append(true)
    return {"tried": tried, "seconds": seconds}


def result(name, problem, kind, seed, cache):
    if name == "rayx":
        return search(problem, seed, *with_rayx(problem, kind, seed))
    if not (file := cache / f"{problem.name}-{kind}-{name}-{seed}.json").exists():
        found = search(problem, seed, *with_optuna(name, problem, kind, seed))
        file.write_text(json.dumps(found))
    return json.loads(file.read_text())


def problems(folder, every):
    tasks = list(enumerate(lcbench_tasks(folder / "lcbench")))[::every]
    tables = sorted(folder.glob("tables/*.parquet"))
    return [*map(Table, tables), *(LCBench(*each) for each in tasks)]


def show(rows):
    """The mean regrets in percent, and rayx's lead over the best rival with its standard error."""
    table = pd.DataFrame(rows)
    for key, part in table.groupby(["kind", "group", "half", "trials"]):
        each = 100 * part.pivot(index=["problem", "seed"], columns="searcher", values="regret")
        means = " ".join(f"{name} {value:5.2f} " for name, value in each.mean().items())
        if len(rivals := each.mean().drop("rayx", errors="ignore")) and "rayx" in each:
            lead = each[rivals.idxmin()] - each["rayx"]
            means += f" lead {lead.mean():+.2f} ± {lead.sem():.2f}"
        print(*(f"{own!s:11}" for own in key), means)
    print(table.pivot_table("seconds", "kind", "searcher").round(2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=4, help="for a table; LCBench has one")
    parser.add_argument("--every", type=int, default=3, help="take every Nth task of LCBench")
    parser.add_argument("--only", nargs="+", default=["rayx", *SAMPLERS])
    parser.add_argument("--kinds", nargs="+", default=list(KINDS))
    parser.add_argument("--half", choices=["dev", "held-out"])
    args, rows = parser.parse_args(), []
    args.cache.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    import torch

    torch.set_num_threads(1)
    threadpool_limits(1)
    chosen = problems(args.data, args.every)
    for seed in range(args.seeds):
        for at, problem in enumerate(chosen):
            half = "dev" if problem.is_dev else "held-out"
            if args.half not in (None, half) or (seed and problem.group == "LCBench"):
                continue
            for kind in args.kinds:
                for name in (own for own in args.only if own in ("rayx", *KINDS[kind])):
                    found = result(name, problem, kind, 100 * at + seed, args.cache)
                    row = {"kind": kind, "group": problem.group, "half": half, "seed": seed}
                    row |= {"problem": problem.name, "searcher": name, "seconds": found["seconds"]}
                    rows += [
                        row | {"trials": n, "regret": problem.regret(kind, found["tried"][:n])}
                        for n in LOOKS
                    ]
    show(rows)
