"""Models built without rayx, and the outputs of many independent refits of each.

python benchmarks/stability_models.py --data FOLDER --out FOLDER [NAME ...]

A refit is trained on a bootstrap sample, with another seed. `--out` gets NAME.npz, with the outputs
on the validation and test splits of the model itself, of the refits that serve as the truth, and of
spare ones for estimators to use. A problem whose file exists is skipped. The estimators' constants
are chosen on DEVELOPMENT, and never on BENCHMARK.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_digits, make_classification, make_friedman1
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

SPLITS = ("train", "val", "test")


def split(table, target, *sizes):
    """{split: (x, y)}, of so many rows each in a fixed random order."""
    table = table.sample(frac=1, random_state=0, ignore_index=True)
    parts = (table[end - size : end] for size, end in zip(sizes, np.cumsum(sizes), strict=True))
    return {
        name: (part.drop(columns=target), part[target].to_numpy())
        for name, part in zip(SPLITS, parts, strict=True)
    }


def adult(data):
    table = pd.read_csv(data / "tables/adult-train.csv.gz", na_values="?").drop(columns="fnlwgt")
    table = table.fillna("unknown").assign(income=(table["income"] == ">50K").astype(int))
    return split(table, "income", 10_000, 2000, 2000)


def compas(data):
    table = pd.read_csv(data / "tables/compas-two-year.csv")
    table = table.drop(columns=["c_charge_desc", "decile_score", "score_text"])
    return split(table, "two_year_recid", 3172, 1000, 2000)


def california(data):
    table = pd.read_csv(data / "regression/california-housing.csv.gz")
    return split(table, "median_house_value", 10_000, 2000, 2000)


def german(data):
    table = pd.read_csv(data / "tables/german-credit.csv")
    return split(table.assign(credit=table["credit"] - 1), "credit", 500, 200, 300)


def wine(data):
    return split(pd.read_csv(data / "regression/wine-red.csv"), "quality", 800, 300, 499)


def generated(x, y, *sizes):
    return split(pd.DataFrame(x).add_prefix("x").assign(y=y), "y", *sizes)


def digits(data):
    return generated(*load_digits(return_X_y=True), 700, 400, 697)


def mixture(data):
    x, y = make_classification(
        12_000, 12, n_informative=5, weights=[0.75], flip_y=0.12, class_sep=0.8, random_state=0
    )
    x[:, :6] = x[:, :6].round()
    return generated(x, y, 8000, 2000, 2000)


def friedman(data):
    return generated(*make_friedman1(9000, noise=2, random_state=0), 5000, 2000, 2000)


def images(file):
    def read(data):
        arrays = np.load(data / "images" / file)
        return {
            name: (
                arrays[f"{name}_images"][:, None] / np.float32(255),
                arrays[f"{name}_labels"][:, 0],
            )
            for name in SPLITS
        }

    return read


def pipeline(final, scaled=True):
    """`fit(x, y, seed)` for the estimator `final(seed)`, behind an encoder of text columns."""

    def fit(x, y, seed):
        encoder = (
            OneHotEncoder(handle_unknown="ignore", sparse_output=False)
            if scaled
            else OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
        )
        columns = make_column_transformer(
            (encoder, make_column_selector(dtype_exclude="number")),
            remainder=StandardScaler() if scaled else "passthrough",
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return make_pipeline(columns, final(seed)).fit(x, y)

    return fit


def lightgbm(trees, rate):
    def final(seed):
        from lightgbm import LGBMClassifier

        sampling = {"subsample": 0.8, "subsample_freq": 1, "colsample_bytree": 0.8}
        size = {"n_estimators": trees, "num_leaves": 8, "learning_rate": rate}
        return LGBMClassifier(**size, **sampling, random_state=seed, n_jobs=1, verbose=-1)

    return pipeline(final, False)


fit_trees = pipeline(lambda seed: HistGradientBoostingClassifier(random_state=seed), False)
fit_regression = pipeline(lambda seed: HistGradientBoostingRegressor(random_state=seed), False)
fit_forest = pipeline(lambda seed: RandomForestClassifier(30, random_state=seed), False)
fit_mlp = pipeline(lambda seed: MLPClassifier((64,), max_iter=20, random_state=seed))
fit_longer_mlp = pipeline(lambda seed: MLPClassifier((32,), max_iter=100, random_state=seed))
fit_logistic = pipeline(lambda seed: LogisticRegression(max_iter=1000, random_state=seed))


def cnn():
    from torch import nn

    return nn.Sequential(
        *(nn.Conv2d(1, 8, 5, stride=2), nn.ReLU(), nn.Conv2d(8, 16, 3, stride=2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(400, 32), nn.ReLU(), nn.Linear(32, 2)),
    )


def fit_cnn(x, y, seed, epochs=5):
    """x is (samples, 1, 28, 28), from 0 to 1."""
    import torch

    torch.manual_seed(seed)
    x, y, model = torch.as_tensor(x), torch.as_tensor(y).long(), cnn()
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    for epoch in range(epochs):
        optimizer.param_groups[0]["lr"] = 2e-3 * min(1, 2 - 2 * epoch / epochs)
        for batch in torch.randperm(len(x)).split(64):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()
    return model.eval()


def outputs(model, x):
    """Probabilities, (samples, classes), or a regression's predictions, (samples,)."""
    if hasattr(model, "predict"):
        return getattr(model, "predict_proba", model.predict)(x)
    import torch

    with torch.no_grad():
        return model(torch.as_tensor(x)).double().softmax(1).numpy()


