"""`rayx alternatives` beside fairlearn's ExponentiatedGradient, on the same splits and one core.

python benchmarks/alternatives.py adult --tables FOLDER --model trees

FOLDER holds adult-train.csv.gz, adult-test.csv.gz, compas-two-year.csv and german-credit.csv.
`noise` protects a column of coin flips, and counts how often rayx claims an improvement. `holds`
counts how often the choice, made on 1,000 validation rows, meets its bounds on new data.
"""

import argparse
import logging
import tempfile
import time
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from fairlearn.metrics import demographic_parity_difference
from fairlearn.reductions import DemographicParity, ExponentiatedGradient
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

import rayx
import rayx.commands.alternatives.job

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("study", choices=["adult", "compas", "noise", "holds"])
parser.add_argument("--tables", required=True, type=Path)
parser.add_argument("--model", choices=["trees", "mlp", "linear"], default="trees")
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--alone", action="store_true", help="Leave fairlearn out.")
parser.add_argument(
    "--data", choices=["adult", "compas", "german"], default="adult", help="For `holds`."
)
parser.add_argument("--gap", default="parity", help="For `holds`.")
parser.add_argument("--hold-rate", action="store_true", help="For `holds`.")
arguments = parser.parse_args()


def read(study, seed):
    """The table with its splits, the protected column, and the model's columns."""
    random = np.random.default_rng(seed)
    if study == "german":
        table = pd.read_csv(arguments.tables / "german-credit.csv")
        table["y"], table["young"] = (table.pop("credit") == 1).astype(int), table.age <= 25
        return table, "young", [c for c in table if c not in ("y", "young", "age")]
    if study == "adult":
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
    return table, "race" if study == "compas" else "coin", inputs


def fitted(kind, x, y, seed):
    numbers = list(x.select_dtypes("number"))
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    steps = make_column_transformer((StandardScaler(), numbers), remainder=encoder)
    last = {
        "trees": HistGradientBoostingClassifier(early_stopping=True, random_state=seed),
        "mlp": MLPClassifier((64, 64), early_stopping=True, random_state=seed),
        "linear": LogisticRegression(max_iter=1000),
    }[kind]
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
    table, protected, inputs = read(arguments.study, seed)
    train, test = (table[table.split == name] for name in ("train", "test"))
    model = fitted(arguments.model, train[inputs], train.y, seed)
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


SIZES = {"adult": (8000, 1000, 1000), "compas": (2000, 1000, 1000), "german": (400, 200, 100)}
"""The rows for training, validation and test. rayx never sees the others, which are `fresh`."""


def holds(study, kind, seed):
    """The alternative and the boldest member, as exported, on the test rows and on fresh ones."""
    table, protected, inputs = read(study, seed)
    table = table.sample(frac=1, random_state=seed, ignore_index=True)
    sizes = [*SIZES[study], len(table) - sum(SIZES[study])]
    table["split"] = np.repeat(["train", "val", "test", "fresh"], sizes)
    train, test, fresh = (table[table.split == name] for name in ("train", "test", "fresh"))
    model = fitted(kind, train[inputs], train.y, seed)
    options = {"gap": arguments.gap, "hold_rate": arguments.hold_rate, "seed": seed}
    options |= {"label": "y", "split_column": "split", "protected": protected}
    with tempfile.TemporaryDirectory() as folder:
        try:
            found = rayx.alternatives(model, table.drop(fresh.index), folder, **options)
        except rayx.InputError as error:
            print(study, kind, seed, "was refused:", error)
            return
        members = rayx.open_run(folder).members
        models = {
            n: members[found[n]["member"]].estimator(model) for n in ("alternative", "boldest")
        }
    judged = fresh[protected].isin([g["group"] for g in found.reference["groups"] if g["judged"]])
    groups = fresh[protected].where(judged) if study == "compas" else fresh[protected]

    def figures(own):
        on_test, new = own.predict(test[inputs]), own.predict(fresh[inputs])
        rates = pd.Series(new, fresh.index).groupby(groups).mean()
        means = [np.mean(on_test == test.y), on_test.mean(), np.mean(new == fresh.y), new.mean()]
        return 100 * np.array([*means, np.ptp(rates), rates.min() / rates.max()])

    before, most = figures(model), 1 + 1e-9 if arguments.hold_rate else np.inf
    for name, own in models.items():
        lost = before - figures(own)
        yield {"choice": name, "model": kind} | {
            "holds on fresh": lost[2] <= 1 + 1e-9 and abs(lost[3]) <= most,
            "holds on test": lost[0] <= 1 + 1e-9 and abs(lost[1]) <= most,
            "accuracy lost": lost[2],
            "rate moved": abs(lost[3]),
            "gap": before[4],
            "gap closed": lost[4],
            "ratio": before[5],
            "ratio gained": -lost[5],
        }


def all_holds():
    runs = product([arguments.data], ["trees", "linear", "mlp"], range(arguments.seeds))
    rows = pd.DataFrame(row for run in runs for row in holds(*run))
    for by in (["choice", "model"], ["choice"]):
        means = rows.groupby(by).mean(numeric_only=True).assign(runs=rows.groupby(by).size())
        print(means.round(2).to_string())


logging.getLogger("rayx").setLevel(logging.ERROR)
warnings.simplefilter("ignore")
torch.set_num_threads(1)
with threadpool_limits(1):
    if arguments.study == "holds":
        all_holds()
    else:
        rows = pd.DataFrame(map(one, range(arguments.seeds))).astype(float)
        print(rows.head(5).T.assign(mean=rows.mean()).round(2).to_string())
