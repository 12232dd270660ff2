"""`rayx alternatives` beside fairlearn's ExponentiatedGradient, on the same splits and one core.

python benchmarks/alternatives.py adult --tables FOLDER --model trees

FOLDER holds adult-train.csv.gz, adult-test.csv.gz and compas-two-year.csv. `noise` protects a
column of coin flips, and counts how often rayx claims an improvement.
"""

import argparse
import logging
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from fairlearn.metrics import demographic_parity_difference
from fairlearn.reductions import DemographicParity, ExponentiatedGradient
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

import rayx
import rayx.commands.alternatives.job

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("study", choices=["adult", "compas", "noise"])
parser.add_argument("--tables", required=True, type=Path)
parser.add_argument("--model", choices=["trees", "mlp"], default="trees")
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--alone", action="store_true", help="Leave fairlearn out.")
arguments = parser.parse_args()


def read(seed):
    """The table with its splits, the protected column, and the model's columns."""
    random = np.random.default_rng(seed)
    if arguments.study == "adult":
        train, test = (
            pd.read_csv(arguments.tables / f"adult-{n}.csv.gz") for n in ("train", "test")
        )
        train["split"] = np.where(random.random(len(train)) < 0.2, "val", "train")
        table = pd.concat([train, test.assign(split="test")], ignore_index=True)
        table["y"] = (table.pop("income") == ">50K").astype(int)
        return table, "sex", [c for c in table if c not in ("y", "split", "sex", "fnlwgt")]
    table = pd.read_csv(arguments.tables / "compas-two-year.csv").rename(
        columns={"two_year_recid": "y"}
    )
    table["split"] = random.choice(["train", "val", "test"], len(table), p=[0.5, 0.25, 0.25])
    table["coin"] = random.integers(2, size=len(table))
    inputs = ["sex", "age", "c_charge_degree", *table.filter(like="_count")]
    return table, "race" if arguments.study == "compas" else "coin", inputs


def fitted(x, y, seed):
    numbers = list(x.select_dtypes("number"))
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    steps = make_column_transformer((StandardScaler(), numbers), remainder=encoder)
    last = HistGradientBoostingClassifier(early_stopping=True, random_state=seed)
    if arguments.model == "mlp":
        last = MLPClassifier((64, 64), early_stopping=True, random_state=seed)
    return make_pipeline(steps, last).fit(x, y)


def retrained(model, train, test, inputs, protected):
    """Its randomised classifier's expected accuracy and gap. Each group may lie 1.35 points from
    the overall rate, which for Adult's two thirds of men is a gap of 2.
    """
    began = time.perf_counter()
    peer = ExponentiatedGradient(clone(model[-1]), DemographicParity(difference_bound=0.0135))
    peer.fit(model[0].transform(train[inputs]), train.y, sensitive_features=train[protected])
    seconds = time.perf_counter() - began
    chance = peer._pmf_predict(model[0].transform(test[inputs]))[:, 1]
    gap = np.ptp(pd.Series(chance).groupby(test[protected].to_numpy()).mean())
    return np.mean(np.where(test.y, chance, 1 - chance)), gap, seconds


def one(seed):
    table, protected, inputs = read(seed)
    train, test = (table[table.split == name] for name in ("train", "test"))
    model = fitted(train[inputs], train.y, seed)
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        found = rayx.alternatives(
            model, table, folder, label="y", split_column="split", protected=protected, seed=seed
        )
        seconds = time.perf_counter() - began
        member = rayx.open_run(folder).members[found.member].estimator(model)
    row = {"claimed": found.improved, "seconds": seconds}
    for name in ("reference", "alternative", "threshold"):
        row |= {f"{name} {key}": 100 * found[name][key] for key in ("accuracy", "parity_gap")}
    row |= {
        f"{n} opportunity": 100 * found[n]["opportunity_gap"] for n in ("reference", "alternative")
    }
    frontier = pd.DataFrame(found.frontier).sort_values("parity_gap")
    near = frontier[frontier.accuracy >= found.reference["accuracy"] - 0.01]
    row["frontier's least gap within a point on test"] = 100 * near.parity_gap.min()
    if arguments.study != "adult" or arguments.alone:
        return row
    theirs = demographic_parity_difference(
        test.y, member.predict(test[inputs]), sensitive_features=test[protected]
    )
    accuracy, gap, seconds = retrained(model, train, test, inputs, protected)
    at_two, at_theirs = np.interp([0.02, gap], frontier.parity_gap, frontier.accuracy)
    return row | {
        "exported model's gap, by fairlearn": 100 * theirs,
        "frontier's least gap": 100 * frontier.parity_gap.min(),
        "frontier's accuracy at 2": 100 * at_two,
        "frontier's accuracy at fairlearn's gap": 100 * at_theirs,
        "fairlearn accuracy": 100 * accuracy,
        "fairlearn gap": 100 * gap,
        "fairlearn's time / rayx's": seconds / row["seconds"],
    }


logging.getLogger("rayx").setLevel(logging.ERROR)
warnings.simplefilter("ignore")
torch.set_num_threads(1)
with threadpool_limits(1):
    rows = pd.DataFrame(map(one, range(arguments.seeds))).astype(float)
print(rows.head(5).T.assign(mean=rows.mean()).round(2).to_string())
