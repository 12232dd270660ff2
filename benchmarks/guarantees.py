"""Do `--coverage` and `--max-error` keep their promises, over 200 random splits of real test data?

python benchmarks/guarantees.py --adult TRAIN.csv TEST.csv --housing FILE --emotions FILE

Without arguments, it only simulates samples that come in clusters, and rows that repeat.
"""

import argparse
import json
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin

import rayx
from rayx.analysis import guarantees
from rayx.data import read_data
from rayx.runs.grouping import groups_of_test

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--adult", nargs=2)
parser.add_argument("--housing")
parser.add_argument("--emotions")
args = parser.parse_args()
if any(given := vars(args).values()) and not all(given):
    parser.error("give all three data sets, or none")
COVERAGE, SPLITS = 0.9, 200


def halves(count):
    random = np.random.default_rng(0)
    return (np.array_split(random.permutation(count), 2) for _ in range(SPLITS))


def coverage(name, run, by=None):
    record = rayx.open_run(run).record
    scores = record.task.nonconformity(record.reference("test"), record.labels("test"))
    groups = groups_of_test(record, by) if by else np.full(len(scores), "all")
    for group in np.unique(groups):
        own, shares = scores[groups == group], []
        for first, second in halves(len(own)):
            limits = guarantees.conformal_limits(own[first], COVERAGE, by_column=False)
            shares.append(np.mean(~(own[second] > limits).any(1)))
        print(f"{name}, {group}: {np.mean(shares):.2%}, from {len(own) // 2:,} calibration samples")


def error_rate(name, run, most):
    """A failure is a limit under which the error rate on all the test data is too high."""
    record = rayx.open_run(run).record
    on_val, scores = (-record.reference(split).max(1) for split in ("val", "test"))
    wrong = record.reference("test").argmax(1) != record.labels("test")
    drawn = np.random.default_rng(0).integers(len(wrong), size=(SPLITS, len(wrong) // 2))
    limits = [guarantees.answering_limit(on_val, scores[d], wrong[d], most, 0.95) for d in drawn]
    failed = np.mean([wrong[scores <= t].sum() > most * np.sum(scores <= t) for t in limits])
    answered = np.mean([np.mean(scores <= t) for t in limits])
    print(f"{name}, --max-error {most}: fails in {failed:.1%}, and answers {answered:.1%}")


class Known(ClassifierMixin, BaseEstimator):
    """Its inputs are its probabilities."""

    def fit(self, x, y):
        self.classes_, self.n_features_in_ = np.unique(y), x.shape[1]
        return self

    def predict_proba(self, x):
        return x / x.sum(1, keepdims=True)

    def predict(self, x):
        return x.argmax(1)


def beside_mapie(run, out):
    from mapie.classification import SplitConformalClassifier

    test = read_data("fashion-mnist").splits["test"]
    first, second = ((test.inputs[rows], test.labels[rows]) for rows in next(halves(len(test))))
    rayx.predict(run, first, out)
    known = pd.read_parquet(out).filter(regex="^p_").to_numpy(float)
    rayx.predict(run, second, out, coverage=COVERAGE, calibration=first)
    rows = pd.read_parquet(out)
    theirs = SplitConformalClassifier(Known().fit(known, first[1]), COVERAGE, prefit=True)
    sets = theirs.conformalize(known, first[1]).predict_set(
        rows.filter(regex="^p_").to_numpy(float)
    )
    same = [
        json.loads(own) == np.flatnonzero(other).tolist()
        for own, other in zip(rows["set"], sets[1][..., 0], strict=True)
    ]
    print(f"{sum(same):,} of {len(same):,} sets are MAPIE's")


def simulate():
    own = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "clustered.py"))
    repeats = dict.fromkeys(("coverage", "missed_shares", "false_drifts"), 2000)
    repeats |= {"broken_error_limits": 1000, "false_gaps": 500}
    for name, times in repeats.items():
        for patients, alike in ((20, 0.9), (100, 0.9), (1000, 0.5))[
            : 2 if name == "false_gaps" else 3
        ]:
            by_row, grouped = (
                np.round(100 * np.array(own[name](times, patients, alike, each)), 1)
                for each in (False, True)
            )
            print(f"{name}, {patients} patients: {grouped}%, and by rows {by_row}%", flush=True)
    for kinds in (100, 3000, 10**5, 10**12):
        alarms = [own["overlap_alarms"](2000, kinds, copied) for copied in (0, 20, 200, 1000)]
        print(f"Alarms with 0, 20, 200 and 1,000 rows copied, of {kinds:,} kinds: {alarms}")


simulate()
if not args.adult:
    sys.exit()
with tempfile.TemporaryDirectory() as scratch:

    def train(name, data, **options):
        return rayx.train("mlp", data, Path(scratch, name), **options).out

    fashion = train("fashion", "fashion-mnist", epochs=3)
    adult = train("adult", args.adult[0], test=args.adult[1], label="income")
    housing = train("housing", args.housing, label="median_house_value")
    labels = list(pd.read_csv(args.emotions).columns[-7:-1])
    coverage("Fashion-MNIST", fashion)
    coverage("Adult", adult)
    coverage("Adult", adult, "sex")
    coverage("California housing", housing)
    coverage("emotions", train("emotions", args.emotions, label=labels, split_column="split"))
    error_rate("Fashion-MNIST", fashion, 0.02)
    error_rate("Adult", adult, 0.05)
    beside_mapie(fashion, Path(scratch, "out.parquet"))
