#!/usr/bin/env bash
# An auditor with a table: whose outcome depends on which equally good model was picked?
set -euo pipefail

# A stand-in for your file: scikit-learn's Wisconsin breast cancer data, with text labels and a group.
python - <<'PYTHON'
from sklearn.datasets import load_breast_cancer

data = load_breast_cancer(as_frame=True)
table = data.data.assign(diagnosis=data.target_names[data.target])
table["size"] = (table["mean radius"] > 14).map({True: "large", False: "small"})
table.to_csv("cases.csv", index_label="case")
PYTHON

# For a classifier of your own, add: --model net.py:build --weights net.pt
rayx rashomon --model mlp --data cases.csv --label diagnosis --id-column case --out runs/audit
rayx analyze runs/audit --by size --report audit.html
rayx predict runs/audit --data cases.csv --out predictions.csv

# That search aims at no case. This one asks of each test case what it costs to decide it otherwise.
rayx contest --model mlp --weights runs/audit --data cases.csv --out runs/contest
rayx analyze runs/contest --by size --report contest.html
