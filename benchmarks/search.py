"""A whole search of 640 evaluations in fp32: rayx, a plain loop, and stock Tune with Optuna.

python benchmarks/search.py --data fashion-mnist

All get the same model, projection and σ₀. rayx runs with its defaults, so it also judges every
candidate on val, and a member on test with its HCM head. The plain loop makes only the train pass.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import cma
import numpy as np
import optuna
import torch
from harness import make_problem, race, watch
from plain import PlainObjective
from ray import tune
from ray.tune.search.optuna import OptunaSearch

import rayx
from rayx.cluster.session import quiet_ray, ray_session
from rayx.trainables.shipping import user_code_by_value

BUDGET, DIM, POPULATION = 640, 8, 10


def best_batch_size(objective):
    def evaluate_with(size):
        objective.batch_size = size
        objective(np.zeros(DIM))

    times = race(
        {size: lambda size=size: evaluate_with(size) for size in (512, 1024, 2048, 4096)}, 3
    )
    return min(times, key=times.get)


def plain_loop(problem, sigma):
    objective = PlainObjective(problem, 1024)
    objective.batch_size = best_batch_size(objective)
    strategy = cma.CMAEvolutionStrategy(np.zeros(DIM), sigma, {"seed": 1, "verbose": -9})
    start = time.perf_counter()
    for _ in range(BUDGET // POPULATION):
        candidates = strategy.ask()
        strategy.tell(candidates, [-objective.fitness(z) for z in candidates])
    return time.perf_counter() - start, "no"


class Candidate(tune.Trainable):
    def setup(self, config, problem):
        torch.set_flush_denormal(True)
        self.objective = PlainObjective(problem, 1024)

    def reset_config(self, config):
        return True

    def step(self):
        started = time.time()
        fitness, member = self.objective([self.config[f"z{i}"] for i in range(DIM)])
        return {
            "fitness": fitness,
            "member": member,
            "started": started,
            "ended": time.time(),
            "done": True,
        }


def stock_tune(problem, sigma, folder):
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space = {f"z{i}": tune.uniform(-1, 1) for i in range(DIM)}
    # Optuna's step size is a share of the range, and it starts from the middle.
    sampler = optuna.samplers.CmaEsSampler(
        sigma0=sigma / 2, popsize=POPULATION, n_startup_trials=0, seed=1
    )
    with ray_session(), quiet_ray(), user_code_by_value():
        results = tune.Tuner(
            tune.with_parameters(Candidate, problem=problem),
            param_space=space,
            tune_config=tune.TuneConfig(
                search_alg=OptunaSearch(sampler=sampler),
                metric="fitness",
                mode="max",
                num_samples=BUDGET,
                reuse_actors=True,
                max_concurrent_trials=torch.get_num_threads(),
            ),
            run_config=tune.RunConfig(
                storage_path=str(folder),
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    table = results.get_dataframe()
    return table["ended"].max() - table["started"].min(), table["member"].sum()


def main(data, with_tune, folder):
    weights = rayx.train("mlp", data, folder / "trained").weights
    command = [sys.executable, "-m", "rayx", "rashomon", "--model", "mlp", "--data", data, "--json"]
    output, whole, peak = watch(
        [
            *command,
            "--method",
            "diverse",
            "--weights",
            weights,
            "--out",
            folder / "run",
        ]
    )
    summary = json.loads(output)
    ours = summary["search_seconds"]
    print(
        f"command {whole:.1f} s, {whole - ours:.1f} s outside the search; {peak / 1e9:.2f} GB PSS"
    )
    print(f"{'rayx':28} {ours:6.1f} s  {summary['members']} members", flush=True)
    problem = make_problem("mlp", data, weights)
    torch.set_flush_denormal(True)
    rivals = [
        ("plain loop, train pass only", lambda: plain_loop(problem, summary["sigma"])),
        (
            "Tune + Optuna, reused actors",
            lambda: stock_tune(problem, summary["sigma"], folder / "tune"),
        ),
    ]
    for name, run in rivals if with_tune else rivals[:1]:
        seconds, members = run()
        print(f"{name:28} {seconds:6.1f} s  {members} members  {seconds / ours:.2f}×", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="fashion-mnist")
    parser.add_argument("--tune", action="store_true", help="Also time stock Tune with Optuna.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.data, arguments.tune, Path(scratch))
