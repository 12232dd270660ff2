"""`rayx audit --scores` against the same figures from pandas, scikit-learn and fairlearn.

python benchmarks/audit.py [--rows N] [--resamples N]

Each side is a process of its own, so its imports count. The peers' intervals come from fairlearn's
bootstrap, with far fewer resamples than rayx takes.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

PEERS = """
import json, sys
import pandas as pd
from fairlearn.metrics import MetricFrame, false_positive_rate, selection_rate, true_positive_rate
from sklearn import metrics
from sklearn.calibration import calibration_curve

table = pd.read_csv("scored.csv")
truth, scores = table["repaid"], table["score"]
rates = {"selected": selection_rate, "tpr": true_positive_rate, "fpr": false_positive_rate}
frame = MetricFrame(
    metrics=rates, y_true=truth, y_pred=(scores > 0.5) * 1, sensitive_features=table["sex"],
    n_boot=int(sys.argv[1]), ci_quantiles=[0.025, 0.975], random_state=0,
)
calibration_curve(truth, scores, n_bins=10)
print(json.dumps({
    "auc": metrics.roc_auc_score(truth, scores),
    "loss": metrics.log_loss(truth, scores),
    "brier": metrics.brier_score_loss(truth, scores),
    "selection_ratio": frame.ratio()["selected"],
    "selection_ratio_interval": [end["selected"] for end in frame.ratio_ci()],
}))
"""
AUDIT = (
    "-m rayx audit --scores score --data scored.csv --label repaid --protected sex --out run --json"
)


def timed(words, folder):
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *words], cwd=folder, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout), time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--resamples", type=int, default=100)
    args = parser.parse_args()
    random = np.random.default_rng(0)
    sex = random.choice(["man", "woman"], args.rows)
    score = random.beta(np.where(sex == "man", 3, 2.6), 3).round(6)
    table = pd.DataFrame(
        {"sex": sex, "score": score, "repaid": (random.random(args.rows) < score) * 1}
    )
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(Path(folder, "scored.csv"), index=False)
        theirs, plain = timed(["-c", PEERS, str(args.resamples)], folder)
        ours, seconds = timed(AUDIT.split(), folder)
    for key, value in theirs.items():
        print(key, value, ours["reference"][key])
    print(f"peers {plain:.1f} s, rayx {seconds:.1f} s with its report: {seconds / plain:.2f} times")
