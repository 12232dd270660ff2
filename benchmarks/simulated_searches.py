"""Searches of a made-up loss, as plain tables that do not say which searcher made them."""

import numpy as np
import optuna
import pandas as pd
from ray import tune

from rayx.searchers import CMAESSearcher

optuna.logging.set_verbosity(optuna.logging.ERROR)
SPACE = {
    "lr": tune.loguniform(1e-5, 1),
    "decay": tune.loguniform(1e-6, 1e-1),
    "dropout": tune.uniform(0, 0.8),
    "layers": tune.randint(1, 7),
}
RUNGS = (1, 3, 9)


def loss(config, random):
    misses = [
        np.log10(config["lr"]) + 2,
        (np.log10(config["decay"]) + 4) / 2,
        4 * (config["dropout"] - 0.2),
        (config["layers"] - 4) / 3,
    ]
    return 0.3 + 0.2 * np.log1p(np.square(misses).sum()) + random.normal(0, 0.01)


def random_search(trials, seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "lr": 10 ** random.uniform(-5, 0, trials),
            "decay": 10 ** random.uniform(-6, -1, trials),
            "dropout": random.uniform(0, 0.8, trials),
            "layers": random.integers(1, 7, trials),
        }
    )
    return table.assign(loss=[loss(row, random) for row in table.to_dict("records")])


def tpe(trials, seed):
    random, rows = np.random.default_rng(seed), []
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    for _ in range(trials):
        trial = study.ask()
        config = {
            "lr": trial.suggest_float("lr", 1e-5, 1, log=True),
            "decay": trial.suggest_float("decay", 1e-6, 1e-1, log=True),
            "dropout": trial.suggest_float("dropout", 0, 0.8),
            "layers": trial.suggest_int("layers", 1, 6),
        }
        rows.append(config | {"loss": loss(config, random)})
        study.tell(trial, rows[-1]["loss"])
    return pd.DataFrame(rows)


def cmaes(trials, seed):
    random, rows = np.random.default_rng(seed), []
    searcher = CMAESSearcher(SPACE, "loss", "min", seed=seed)
    for number in map(str, range(trials)):
        config = searcher.suggest(number)
        rows.append(config | {"loss": loss(config, random)})
        searcher.on_trial_complete(number, rows[-1])
    return pd.DataFrame(rows)


def asha(trials, seed):
    """A random search in which a trial goes on from a rung if it is in the best third so far. There
    is a row for each rung that a trial reached.
    """
    random, rows, seen = np.random.default_rng([seed, 1]), [], {rung: [] for rung in RUNGS}
    for number, config in enumerate(random_search(trials, seed).to_dict("records")):
        own = []
        for rung in RUNGS:
            value = config["loss"] + 1 / rung + random.normal(0, 0.03)
            own.append(config | {"trial": number, "epoch": rung, "loss": value})
            seen[rung].append(value)
            if value > np.quantile(seen[rung], 1 / 3):
                break
        rows += [row | {"status": "finished" if rung == RUNGS[-1] else "pruned"} for row in own]
    return pd.DataFrame(rows)
