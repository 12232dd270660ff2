"""One fitness evaluation in fp32: the tuned evaluator against a plain hooked forward pass.

python benchmarks/evaluation.py --model mlp --data fashion-mnist
"""

import argparse
from dataclasses import replace

import numpy as np
import torch
from harness import make_problem, race
from plain import PlainObjective
from torch.utils.flop_counter import FlopCounterMode

from rayx.analysis.tasks import Classification
from rayx.film.evaluator import Evaluator

parser = argparse.ArgumentParser(description=__doc__)
for name in ("--model", "--data", "--weights", "--mean", "--std"):
    parser.add_argument(name)
parser.add_argument("--samples", type=int, help="time on this many samples of train")
parser.add_argument("--batches", type=int, nargs="+", default=[256, 1024, 4096])
parser.add_argument("--repeats", type=int, default=15)
parser.add_argument("--bf16", action="store_true", help="also time rayx in bf16")
args = parser.parse_args()

problem = make_problem(args.model, args.data, args.weights, mean=args.mean, std=args.std)
train = problem.splits["train"].take(slice(args.samples))
torch.set_num_threads(1)
torch.set_flush_denormal(True)
parts = (
    problem.predictor.model,
    problem.projection,
    {"train": train.inputs},
    problem.predictor.preprocess,
)
evaluator = Evaluator(*parts)
compare = Classification().comparison(evaluator.logits(np.zeros(8), "train"), train)
plain = PlainObjective(
    replace(problem, splits=replace(problem.splits, train=train)), args.batches[0]
)
z = np.random.default_rng(0).normal(0, 0.02, 8)


def fast(evaluator=evaluator):
    return compare(evaluator.logits(z, "train")).loss


def plain_with(batch_size):
    def evaluate():
        plain.batch_size = batch_size
        return plain.measures(z, "train")[0]

    return evaluate


assert abs(fast() - plain_with(256)()) < 1e-4
square = torch.rand(1024, 1024)
plains = {f"plain, batches of {n}": plain_with(n) for n in args.batches}
if args.bf16:
    halved = Evaluator(*parts, bf16=("train",))
    print(f"bf16 changes the loss by {abs(fast(halved) / fast() - 1):.1e} of itself")
    plains["rayx in bf16"] = lambda: fast(halved)
times = race({"rayx": fast, **plains, "product": lambda: square @ square}, args.repeats)
peak = 2 * 1024**3 / times.pop("product")
with FlopCounterMode(display=False) as counter, torch.no_grad():
    problem.predictor.model(problem.predictor.preprocess(train.inputs[:2]))
by_layer = [
    sum(counts.values()) for name, counts in counter.get_flop_counts().items() if "." in name
]
# What comes before the first site is computed once.
work = (counter.get_total_flops() - by_layer[0] * bool(evaluator.cached_bytes)) / 2 * len(train)
print(
    f"rayx runs at {work / times['rayx'] / peak:.0%} of {peak / 1e9:.0f} GFLOP/s, a large "
    "matrix product's pace"
)
print(f"{len(train)} samples, one thread")
for name, seconds in times.items():
    print(f"{name:24} {1e3 * seconds:8.1f} ms {seconds / times['rayx']:6.2f}×")
