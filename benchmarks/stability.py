"""`rayx stability` against many independent refits, and its time against a plain joblib loop.

python benchmarks/stability.py --data FOLDER --truth FOLDER [NAME ...]
python benchmarks/stability.py --data FOLDER --timed EPOCHS

`--truth` is the `--out` of stability_models.py, whose models these are.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import ndtr
from sklearn.neural_network import MLPClassifier
from stability_models import BENCHMARK, PROBLEMS, Problem, adult, outputs, pipeline

import rayx

REFITS = 20


def margins_and_changes(arrays, threshold):
    """The model's distance from another decision, and which `truth` and `spare` refits make one."""
    own, each = arrays["test_own"], (arrays["test_truth"], arrays["test_spare"])
    if own.ndim == 2:
        second, first = np.sort(np.log(own + 1e-300), 1)[:, -2:].T
        return first - second, *(refits.argmax(2) != own.argmax(1) for refits in each)
    if threshold is None:  # Every case is as far from a change as any other.
        tolerance = np.sqrt(np.mean((arrays["val_own"] - arrays["val_targets"]) ** 2))
        return np.ones(len(own)), *(abs(refits - own) > tolerance for refits in each)
    return abs(own - threshold), *((refits > threshold) != (own > threshold) for refits in each)


def run(problem, model, splits, **options):
    """The chances, and the seconds that they took."""
    fit = {} if hasattr(model, "predict") or not options["refits"] else {"fit": problem.fit}
    threshold = {"threshold": problem.threshold} if problem.threshold else {}
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        rayx.stability(model, splits, out, **fit, **threshold, **options)
        return rayx.open_run(out).cases["chance"].to_numpy(), time.perf_counter() - start


def accuracy(problem, data, arrays, seeds):
    splits = problem.read(data)
    model = problem.fit(*splits["train"], 0)
    assert np.allclose(outputs(model, splits["test"][0]), arrays["test_own"], atol=1e-4)
    margin, changes, spare = margins_and_changes(arrays, problem.threshold)
    truth, random = changes.mean(0), np.random.default_rng(0)

    def rmse(chance):
        return np.sqrt(np.mean((chance - truth) ** 2))

    def counting(count):
        """What counting so many independent refits errs by, on average."""
        if count > len(spare):  # Its variance is known from the spare refits' and the truth's own.
            return np.sqrt(
                np.mean(truth * (1 - truth))
                * len(changes)
                / (len(changes) - 1)
                * (1 / count + 1 / len(changes))
            )
        draws = (spare[random.permutation(len(spare))[:count]].mean(0) for _ in range(50))
        return np.sqrt(np.mean([rmse(each) ** 2 for each in draws]))

    sigmas = np.geomspace(1e-3, 10, 400) * np.median(margin)
    each = [run(problem, model, splits, refits=REFITS, seed=seed, keep=0) for seed in range(seeds)]
    (refitted, seconds), (estimate, quick) = (
        zip(*each, strict=True),
        run(problem, model, splits, refits=0),
    )
    unstable, flagged = truth >= 0.05, estimate >= 0.02
    return {
        "churn": truth.mean(),
        "unstable": unstable.mean(),
        "margin": min(rmse(ndtr(-margin / sigma)) for sigma in sigmas),
        "counting 30": counting(30),
        "20 refits": rmse(np.array(refitted)),
        "their churn": np.mean(refitted),
        "one model: found": flagged[unstable].mean(),
        "times as many": flagged.sum() / unstable.sum(),
        "times the churn": estimate.mean() / truth.mean(),
        "its seconds": quick,
        "refits' seconds": np.mean(seconds),
    }


def timing(data, epochs):
    """An MLP on Adult that is trained for long enough. The loop also predicts the test split."""
    problem = Problem(
        adult,
        pipeline(
            lambda seed: MLPClassifier(
                (128,), max_iter=epochs, n_iter_no_change=epochs, random_state=seed
            )
        ),
    )
    splits = problem.read(data)
    model = problem.fit(*splits["train"], 0)

    def one(seed):
        return outputs(problem.refit(*splits["train"], seed), splits["test"][0])

    start = time.perf_counter()
    Parallel(-1)(delayed(one)(seed) for seed in range(1, REFITS + 1))
    plain, ours = time.perf_counter() - start, run(problem, model, splits, refits=REFITS)[1]
    print(f"joblib {plain:.0f} s, rayx {ours:.0f} s: {ours / plain:.2f} times")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(BENCHMARK))
    parser.add_argument("--data", required=True, type=Path)
    parser.add_argument("--truth", type=Path)
    parser.add_argument(
        "--seeds", type=int, default=3, help="of rayx, over which errors are pooled"
    )
    parser.add_argument(
        "--timed", type=int, metavar="EPOCHS", help="only time refits of so many epochs"
    )
    args = parser.parse_args()
    if args.timed:
        timing(args.data, args.timed)
    for name in () if args.timed else args.names:
        problem, arrays = PROBLEMS[name], np.load(args.truth / f"{name}.npz")
        for own in [problem, *[replace(problem, threshold=None)] * bool(problem.threshold)]:
            found = pd.Series(accuracy(own, args.data, arrays, args.seeds)).round(4).to_dict()
            print(name, f"above {own.threshold}" * bool(own.threshold), found, flush=True)
