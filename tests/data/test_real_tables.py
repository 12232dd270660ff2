"""Tables as they are published, and the traps in them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from torch import nn

import rayx
from rayx import InputError
from rayx.core.feedback import collect_notices
from rayx.data import complete_splits, read_data
from rayx.data.schema import ReadContext
from rayx.settings import InputSettings
from rayx.tables import frames
from support import blob_splits

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "size": RANDOM.integers(10, 70, 240),
        "colour": RANDOM.choice(["red", "green"], 240),
        "score": RANDOM.normal(size=240).round(2),
        "late": RANDOM.integers(0, 2, 240),
    }
)
CLEAN = TABLE.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)
ARFF = "% Made up\n@RELATION t\n@attribute size numeric\n@attribute colour {red, green}\n"
ARFF += "@attribute 'score' real\n@attribute late {0,1}\n\n@data\n"


@pytest.fixture
def read(tmp_path):
    def read(text, name="t.csv", **options):
        (tmp_path / name).write_text(text)
        return read_data(
            tmp_path / name, context=ReadContext(InputSettings(**{"label": "late"} | options))
        )

    return read


@pytest.fixture
def predicted(tmp_path):
    def predicted(data, **options):
        if isinstance(data, str):
            (tmp_path / "new.csv").write_text(data)
            data = tmp_path / "new.csv"
        rayx.predict(tmp_path / "run", data, tmp_path / "p.csv", **options)
        return pd.read_csv(tmp_path / "p.csv", dtype={"sample": str})

    return predicted


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("t.data", CLEAN, {}),
        ("t.data", BODY.replace(",", ", "), {"columns": HEADER}),
        ("t.test", "|1x3 Cross validator\n" + BODY, {"columns": HEADER}),
        ("t.dat", BODY.replace(",", "  ").replace("\n", " \n"), {"columns": HEADER}),
        ("t.txt", CLEAN.replace(",", " "), {}),
        ("t.csv", CLEAN, {"columns": HEADER}),
        ("t.arff", ARFF + BODY, {}),
        ("t.csv", "X1,X2,X3,Y\n" + CLEAN, {}),
        ("t.csv", f"{HEADER}\ncm,,points,\n{BODY}", {}),
        ("t.csv", f"{HEADER}\n-,,-,\n{BODY}", {}),
        (
            "t.csv",
            TABLE[["size", "colour", "score", "score", "late", "late"]].to_csv(index=False),
            {},
        ),
        ("t.csv", TABLE.assign(note='a 5" disk').to_csv(index=False, quoting=3), {"drop": "note"}),
        ("t.csv", TABLE.assign(note="one, two\nthree").to_csv(index=False), {"drop": "note"}),
    ],
    ids=range(13),
)
def test_a_published_form_gives_the_clean_samples(read, name, text, options):
    found = read(text, name, **options).splits["train"]
    assert found.fingerprint == read(CLEAN).splits["train"].fingerprint
    assert found.inputs[:, 0].tolist() == TABLE["size"].tolist()


def with_notes(**notes):
    cells = [notes.get(f"row{at}", "fine") for at in range(len(TABLE))]
    return TABLE.assign(note=cells).to_csv(index=False, quoting=3)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (BODY, {}, "t.csv seems to have no header row: line 1"),
        (BODY, {"label": "red"}, "seems to have no header row"),
        (BODY, {"columns": "a,b,late"}, "4 cells for the 3 columns"),
        ("X1,X2,X3,Y\n" + CLEAN, {"label": None}, "Line 2 .* looks like a second header"),
        (CLEAN + "31,0.5,1\n" + BODY, {}, "Line 242 of t.csv has 3 cells"),
        (CLEAN + "31,red,0.5", {}, "Line 242 of t.csv has 3 cells"),
        (with_notes(row9='"big', row99='small"'), {}, "quotation mark on line 11 .* to line 101"),
        (with_notes(row9='"big', row10='small"'), {}, "quotation mark on line 11"),
        (with_notes(row9='"big', row99='"small'), {}, "quotation mark on line 11"),
        (with_notes(row9='"big'), {}, "quotation mark on line 11"),
        (CLEAN.replace("size", "late"), {}, "more than one column called late, and they differ"),
        (CLEAN, {"drop": "weight"}, "no --drop column 'weight' in t.csv"),
    ],
    ids=range(12),
)
def test_what_could_be_read_two_ways_is_named(read, text, options, message):
    with pytest.raises(InputError, match=message):
        read(text, **options)


def test_errors_name_the_file_at_fault(read, tmp_path):
    TABLE.drop(columns="late").to_csv(tmp_path / "test.csv", index=False)
    with pytest.raises(InputError, match=r"test\.csv has no column late.*rayx predict"):
        rayx.train("mlp", TABLE, tmp_path / "run", label="late", test=tmp_path / "test.csv")
    with pytest.raises(InputError, match=r"t\.sav is no kind of data .* \.csv"):
        read(CLEAN, "t.sav")


def test_two_columns_of_one_name_are_both_inputs(read):
    assert read(CLEAN.replace("size", "score")).schema["columns"] == ["score", "colour", "score.1"]


def test_the_names_of_columns_are_saved_with_the_weights(predicted, tmp_path):
    (tmp_path / "t.data").write_text(BODY)
    rayx.train("mlp", tmp_path / "t.data", tmp_path / "run", columns=HEADER, label="late", epochs=1)
    whole = predicted(CLEAN)
    pd.testing.assert_frame_equal(predicted(BODY), whole)
    one = BODY.partition("\n")[0][:-2] + "\n"
    assert predicted(one, columns="size,colour,score")["p_1"][0] == pytest.approx(whole["p_1"][0])


def test_ids_and_codes_stay_text_in_every_part(predicted, tmp_path, monkeypatch):
    ids = [
        *(f"{n}.10" for n in range(100)),
        *(f"311{n}E1" for n in range(100)),
        *map(str, range(40)),
    ]
    codes = np.repeat(["1.1", "1.10", "31101E1", "311010", "007", "V7"], 40)
    table = pd.DataFrame({"case": ids, "code": codes, "y": np.arange(240) // 40 % 2})
    table.to_csv(tmp_path / "t.csv", index=False)
    options = {"id_column": "case", "categorical": "code", "epochs": 40, "lr": 0.02}
    rayx.train("mlp", tmp_path / "t.csv", tmp_path / "run", **options)
    monkeypatch.setattr(frames, "_PART_BYTES", 500)
    monkeypatch.setattr(frames, "_PART_CELLS", 60)
    found = predicted(tmp_path / "t.csv")
    assert list(found["sample"]) == ids and list(found["prediction"]) == list(table["y"])
    as_a_spreadsheet_saves = predicted("case,code\n1,7\n")
    assert as_a_spreadsheet_saves["p_0"][0] == pytest.approx(found["p_0"][160])


def test_serial_numbers_are_not_taken_for_dates(predicted, tmp_path):
    days = pd.date_range("2021-01-01", periods=240).astype(str)
    rayx.train("mlp", TABLE.assign(day=days), tmp_path / "run", label="late", epochs=1)
    with pytest.raises(InputError, match="line 2 of day is 44197, but the column holds dates"):
        predicted(TABLE.assign(day=44197).to_csv(index=False))
    with pytest.raises(InputError, match=r"line 2 of size is 2021-01-01, but .* numbers"):
        predicted(TABLE.assign(day=days, size=days).to_csv(index=False))
    with pytest.raises(InputError, match="row 240 of day is 44197"):
        rayx.train("mlp", TABLE.assign(day=[*days[1:], "44197"]), tmp_path / "b", label="late")


@pytest.mark.parametrize("names", [["cat", "dog", "eel"], [b"cat", b"dog", b"eel"], [1, 2, 3]])
def test_labels_of_arrays_may_be_text_or_start_at_one(names, predicted, tmp_path):
    plain, names = blob_splits(), np.array(names)
    arrays = {f"x_{key}": x for key, (x, _) in plain.items()}
    np.savez(
        tmp_path / "d.npz", **arrays, **{f"y_{key}": names[y] for key, (_, y) in plain.items()}
    )
    found = rayx.train("mlp", tmp_path / "d.npz", tmp_path / "run", epochs=2)
    assert found.test_loss == rayx.train("mlp", plain, tmp_path / "plain", epochs=2).test_loss
    x, y = plain["test"]
    rows = predicted((x[y == 1], names[y[y == 1]]))
    assert set(rows["label"].astype(str)) == {names.astype(str)[1]}
    assert (rows["prediction"] == rows["label"]).mean() > 0.5
    again = rayx.contest("mlp", tmp_path / "d.npz", tmp_path / "c", weights=found.out, limit=1)
    assert again.reference["test_loss"] == pytest.approx(found.test_loss, rel=1e-4)


@pytest.mark.slow
def test_a_model_from_elsewhere_takes_labels_that_start_at_one(tmp_path):
    def build():
        return nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3))

    trained = rayx.train(build, blob_splits(), tmp_path / "run", epochs=10, lr=0.02)
    model = rayx.open_run(trained.out).reference.load(build)
    shifted = {name: (x, y + 1) for name, (x, y) in blob_splits().items()}
    found = rayx.contest(model, shifted, tmp_path / "c", limit=3)
    assert found.reference["test_loss"] == pytest.approx(trained.test_loss, rel=1e-4)
    assert list(rayx.open_run(found.out).cases["label"]) == ["1", "2", "3"]


def notices_of(table, label, test=None):
    with collect_notices() as notices:
        data = read_data(table, test=test, context=ReadContext(InputSettings(label=label)))
        if test is not None:
            complete_splits(data, None, 0)
    return " ".join(notices)


@pytest.mark.parametrize(
    ("leak", "label", "how"),
    [
        (TABLE["late"] ^ (np.arange(240) % 34 == 0), "late", "in 97% of rows"),
        (TABLE["late"].map({0: "open", 1: "closed"}), "late", "in 100% of rows"),
        (
            [f"R{n}" if late and n % 40 else None for n, late in enumerate(TABLE["late"])],
            "late",
            "by being empty",
        ),
        (TABLE["score"].where(TABLE["late"] == 1), "late", "by being empty"),
        (TABLE["late"] * 9 + TABLE["score"], "late", "in 100% of rows"),
        (np.exp(TABLE["score"]), "score", "a rank correlation of 1.000"),
    ],
)
def test_a_column_that_gives_the_label_away_is_named(leak, label, how):
    said = notices_of(TABLE.assign(later=leak), label)
    assert f"alone: later ({how}" in said and "size" not in said


@pytest.mark.parametrize("load", [load_iris, load_wine, load_breast_cancer])
def test_good_measurements_are_no_leak(load):
    assert "given away" not in notices_of(load(as_frame=True).frame, "target")


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("tables/compas-two-year.csv", "two_year_recid"),
        ("tables/german-credit.csv", "credit"),
        ("tables/adult-test.csv.gz", "income"),
        ("regression/concrete.csv", "strength"),
    ],
)
def test_public_tables_have_none(name, label, outside_data):
    assert "given away" not in notices_of(outside_data / name, label)


def test_rows_that_simply_repeat_are_told_from_rows_taken_from_train():
    coarse = pd.DataFrame(np.random.default_rng(1).integers(0, 3, (1200, 7))).add_prefix("c")
    assert "also in train" not in notices_of(coarse[:900], "c6", coarse[900:])
    with pytest.raises(rayx.InputError, match="100% of the test"):
        notices_of(coarse[:900], "c6", coarse[:300])
    fine = pd.DataFrame(np.random.default_rng(1).normal(size=(600, 3))).assign(y=[0, 1] * 300)
    oversampled = fine.sample(3000, replace=True, random_state=0)
    with pytest.raises(rayx.InputError, match="also in train"):
        notices_of(oversampled[:2500], "y", oversampled[2500:])