@dataclass(frozen=True)
class Problem:
    read: Callable
    """From the folder of data to {split: (x, y)}."""
    fit: Callable
    """From x, y and a seed to a model. The model under study has the seed 0."""
    truth: int = 150
    spare: int = 60
    threshold: float | None = None
    """Of a regression, which is also judged by moves of more than its validation RMSE."""

    def refit(self, x, y, seed):
        rows = np.random.default_rng(seed).integers(len(y), size=len(y))
        return self.fit(x.iloc[rows] if isinstance(x, pd.DataFrame) else x[rows], y[rows], seed)

    def compute(self, data):
        """`val_…` and `test_…` of `targets`, `own`, `truth` and `spare`; a refit's `seconds`."""
        splits, start = self.read(data), time.process_time()
        found = {"val": [], "test": []}
        for seed in range(1 + self.truth + self.spare):
            model = (self.refit if seed else self.fit)(*splits["train"], seed)
            for name, each in found.items():
                each.append(outputs(model, splits[name][0]))
        arrays = {"seconds": (time.process_time() - start) / len(found["val"])}
        for name, (own, *refits) in found.items():
            arrays |= {f"{name}_targets": splits[name][1], f"{name}_own": own}
            arrays |= {f"{name}_truth": refits[: self.truth], f"{name}_spare": refits[self.truth :]}
        return arrays


BENCHMARK = {
    "adult-trees": Problem(adult, fit_trees),
    "adult-mlp": Problem(adult, fit_mlp),
    "compas-logistic": Problem(compas, fit_logistic),
    "california-trees": Problem(california, fit_regression, threshold=200_000),
    "pneumonia-cnn": Problem(images("pneumonia.npz"), fit_cnn, 50, 20),
}
DEVELOPMENT = {
    "german-logistic": Problem(german, fit_logistic, 100),
    "german-lightgbm": Problem(german, lightgbm(100, 0.05), 100),
    "german-slow-trees": Problem(german, lightgbm(600, 0.005), 50, 20),
    "german-overfit-trees": Problem(german, lightgbm(600, 0.1), 50, 20),
    "german-forest": Problem(german, fit_forest, 100),
    "wine-trees": Problem(wine, fit_regression, 100, threshold=5.5),
    "digits-mlp": Problem(digits, fit_longer_mlp, 100),
    "mixture-trees": Problem(mixture, fit_trees, 100),
    "mixture-mlp": Problem(mixture, fit_mlp, 100),
    "friedman-trees": Problem(friedman, fit_regression, 100, threshold=15),
    "breast-cnn": Problem(images("breastmnist.npz"), lambda *given: fit_cnn(*given, 30), 50, 20),
}
PROBLEMS = DEVELOPMENT | BENCHMARK

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(BENCHMARK))
    parser.add_argument("--data", required=True, type=Path)
    parser.add_argument("--out", required=True, type=Path)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.names:
        if not (file := args.out / f"{name}.npz").exists():
            arrays = PROBLEMS[name].compute(args.data)
            np.savez(file, **arrays)
            print(f"{name}: {arrays['seconds']:.2f} s a refit", flush=True)
