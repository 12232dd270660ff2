"""Which task the labels mean."""

import numpy as np
import pandas as pd
import pytest

from rayx import InputError
from rayx.core.feedback import collect_notices
from rayx.data import read_data
from rayx.data.schema import ReadContext
from rayx.settings import InputSettings

RANDOM, COUNT = np.random.default_rng(0), 6000
PRICES = RANDOM.lognormal(12, 0.5, COUNT).round(-2)
BITS = RANDOM.integers(2, size=(COUNT, 3))
X = RANDOM.normal(size=(COUNT, 2))


def read(labels, table=True, trains=True, **options):
    frame = pd.DataFrame(labels).add_prefix("y")
    source = frame.assign(x=X[: len(frame), 0]) if table else (X[: len(frame)], labels)
    settings = InputSettings.parse(**{"label": list(frame)} if table else {}, **options)
    with collect_notices() as notices:
        data = read_data(source, context=ReadContext(settings, trains=trains))
    return data, " ".join(notices)


@pytest.mark.parametrize("table", [True, False])
@pytest.mark.parametrize(
    ("labels", "task", "said"),
    [
        (PRICES, "regression", True),
        (PRICES.astype(int), "regression", True),
        (PRICES[:80], "regression", True),
        (X[:, 0], "regression", True),
        (X, "regression", True),
        (BITS, "multilabel", True),
        (np.arange(COUNT) % 3, "classification", False),
        (np.arange(COUNT) % 70 + 18, "classification", True),
        (np.arange(COUNT) % 2000, "classification", True),
    ],
)
def test_what_leaves_no_doubt_is_inferred_and_many_classes_are_never_silent(
    labels, task, said, table
):
    data, notices = read(labels, table)
    assert (data.task.name, "--task" in notices) == (task, said)
    if task != "classification":
        assert np.array_equal(data.splits["train"].labels, labels.reshape(len(labels), -1))


def test_a_few_whole_numbers_stay_classes_until_the_user_says_otherwise():
    grades = np.arange(COUNT) % 6 + 3
    data, notices = read(grades)
    assert data.task.names == tuple("345678") and "give --task regression" in notices
    data, notices = read(grades, task="regression")
    assert data.splits["train"].labels[:, 0].tolist() == grades.tolist() and not notices


def test_one_hot_rows_and_an_outside_models_sparse_classes_stay_classes():
    assert read(np.eye(3)[np.arange(30) % 3], table=False)[0].splits["train"].labels[4] == 1
    few_of_many = RANDOM.choice(1000, 90)
    assert read(few_of_many, table=False, trains=False)[0].task.name == "classification"
    assert read(PRICES, table=False, trains=False)[0].task.name == "regression"


@pytest.mark.parametrize("words", [("no", "yes"), ("N", "Y"), ("FALSE", "TRUE"), (False, True)])
def test_labels_may_be_words(words):
    assert np.array_equal(read(np.array(words)[BITS])[0].splits["train"].labels, BITS)


def test_amounts_as_people_save_them(tmp_path):
    table = pd.DataFrame({"x": X[:99, 0], "Price, net": PRICES[:99] + 0.5})
    table.loc[7, "Price, net"] = np.nan
    money = table.assign(
        **{"Price, net": table["Price, net"].map("${:,.2f}".format, na_action="ignore")}
    )
    money.to_csv(tmp_path / "a.csv", index=False)
    table.to_csv(tmp_path / "b.csv", index=False, sep=";", decimal=",", na_rep="n/a")
    for file in tmp_path.iterdir():
        split = read_data(file, context=ReadContext(InputSettings(label="price, net"))).splits[
            "train"
        ]
        assert split.labels[:, 0].tolist() == table["Price, net"].dropna().tolist()
        assert 7 not in split.rows


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (np.array([*PRICES[:99].astype(str), "4O000"]), {}, "row 100 of y0 is '4O000'"),
        (
            np.array(["a", "b"] * 9),
            {"task": "regression"},
            "row 1 of y0 is 'a', not a plain number",
        ),
        (np.array([f"{n}%" for n in range(50)] + ["0.3"]), {}, "mixes units"),
        (BITS * [1, 2, 1], {"task": "multilabel"}, "2 for the label y1"),
        (BITS, {"task": "classification"}, "classes come from one"),
        (np.array([["a", "b"], ["b", "a"]] * 9), {}, "classes come from one"),
        (PRICES, {"task": "regresion"}, "Did you mean regression"),
        (
            RANDOM.dirichlet([1, 1], 50),
            {"table": False},
            "give --task multilabel or --task regression",
        ),
    ],
)
def test_what_is_unclear_is_named(labels, options, message):
    with pytest.raises(InputError, match=message):
        read(labels, **options)


def test_chestmnist_is_read_with_its_fourteen_labels(tmp_path, monkeypatch):
    """From a file of its layout in the cache."""
    monkeypatch.setenv("RAYX_CACHE", str(tmp_path))
    arrays = {}
    for split in ("train", "val", "test"):
        arrays[f"{split}_images"] = RANDOM.integers(256, size=(40, 28, 28), dtype=np.uint8)
        arrays[f"{split}_labels"] = (RANDOM.random((40, 14)) < 0.1).astype(np.uint8)
    np.savez(tmp_path / "chestmnist.npz", **arrays)
    data = read_data("chestmnist")
    assert (data.task.name, data.task.names[1], data.task.width) == (
        "multilabel",
        "cardiomegaly",
        14,
    )
    assert np.array_equal(data.splits["test"].labels, arrays["test_labels"])
