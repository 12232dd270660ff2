#!/usr/bin/env bash
# A regression: how far can equally good models move a prediction, and which predictions are unsure?
set -euo pipefail

# A stand-in for your file: scikit-learn's diabetes data. The target is the progression after a year.
python - <<'PYTHON'
from sklearn.datasets import load_diabetes

table = load_diabetes(as_frame=True, scaled=False).frame.rename(columns={"target": "progression"})
table.to_csv("patients.csv", index_label="patient")
PYTHON

# rayx sees from the labels that this is a regression, and trains a model that also gives a σ.
rayx train --model mlp --data patients.csv --label progression --id-column patient --out runs/model

# Say that patients are treated above 200. For whom does that depend on the choice of model?
rayx rashomon --model mlp --weights runs/model --data patients.csv --threshold 200 --out runs/audit
rayx analyze runs/audit --by sex --report audit.html

# A row for each patient: the prediction, its sigma, and how far the equally good models spread.
rayx predict runs/audit --data patients.csv --out predictions.csv
