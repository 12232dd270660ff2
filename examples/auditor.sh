#!/usr/bin/env bash
# An auditor with a raw table and a fitted pipeline: would retraining change this applicant's
# decision, and is there an equally good model that treats women and men more alike?
set -euo pipefail

# Stand-ins for your files: simulated loans with text and gaps, and a pipeline fitted on a part.
python - <<'PYTHON'
import joblib
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

random, rows = np.random.default_rng(0), 20_000
woman = random.random(rows) < 0.45
jobs = ["care", "retail", "office", "transport", "building"]
loans = pd.DataFrame({
    "sex": np.where(woman, "woman", "man"),
    "job": np.take(jobs, random.binomial(4, np.where(woman, 0.25, 0.7))),
    "age": random.integers(19, 70, rows),
    "income": random.lognormal(10.5 - 0.25 * woman, 0.4).round(-2),
    "debt": random.lognormal(9, 0.8, rows).round(-2),
})
odds = (loans.income / 33_000) ** 4 * (8_000 / loans.debt) * np.exp((loans.age - 45) / 30)
loans["repaid"] = np.where(random.random(rows) < odds / (1 + odds), "yes", "no")
loans.loc[::25, "income"] = np.nan
loans["split"] = np.resize(["train", "train", "val", "test"], rows)
loans.to_csv("loans.csv", index=False)

train = loans[loans.split == "train"]
steps = make_column_transformer((OneHotEncoder(), ["job"]), ("passthrough", ["age", "income", "debt"]))
model = make_pipeline(steps, HistGradientBoostingClassifier(max_iter=60, max_depth=4, random_state=0))
joblib.dump(model.fit(train, train.repaid), "pipeline.joblib")
PYTHON

# rayx opens no pickle. A function of yours does, if you trust the file.
cat >model.py <<'PYTHON'
import joblib

def load():
    return joblib.load("pipeline.joblib")
PYTHON
printf 'job,age,income,debt\ncare,34,29000,7500\n' >applicant.csv
own=(--model model.py:load --data loans.csv --label repaid --split-column split)

rayx audit "${own[@]}" --protected sex --cases applicant.csv --require 'reference.auc>=0.8' --out runs/audit
rayx export runs/audit/alternatives --model model.py:load --out fairer.joblib
rayx predict runs/audit --model model.py:load --data applicant.csv --coverage 0.9 --out decided.csv
