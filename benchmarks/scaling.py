"""How a search scales with evaluators and with its length.

python benchmarks/scaling.py real --data fashion-mnist   # one evaluator against two
python benchmarks/scaling.py wide                        # simulated: candidates that sleep
python benchmarks/scaling.py long                        # simulated: 5,000 and 50,000 evaluations
"""

import argparse
import tempfile
import time

import numpy as np
import psutil

import rayx
from rayx.cluster.rounds import RoundRunner
from rayx.runs import RunWriter
from rayx.searchers import LatentSearcher, Rounds
from rayx.trainables import EvaluatorPool

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("kind", choices=["real", "wide", "long"])
parser.add_argument("--data", default="fashion-mnist")
parser.add_argument("--least", type=int, default=0, help="wide: skip fewer evaluators than this")
args = parser.parse_args()


def sleeper(config, seconds):
    time.sleep(seconds)
    return {"log_fitness": -np.sum(np.square(config["z"])) + np.sin(1e6 * config["z"][0])}


def simulated(pool, islands, budget, folder, after_round=lambda trials: None):
    """The search loop of `rayx rashomon`, with its shards. Returns each round's start and end."""
    times = []
    with RunWriter(folder) as writer:
        writer.begin("optimize", {"settings": {}})

        def record(candidates):
            rows = [{"trial": trial, **scores} for trial, _, scores, _ in candidates]
            writer.add_shard(rows, {"z": {c[0]: np.array(c[1]["z"]) for c in candidates}})
            times.append(
                (
                    min(r["eval_started"] for r in rows),
                    max(r["eval_started"] + r["eval_seconds"] for r in rows),
                )
            )
            after_round(rows[-1]["trial"] + 1)

        searcher = LatentSearcher(dim=8, sigma=0.1, islands=islands, budget=budget)
        RoundRunner(pool).run(Rounds(searcher), writer.root, record)
    return np.array(times)


with tempfile.TemporaryDirectory() as scratch, rayx.ray_session():
    if args.kind == "real":
        weights = rayx.train("mlp", args.data, f"{scratch}/mlp").out
        options = {"weights": weights, "cpus_per_evaluator": 1, "budget": 480, "islands": 4}
        found = [
            rayx.rashomon("mlp", args.data, f"{scratch}/{n}", evaluators=n, **options)
            for n in (1, 2)
        ]
        for each in found:
            print(
                f"{each.evaluators} evaluator(s): {each.search_seconds:.1f} s, "
                f"{each.utilisation:.0%} busy"
            )
        print(f"Two are {found[0].search_seconds / found[1].search_seconds:.2f}× faster")
    elif args.kind == "wide":
        for evaluators, seconds in ((16, 0.1), (32, 0.1), (64, 0.5)):
            if evaluators < args.least:
                continue
            slim = {"evaluators": evaluators, "cpus_per_evaluator": 0.01}
            with EvaluatorPool(sleeper, {"seconds": seconds}, alike=True, **slim) as pool:
                pool.wait()
                for each in (5, 10):
                    size, rounds = each * evaluators, 100 // each
                    times = simulated(
                        pool, size // 10, rounds * size, f"{scratch}/{evaluators}-{each}"
                    )
                    efficiency = seconds * each * rounds / (times[-1, 1] - times[0, 0])
                    gap = np.median(times[1:, 0] - times[:-1, 1])
                    print(
                        f"{evaluators} evaluators of {seconds} s, rounds of {size}: "
                        f"{efficiency:.1%} efficient, {1e3 * gap:.0f} ms between rounds"
                    )
    else:
        memory = {}
        with EvaluatorPool(sleeper, {"seconds": 0}, evaluators=2, alike=True) as pool:
            times = simulated(
                pool,
                4,
                50_000,
                f"{scratch}/long",
                lambda n: memory.update({n: psutil.Process().memory_info().rss}),
            )
        early, late = ((part[-1, 1] - part[0, 0]) / 5000 for part in (times[:125], times[-125:]))
        print(
            f"The first 5,000 take {1e3 * early:.2f} ms each and the last {1e3 * late:.2f} "
            f"ms: {late / early:.2f}×"
        )
        print(
            f"The driver has {memory[5000] / 1e6:.0f} MB, then {memory[50_000] / 1e6:.0f} "
            f"MB: {memory[50_000] / memory[5000]:.2f}×"
        )
