"""A made-up table, and the steps that prepare it, for tests of fitted estimators."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

INPUTS = ["age", "job title", "income", "zone"]


def people(rows=900, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "name": [f"p{at}" for at in range(rows)],
            "age": random.integers(18, 80, rows),
            "job title": random.choice([" clerk", " cook", " ?", " pilot"], rows),
            "income": random.lognormal(10, 0.5, rows),
            "zone": random.choice([3, 10, 200], rows),
        }
    )
    score = (table.age - 45) / 12 + 2 * (table["job title"] == " pilot") + random.normal(size=rows)
    table.loc[::11, "income"] = np.nan
    table["job title"] = table["job title"].mask(np.arange(rows) % 17 == 0)
    grade = np.digitize(score, [-0.5, 1.2])
    return table.assign(paid=np.where(score > 0.4, "yes", "no"), grade=grade, amount=1e3 * score)


def steps():
    return make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["age", "income"]),
        (OneHotEncoder(handle_unknown="ignore"), ["job title", "zone"]),
    )


def typed(table):
    return table[INPUTS].astype({"job title": "category"})


def halves(table):
    """With a column that says which rows are for fitting."""
    return table.assign(split=np.resize(["train", "train", "val", "test"], len(table)))
