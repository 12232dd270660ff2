"""Counts of words, codes with many levels, and matrices that are given sparse."""

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

import rayx
from fitted import halves

pytestmark = pytest.mark.filterwarnings("ignore")
HOW = {"label": "good", "split_column": "split"}


def reviews(count=800):
    random = np.random.default_rng(0)
    good = random.integers(2, size=count)
    words = [
        [
            *random.integers(900, size=random.integers(1, 20)),
            *(900 + 5 * own + random.integers(8, size=3)),
        ]
        for own in good
    ]
    texts = [" ".join(f"w{word}" for word in own) for own in words]
    return halves(
        pd.DataFrame({"author": [f"a {n}" for n in range(count)], "review": texts, "good": good})
    )


OF_TEXT = {
    "tf-idf": make_pipeline(TfidfVectorizer(), LogisticRegression()),
    "few words": make_pipeline(TfidfVectorizer(max_features=40), LogisticRegression()),
    "hashed": make_pipeline(
        HashingVectorizer(n_features=2**18), LogisticRegression(solver="liblinear")
    ),
    "mlp": make_pipeline(
        TfidfVectorizer(), MLPClassifier((8,), max_iter=30, learning_rate_init=0.02, random_state=0)
    ),
    "calibrated": CalibratedClassifierCV(make_pipeline(TfidfVectorizer(), LinearSVC()), cv=2),
}


@pytest.mark.parametrize("name", OF_TEXT)
def test_a_pipeline_that_starts_from_texts(name, tmp_path):
    table = reviews()
    train, test = table[table.split == "train"], table[table.split == "test"]
    model = OF_TEXT[name].fit(train.review, train.good)
    with pytest.raises(rayx.InputError, match="--text"):
        rayx.contest(model, table, tmp_path / "run", **HOW)
    cases = [" ".join(test.review[:40]), "w901 w902", "unknown words"]
    found = rayx.contest(
        model, table, tmp_path / "run", text="review", cases=cases, steps=4, ranges=False, **HOW
    )
    run = rayx.open_run(found.out)
    np.testing.assert_allclose(
        np.exp(run.reference.log_probs()), model.predict_proba(test.review), atol=1e-6
    )
    assert not any("hooks" in each for each in found.notices)
    for case, member in zip(cases, run.cases.member, strict=True):
        rayx.export(
            found.out,
            file := tmp_path / f"{member}-{len(case)}.joblib",
            model=model,
            member=int(member),
        )
        assert joblib.load(file).predict([case]) != model.predict([case])
    rayx.predict(found.out, cases, tmp_path / "p.csv", model=model, member=int(member))
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "p.csv").p_1, joblib.load(file).predict_proba(cases)[:, 1], atol=1e-5
    )


@pytest.mark.slow
def test_a_code_with_many_levels_has_reliance_and_a_rashomon_set(ray_session, tmp_path):
    random = np.random.default_rng(0)
    table = halves(
        pd.DataFrame(
            {
                "zip": random.integers(900, size=3000).astype(str),
                "income": random.normal(5e4, 1e4, 3000),
            }
        )
    )
    table["good"] = (table.income - 5e4) / 5e3 + random.logistic(size=3000) > 0
    steps = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["zip"]), remainder="passthrough"
    )
    train, test = table[table.split == "train"], table[table.split == "test"]
    model = make_pipeline(steps, LogisticRegression(solver="newton-cg")).fit(
        train[["zip", "income"]], train.good
    )
    searches = {
        "set": rayx.rashomon(model, table, tmp_path / "set", budget=12, **HOW),
        "reliance": rayx.alternatives(
            model, table, tmp_path / "reliance", reliance="zip", steps=2, **HOW
        ),
    }
    for found in searches.values():
        member = rayx.open_run(found.out).members[-1]
        own = member.estimator(model).predict_proba(test)
        np.testing.assert_allclose(np.exp(member.log_probs()), own, atol=1e-4)
        assert abs(own - model.predict_proba(test)).max() > 0.02


@pytest.mark.parametrize("library", ["sklearn", "xgboost"])
def test_a_sparse_matrix_reaches_the_model_as_one(library, tmp_path):
    """To XGBoost, an entry that is absent is missing, and not 0."""
    table = reviews()
    x = sparse.csr_matrix(TfidfVectorizer().fit_transform(table.review))
    model = (
        LogisticRegression()
        if library == "sklearn"
        else pytest.importorskip(library).XGBClassifier(n_estimators=9, n_jobs=1)
    )
    parts = {"train": slice(400), "val": slice(400, 600), "test": slice(600, None)}
    data = {name: (x[rows], table.good[rows]) for name, rows in parts.items()}
    model.fit(*data["train"])
    run = rayx.open_run(
        rayx.contest(model, data, tmp_path, cases=x[[0]], steps=4, ranges=False).out
    )
    np.testing.assert_allclose(
        np.exp(run.reference.log_probs()), model.predict_proba(x[600:]), atol=1e-6
    )
    assert run.members[0].estimator(model).predict(x[[0]]) != model.predict(x[[0]])
