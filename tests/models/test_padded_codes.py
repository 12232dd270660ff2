"""Postcodes in a file reach a model as it was fitted on them, though it lists no categories."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import rayx
from rayx.core.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore")
INPUTS = ["postcode", "month", "income"]


def write(file, codes=("01002", "02139", "07030", "60601", "94110")):
    random, count = np.random.default_rng(0), 900
    place, month, income = (
        random.integers(0, len(codes), count),
        random.integers(1, 13, count),
        random.normal(size=count),
    )
    table = pd.DataFrame({"postcode": np.array(codes)[place], "income": income.round(3)})
    table["month"] = [f"{own:02d}" for own in month]
    table["label"] = (3 * (place % 2) - 1.2 + income + random.normal(size=count) > 0).astype(int)
    table.assign(split=["train", "val", "test"] * (count // 3)).to_csv(file, index=False)
    return file


def as_text(x):
    return x.astype(str)


def first_two(x):
    return x.astype(str).apply(lambda cells: cells.str[:2])


def behind(step):
    encoder = make_pipeline(FunctionTransformer(step), OneHotEncoder(handle_unknown="ignore"))
    columns = make_column_transformer((encoder, ["postcode"]), (StandardScaler(), INPUTS[1:]))
    return make_pipeline(columns, LogisticRegression())


def cat():
    return pytest.importorskip("catboost").CatBoostClassifier(
        20, cat_features=["postcode"], verbose=0, allow_writing_files=False, thread_count=1
    )


def fitted(model, file, dtype):
    table = pd.read_csv(file, dtype={"postcode": dtype})
    train = table[table.split == "train"]
    return model.fit(train[INPUTS], train.label), table[table.split == "test"]


@pytest.mark.parametrize("dtype", [str, int])
@pytest.mark.parametrize("make", [cat, lambda: behind(as_text), lambda: behind(first_two)])
def test_the_model_gets_the_spelling_that_it_knows(make, dtype, tmp_path):
    file, out = write(tmp_path / "rows.csv"), tmp_path / "run"
    model, test = fitted(make(), file, dtype)
    found = rayx.contest(model, file, out, split_column="split", limit=2)
    accuracy = np.mean(model.predict(test[INPUTS]) == test.label)
    assert found.reference["test_accuracy"] == pytest.approx(accuracy)
    said = rayx.predict(out, file, model=model)["reference"]
    assert list(said) == list(model.predict(test[INPUTS]))
    again = rayx.contest(model, file, out, split_column="split", limit=2, resume_if_exists=True)
    assert again.reference == found.reference


def test_a_model_that_knows_both_spellings_is_refused(tmp_path):
    file = write(tmp_path / "rows.csv", ("01002", "10001", "02139", "21201"))
    model, _ = fitted(behind(first_two), file, str)
    with pytest.raises(InputError, match=r"postcode in rows\.csv has codes such as 0.*DataFrame"):
        rayx.contest(model, file, tmp_path / "run", split_column="split", limit=2)


def test_zeros_that_stand_for_a_gap_are_no_codes(tmp_path):
    file = write(tmp_path / "rows.csv", ("00000", "10001", "60601"))
    table = pd.read_csv(file, na_values={"postcode": "00000"})
    train, test = (table[table.split == name] for name in ("train", "test"))
    model = HistGradientBoostingClassifier(max_iter=10).fit(train[INPUTS], train.label)
    found = rayx.contest(model, file, tmp_path / "run", split_column="split", missing="0", limit=2)
    assert found.reference["test_accuracy"] == pytest.approx(model.score(test[INPUTS], test.label))
