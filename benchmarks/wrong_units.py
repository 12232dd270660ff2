"""How many rows with one column in the wrong unit `rayx predict` calls unfamiliar.

python benchmarks/wrong_units.py adult.csv:income german.csv:credit housing.csv:median_house_value

Each argument is a table and its label. A fifth of its rows are test rows, and each column of
numbers in them is multiplied by each factor in turn.
Rows that this leaves as they are do not count.
"""

import argparse
import logging
import tempfile

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import rayx

ROUNDED = "÷100, rounded"
"""In a column of whole numbers, ÷100 gives itself away by its fractions. This hides them."""
FACTORS = {"×100": 100, "÷100": 0.01, "×12": 12, "×1000": 1000, ROUNDED: 0.01}
MOST = 500

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tables", nargs="+")
parser.add_argument("--drop", nargs="+", default=[], help="columns that are no inputs")
parser.add_argument("--split", default="test", help="val, while choosing among methods")
args = parser.parse_args()
logging.getLogger("rayx").setLevel(logging.ERROR)


def kind_of(cells):
    if (cells == 0).mean() > 0.25:
        return "mostly or often 0"
    return "up to 20 values" if cells.nunique() <= 20 else "amounts"


def measured(file, label, scratch):
    table = pd.read_csv(file).drop(columns=args.drop, errors="ignore")
    table = table.astype(
        dict.fromkeys(table.drop(columns=label).select_dtypes(exclude="number"), "category")
    )
    inputs = [name for name in table if name != label]
    split = np.resize(["train", "train", "train", "val", "test"], len(table))
    table["split"] = np.random.default_rng(0).permutation(split)
    train, held = table[table.split == "train"], table.loc[table.split == args.split, inputs]
    trees = (
        HistGradientBoostingRegressor
        if table[label].nunique() > 2
        else HistGradientBoostingClassifier
    )
    model = trees(max_iter=20, max_depth=3).fit(train[inputs], train[label])
    run, out = f"{scratch}/run", f"{scratch}/out.parquet"
    rayx.contest(model, table, run, label=label, split_column="split", limit=1, ranges=False)

    def predicted(rows):
        summary = rayx.predict(run, rows, out, model=model)
        return summary, pd.read_parquet(out)

    summary, rows = predicted(held)
    print(
        f"\n{file}: {rows.unfamiliar.mean():.1%} of {len(held):,} ordinary rows, drift "
        f"{summary.drift['drifted']}"
    )
    parts = [
        own.assign(
            **{name: own[name] * factor}, column=name, factor=word, kind=kind_of(train[name])
        )
        for name in held.select_dtypes("number")
        for own in [held[held[name].abs() > 0][:MOST]]
        for word, factor in FACTORS.items()
    ]
    wrong = pd.concat(parts, ignore_index=True)
    for name in held.select_dtypes("number"):
        if not (train[name].dropna() % 1).any():
            wrong[name] = wrong[name].where(wrong.factor != ROUNDED, wrong[name].round())
    rows = predicted(wrong[inputs])[1]
    named = (rows.unfamiliar_column == wrong.column).fillna(False).astype(float)
    found = wrong[["column", "factor", "kind"]].assign(
        table=file, flagged=rows.unfamiliar, named=named.where(rows.unfamiliar)
    )
    print(found.pivot_table("flagged", ["kind", "column"], "factor").round(3).to_string())
    return found


every = []
for given in args.tables:
    with tempfile.TemporaryDirectory() as scratch:
        every.append(measured(*given.rsplit(":", 1), scratch))
rows = pd.concat(every)
# Each column counts alike, however few of its rows change.
cells = rows.groupby(["table", "kind", "column", "factor"])[["flagged", "named"]].mean()
for by in ("table", "kind"):
    print(cells.flagged.groupby([by, "factor"]).mean().unstack().round(3).to_string())
print("Of the flagged rows, the share whose column is named:")
print(cells.named.groupby(["table", "factor"]).mean().unstack().round(3).to_string())
