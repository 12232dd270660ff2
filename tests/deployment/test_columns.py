"""On a table, `unfamiliar` and drift go by the cells, and name the column."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from scipy.stats import ks_2samp
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import rayx

INPUTS = ["age", "income", "gains", "rooms", "area", "town"]
ONE_CASE = {"limit": 1, "ranges": False}
READ = {"label": "late", "split_column": "split"}


def customers(count, seed):
    random = np.random.default_rng(seed)
    rooms = random.lognormal(3, 1, count)
    table = pd.DataFrame(
        {
            "age": random.integers(18, 80, count),
            "income": random.lognormal(10, 0.5, count),
            "gains": random.lognormal(8, 0.5, count) * (random.random(count) < 0.1),
            "rooms": rooms,
            "area": rooms * random.lognormal(3, 0.1, count),
            "town": pd.Categorical(random.choice(["Bern", "Chur", "Sion"], count)),
        }
    )
    return table.assign(late=(table.age / 10 + random.logistic(size=count) > 5) * 1)


def with_splits(table):
    return table.assign(split=np.resize(["train", "train", "val", "test"], len(table)))


TABLE, NEW = with_splits(customers(4000, 0)), customers(1000, 1)
TRAIN = TABLE[TABLE.split == "train"]


def trees():
    return HistGradientBoostingClassifier(max_iter=10, max_depth=2).fit(TRAIN[INPUTS], TRAIN.late)


@pytest.fixture(scope="module", params=["trees", "mlp"])
def predict(request, tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("columns"), None
    if request.param == "trees":
        rayx.contest(model := trees(), TABLE, folder / "run", **READ, **ONE_CASE)
    else:
        rayx.train("mlp", TABLE, folder / "run", epochs=3, **READ)

    def predicted(rows, **options):
        summary = rayx.predict(folder / "run", rows, folder / "p.csv", model=model, **options)
        return summary, pd.read_csv(folder / "p.csv")

    return predicted


@pytest.mark.parametrize("quantile", [0.8, 0.95])
def test_ordinary_rows_are_flagged_as_often_as_the_quantile_allows(predict, quantile):
    summary, rows = predict(NEW, quantile=quantile)
    assert rows.unfamiliar.mean() < 1 - quantile + 0.02 and not summary.drift["drifted"]
    assert rows.unfamiliar_column.notna().equals(rows.unfamiliar)


def test_the_cell_that_is_wrong_is_named(predict):
    some = NEW[NEW.gains > 0][:40]
    wrong = [
        ("income", some.income * 100),
        ("income", some.income / 100),
        ("income", -some.income),
        ("income", np.nan),
        ("gains", some.gains / 100),
        ("age", some.age * 12),
        ("age", some.age + 0.5),
        ("town", "Zug"),
    ]
    table = pd.concat([some.assign(**{name: cells}) for name, cells in wrong], ignore_index=True)
    summary, rows = predict(table.astype({"town": "category"}))
    assert rows.unfamiliar.all()
    assert list(rows.unfamiliar_column) == [name for name, _ in wrong for _ in range(40)]
    assert list(summary.unfamiliar_columns.items())[:2] == [("income", 160), ("age", 80)]


def test_ordinary_values_that_never_go_together_are_unfamiliar(predict):
    rows = predict(NEW[:50].assign(rooms=10, area=1000))[1]
    assert rows.unfamiliar.all() and set(rows.unfamiliar_column) <= {"rooms", "area"}


def test_the_columns_that_drifted_are_named(predict):
    moved = NEW.assign(income=1.5 * NEW.income, town=NEW.town.where(NEW.town != "Chur", "Bern"))
    summary = predict(moved)[0]
    distances = {own["column"]: own["distance"] for own in summary.drift["columns"]}
    expected = ks_2samp(TABLE.income[TABLE.split == "val"], moved.income).statistic
    assert distances.keys() == {"income", "town"}
    assert distances["income"] == pytest.approx(expected, abs=0.015)
    assert any("drifted" in notice and "income" in notice for notice in summary.notices)


def test_under_a_guarantee_drift_is_from_the_calibration_rows(predict):
    richer = [rows.assign(income=2 * rows.income) for rows in (NEW, customers(1000, 2))]
    options = {"coverage": 0.9, "calibration": richer[1]}
    assert predict(richer[0], **options)[0].drift["columns"] == []
    assert predict(NEW, **options)[0].drift["columns"][0]["column"] == "income"


def test_analyze_and_the_program_agree_with_predict(tmp_path):
    run, out, wrong = tmp_path / "run", tmp_path / "p.csv", NEW.assign(income=NEW.income * 100)
    rayx.train("mlp", TABLE, run, epochs=2, ood=NEW.assign(age=NEW.age + 0.5), **READ)
    for ood in (None, wrong):
        if ood is not None:
            rayx.uncertainty(run, TABLE, ood=ood)
        found = rayx.analyze(run, report=tmp_path / "r.html").uncertainty
        assert found["recommended_for_unfamiliar"] == "columns"
        assert found["scores"]["columns"]["ood_auroc"] > 0.99
    rows = pd.concat([NEW[:100], wrong[:20], NEW[:5].assign(rooms=np.nan)], ignore_index=True)
    rayx.predict(run, rows, out)
    rayx.export(run, tmp_path / "m.pt2", flags=True)
    numbers = rows[INPUTS].assign(town=0).to_numpy("f4")
    said = torch.export.load(tmp_path / "m.pt2").module()(torch.tensor(numbers))
    for name in ("unfamiliar", "unfamiliar_score"):
        assert np.allclose(said[name], pd.read_csv(out)[name])


def test_without_samples_the_profile_holds_no_value_of_any_row(tmp_path):
    table = TABLE.astype({"town": object})
    table.loc[0, "town"] = "Lonely"
    table = table.astype({"town": "category"})
    model = HistGradientBoostingClassifier(max_iter=5).fit(table[INPUTS], table.late)
    rayx.contest(model, table, tmp_path / "run", samples=False, **READ, **ONE_CASE)
    text = (tmp_path / "run/samples/profile.json").read_text()
    assert "lonely" not in text.lower() and "bern" in text
    income = json.loads(text)["columns"][1]
    for value in (income["unit"], income["unit"] * np.sinh(income["centre"])):
        assert not np.isclose(table.income, value, rtol=1e-7).any()


def test_where_new_categories_are_usual_they_are_not_unfamiliar(tmp_path):
    random = np.random.default_rng(0)
    table, new = (
        rows.assign(
            shop=random.integers(50_000, size=len(rows)), note="paid " + rows.income.map(str)
        )
        for rows in (TABLE, NEW)
    )
    steps = (OneHotEncoder(handle_unknown="ignore"), ["shop"]), (CountVectorizer(min_df=50), "note")
    model = make_pipeline(
        make_column_transformer(*steps, ("passthrough", ["age"])), LogisticRegression()
    )
    model.fit(table.loc[TRAIN.index, ["shop", "note", "age"]], TRAIN.late)
    rayx.contest(model, table, tmp_path / "run", **READ, **ONE_CASE)
    assert "paid" not in (tmp_path / "run/samples/profile.json").read_text()
    new.loc[:9, "note"] = "paid " * 500
    rayx.predict(tmp_path / "run", new, tmp_path / "p.csv", model=model)
    rows = pd.read_csv(tmp_path / "p.csv")
    assert set(rows.unfamiliar_column[:10]) == {"note"} and rows.unfamiliar[10:].mean() < 0.07


def test_a_sparse_matrix_is_judged_by_the_largest_entry_of_each_row(tmp_path):
    x = sparse.random(900, 300, 0.05, "csr", random_state=0)
    y = (x[:, :150].sum(1).A1 > x[:, 150:].sum(1).A1) * 1
    model = LogisticRegression().fit(x[:500], y[:500])
    parts = {"train": slice(500), "val": slice(500, 700), "test": slice(700, None)}
    data = {name: (x[rows], y[rows]) for name, rows in parts.items()}
    rayx.contest(model, data, tmp_path / "run", **ONE_CASE)
    counts = [
        rayx.predict(tmp_path / "run", factor * x[700:], tmp_path / "p.csv", model=model).unfamiliar
        for factor in (1, 100)
    ]
    assert counts[0] < 20 and counts[1] == 200
