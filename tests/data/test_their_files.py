import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn

import rayx
from rayx import InputError
from rayx.data import read_data
from rayx.data.schema import ReadContext
from rayx.models.reference import prepare, read_context
from rayx.settings import InputSettings, TrainSettings
from rayx.tables import frames
from support import blobs


def loans(count=400):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "Case": [f"C{n:04d}" for n in range(count)],
            "Customer": np.arange(count) // 4,
            "Income (€)": random.normal(3000, 900, count).round(2),
            "Age": random.integers(18, 80, count).astype(float),
            "City": random.choice(["Köln", "St. Gallen", "<b>"], count),
        }
    )
    good = (table["Income (€)"] - 3000) / 500 + 2 * (table["City"] == "Köln") + random.normal(
        0, 0.4, count
    ) > 0.6
    table.loc[::9, "Age"] = np.nan
    return table.assign(Outcome=np.where(good, "repaid", "in default"))


OPTIONS = {"label": "outcome", "id_column": "case", "split_by": "customer"}


def read(source, **options):
    return read_data(source, context=ReadContext(InputSettings(**OPTIONS | options)))


@pytest.fixture(scope="module")
def lender(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lender")
    loans().to_csv(folder / "loans.csv", index=False)
    assert rayx.train("mlp", folder / "loans.csv", folder / "run", **OPTIONS).test_accuracy > 0.8
    return folder


def with_title(table, path):
    table.to_excel(path, index=False, startrow=3)


SAVED = {
    "a.tsv": lambda t, p: t.to_csv(
        p, sep="\t", index=False, encoding="utf-16", lineterminator="\r\n"
    ),
    "b.csv": lambda t, p: t.to_csv(p, sep=";", decimal=",", index=False, encoding="cp1252"),
    "c.csv": lambda t, p: p.write_text(
        "\ufeffLoans, 2026\n\n"
        + t.rename(columns=lambda c: f" {c.upper()} ").to_csv(na_rep="N/A")
        + ",,,,,,\n"
    ),
    "d.csv.gz": lambda t, p: p.write_bytes(gzip.compress(t.to_csv(index=False).encode())),
    "e.parquet": lambda t, p: t.astype({"City": "category"}).to_parquet(p),
    "f.xlsx": with_title,
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_as_people_save_it_gives_the_clean_result(name, lender, tmp_path):
    SAVED[name](loans(), tmp_path / name)
    clean, saved = (
        read(source).splits["train"] for source in (lender / "loans.csv", tmp_path / name)
    )
    assert saved.fingerprint == clean.fingerprint and saved.ids == clean.ids
    for source, out in ((lender / "loans.csv", "clean.csv"), (tmp_path / name, "saved.csv")):
        rayx.predict(lender / "run", source, tmp_path / out)
    assert (tmp_path / "saved.csv").read_bytes() == (tmp_path / "clean.csv").read_bytes()


def test_the_encoding_is_fitted_on_train_and_applied_again(lender, tmp_path):
    run, table = rayx.open_run(lender / "run"), loans().set_index("Case")
    ids = {name: run.record.samples(name)["id"] for name in ("val", "test")}
    train = table.drop([*ids["val"], *ids["test"]])
    customers = [
        set(part["Customer"]) for part in (train, table.loc[ids["val"]], table.loc[ids["test"]])
    ]
    assert sum(map(len, customers)) == len(set.union(*customers)) == 100
    assert run.preprocess.table["centre"][:2] == pytest.approx(
        [train["Income (€)"].mean(), train["Age"].mean()]
    )
    new = table.loc[ids["test"]].reset_index().drop(columns=["Outcome", "Customer"]).iloc[:, ::-1]
    summary = rayx.predict(
        lender / "run", new.assign(City=new["City"].str.upper(), Extra=1), tmp_path / "p.parquet"
    )
    predicted = pd.read_parquet(tmp_path / "p.parquet")
    assert (
        list(predicted["sample"]) == list(ids["test"])
        and summary.accuracy is None
        and not any("categories" in notice for notice in summary.notices)
    )
    assert np.allclose(predicted["p_repaid"], np.exp(run.reference.log_probs()[:, 1]), atol=1e-5)
    assert set(predicted["prediction"]) == {"repaid", "in default"}
    elsewhere = rayx.predict(lender / "run", new.assign(City="Bern"), tmp_path / "p.csv")
    assert "new to the model" in elsewhere.notices[-2] and elsewhere.drift["drifted"]
    with pytest.raises(InputError, match=r"lacks .* the model takes: Age"):
        rayx.predict(lender / "run", new.drop(columns="Age"), tmp_path / "p.csv")


def test_a_large_csv_is_read_in_parts(lender, tmp_path, monkeypatch):
    rayx.predict(lender / "run", lender / "loans.csv", tmp_path / "whole.csv")
    monkeypatch.setattr(frames, "_PART_BYTES", 3000)
    monkeypatch.setattr(frames, "_PART_CELLS", 300)
    rayx.predict(lender / "run", lender / "loans.csv", tmp_path / "parts.csv")
    pd.testing.assert_frame_equal(
        *(pd.read_csv(tmp_path / name) for name in ("whole.csv", "parts.csv")), atol=1e-5
    )
    broken = loans().astype({"Age": object})
    broken.loc[350, "Age"] = "old"
    broken.to_csv(tmp_path / "broken.csv", index=False)
    with pytest.raises(InputError, match="line 352 of Age is 'old'"):
        rayx.predict(lender / "run", tmp_path / "broken.csv", tmp_path / "p.csv")


@pytest.mark.slow
def test_an_auditor_searches_by_group(lender, ray_session):
    found = rayx.rashomon(
        "mlp",
        lender / "loans.csv",
        lender / "audit",
        weights=lender / "run",
        budget=20,
        evaluators=1,
    )
    assert found.reference["test_loss"] == pytest.approx(
        rayx.open_run(lender / "run").summary.test_loss, rel=1e-4
    )
    groups = rayx.analyze(found.out, by="city").rashomon["groups"]
    tested = loans().set_index("Case").loc[rayx.open_run(found.out).record.samples("test")["id"]]
    assert {group["group"]: group["samples"] for group in groups} == tested[
        "City"
    ].value_counts().to_dict()
    loans().sort_values("Age").to_csv(lender / "sorted.csv", index=False)
    assert rayx.analyze(found.out, by=f"{lender}/sorted.csv:city").rashomon["groups"] == groups
    loans().sort_values("Age").drop(columns="Case").to_csv(lender / "sorted.csv", index=False)
    with pytest.raises(InputError, match="their Outcome differs"):
        rayx.analyze(found.out, by=f"{lender}/sorted.csv:city")


def test_outside_weights_get_their_columns_unchanged():
    model = nn.Sequential(nn.Linear(1, 1), nn.ReLU(), nn.Linear(1, 2))
    model.load_state_dict(
        {
            "0.weight": torch.tensor([[0.002]]),
            "0.bias": torch.zeros(1),
            "2.weight": torch.tensor([[0.0], [1]]),
            "2.bias": torch.tensor([0.0, -6]),
        }
    )

    def prepared(*drop):
        settings = TrainSettings(**OPTIONS, drop=drop, unseen=True)
        return prepare(
            model, read_data(loans(), context=read_context(model, None, settings)), settings
        )

    reference = prepared("age", "city")
    test = reference.splits.test
    assert np.array_equal(
        reference.preprocess(test.inputs)[:, 0],
        loans()["Income (€)"].to_numpy(np.float32)[test.rows],
    )
    for drop, message in (
        ("age", "of City is .*invents no encoding"),
        ("city", "row 1 of Age is empty"),
    ):
        with pytest.raises(InputError, match=message):
            prepared(drop)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"label": None}, "Say which column holds the classes"),
        ({}, {"label": "outcom3"}, "Did you mean Outcome"),
        ({}, {"label": "income (€)", "task": "classification"}, "no column of classes"),
        ({"Age": ["1,234", "2,345"] * 200}, {}, "row 1 of Age is '1,234', not a plain number"),
        ({"Age": [*range(399), "4O"]}, {}, "row 400 of Age is '4O'"),
        ({"Part": ["train", "tset"] * 200}, {"split_column": "part"}, "row 2 of Part is 'tset'"),
    ],
)
def test_what_is_unclear_in_a_table_is_named(change, options, message):
    with pytest.raises(InputError, match=message):
        read(loans().assign(**change), **options)


def test_a_customer_in_two_given_splits_is_refused(tmp_path):
    with pytest.raises(InputError, match="0 is in both train and test"):
        rayx.train(
            "mlp",
            loans().assign(part=["Train", "TEST "] * 200),
            tmp_path,
            split_column="part",
            **OPTIONS,
        )


@given(st.data())
def test_a_damaged_table_gives_data_or_a_clear_error(tmp_path_factory, data):
    content = bytearray(loans(30).to_csv(index=False).encode())
    for _ in range(data.draw(st.integers(1, 6))):
        at = data.draw(st.integers(0, len(content)))
        pieces = st.sampled_from(
            [b'"', b"\n", b",", b";", b"\0", b"\xff", b"1e999", b"nan", b"%", b""]
        )
        content[at : at + data.draw(st.integers(0, 60))] = data.draw(pieces)
    file = tmp_path_factory.mktemp("fuzz") / "t.csv"
    file.write_bytes(content)
    try:
        split = read(file).splits["train"]
    except InputError as error:
        assert str(error).endswith((".", "?"))
    else:
        assert not np.isinf(split.inputs).any() and split.labels.min() >= 0


def test_arrays_too_large_for_memory_are_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb.npz", "w") as archive:
        for name in ("x", "y"):
            header = io.BytesIO()
            np.lib.format.write_array_header_1_0(
                header, {"descr": "<f4", "fortran_order": False, "shape": (10**13,)}
            )
            archive.writestr(f"{name}.npy", header.getvalue())
    with pytest.raises(InputError, match=r"80,000\.0 GB"):
        read_data(tmp_path / "bomb.npz")


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """Bright and dark images, in every mode and of many sizes, among stray files."""
    root, random = tmp_path_factory.mktemp("scans"), np.random.default_rng(0)
    for number in range(120):
        folder = root / ("dark" if number % 2 else "bright spots")
        folder.mkdir(exist_ok=True)
        grey = random.integers(0, 80, random.integers(10, 17, 2)) + (0 if number % 2 else 150)
        mode, suffix = [("L", "png"), ("RGB", "JPG"), ("RGBA", "png"), ("P", "gif"), ("16", "tif")][
            number % 5
        ]
        image = (
            Image.fromarray((grey * 257).astype(np.uint16))
            if mode == "16"
            else Image.fromarray(grey.astype(np.uint8)).convert(mode)
        )
        image.save(folder / f"patient{number // 6}_{number}.{suffix}")
    for name in (
        "README.txt",
        "dark/notes.docx",
        "dark/cut.png",
        "dark/.DS_Store",
        "dark/._a.png",
        "dark/Thumbs.db",
    ):
        (root / name).write_bytes(b"\x89PNG\r\n\x1a\n not really")
    return root


def test_a_folder_of_mixed_images(scans, tmp_path):
    trained = rayx.train(
        "cnn", scans, tmp_path / "run", split_by=r"patient\d+", epochs=12, batch_size=16
    )
    assert trained.test_accuracy == 1
    assert any("Left out 3 files" in notice and "cut.png" in notice for notice in trained.notices)
    data = read_data(scans)
    brightness = data.splits["train"].inputs.mean((1, 2, 3))
    assert data.class_names == ("bright spots", "dark")
    assert np.allclose(brightness, np.where(data.splits["train"].labels, 40, 190), atol=12)
    run = rayx.open_run(tmp_path / "run")
    val, test = (
        {name.split("/")[1].split("_")[0] for name in run.record.samples(s)["id"]}
        for s in ("val", "test")
    )
    assert val and test and not val & test
    assert rayx.predict(trained.out, scans, tmp_path / "all.csv").accuracy == 1
    assert rayx.predict(trained.out, scans / "dark", tmp_path / "p.csv").samples == 60
    assert set(pd.read_csv(tmp_path / "p.csv")["prediction"]) == {"dark"}


def test_awkward_columns_keep_their_meaning(tmp_path):
    count = np.arange(60)
    table = pd.DataFrame(
        {
            "PassengerId": count,
            "name": [f"Ann Lee {n}" for n in count],
            "seconds": 1.7e9 + count,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(count, "D"),
            "state": ["error", "failed"] * 30,
            "y": ["none", 1, 2] * 20,
        }
    )
    table.to_csv(tmp_path / "t.csv", index=False)
    for source in (tmp_path / "t.csv", table):
        data = read_data(source)
        assert data.schema["columns"] == ["seconds", "day", "state"] and data.class_names == (
            "1",
            "2",
            "none",
        )
        assert np.array_equal(
            data.splits["train"].inputs, np.stack([count, 7305 + count, count % 2], 1)
        )


def test_no_row_is_lost_and_no_column_stands_in_for_another(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(99, 2)), columns=["T", "t"])
    table = table.assign(y=table["T"] > 0, name=range(99))
    run = rayx.train("mlp", table, tmp_path / "run", id_column="name", epochs=2).out
    (tmp_path / "new.csv").write_text("name,T,t,y\nAnn Lee,1,1,1\nBo Li,,,\nCy Wu,2,2,0\n")
    assert rayx.predict(run, tmp_path / "new.csv", tmp_path / "p.csv").samples == 3
    with pytest.raises(InputError, match=r"lacks .* the model takes: T"):
        rayx.predict(run, table.drop(columns="T"), tmp_path / "p.csv")


def test_split_folders_of_other_names_and_faint_or_transparent_images(tmp_path):
    faint = Image.fromarray(np.full((4, 4), 512, np.uint16))
    for split in ("seg_train", "Testing", "extra"):
        for name, image in (("a", faint), ("test", Image.new("LA", (4, 4)))):
            (tmp_path / split / name).mkdir(parents=True)
            image.save(tmp_path / split / name / "1.png")
    data = read_data(tmp_path)
    assert (list(data.splits), data.class_names) == (["train", "test"], ("a", "test"))
    assert list(data.splits["test"].inputs[:, 0, 0, 0]) == [128, 255]


@pytest.mark.parametrize("layout", [lambda x: x.transpose(0, 2, 3, 1), lambda x: x[:, 0]])
def test_float_images_reach_a_built_in_network_channels_first(layout, tmp_path):
    found = read_data("digits").splits

    def predictions(name, change):
        arrays = {f"x_{key}": change(split.inputs) for key, split in found.items()}
        np.savez(tmp_path / name, **arrays, **{f"y_{key}": s.labels for key, s in found.items()})
        data, out = tmp_path / f"{name}.npz", tmp_path / f"{name}.csv"
        rayx.predict(rayx.train("cnn", data, tmp_path / name, epochs=1, mean=0.3).out, data, out)
        return pd.read_csv(out)

    pd.testing.assert_frame_equal(predictions("theirs", layout), predictions("clean", np.copy))


def test_labels_that_are_one_number_but_two_codes_are_not_merged(tmp_path):
    rows = [f"{n},{n % 7}.50,{('1.1', '1.10', '2')[n % 3]}" for n in range(30)]
    (tmp_path / "t.csv").write_text("\n".join(["a,b,code", *rows]))
    with pytest.raises(InputError, match=r"both 1\.1 and 1\.10"):
        read_data(tmp_path / "t.csv", context=ReadContext(InputSettings(label="code")))


def test_columns_that_pandas_numbered(tmp_path):
    x, y = blobs(90, classes=2)
    assert rayx.train("mlp", pd.DataFrame(np.c_[x, y]), tmp_path / "a", label=6, epochs=1)


def test_money_codes_dates_and_repeated_ids():
    count = np.arange(600)
    table = pd.DataFrame(
        {
            "fee": [f"${n}" for n in count],
            "zip": 10115 + count % 3,
            "seen": [f"{1 + n % 12:02d}/{1 + n % 28:02d}/2022" for n in count],
            "patient_id": count // 2,
            "net, monthly": 1.5,
            "y": count % 2,
        }
    )
    settings = InputSettings(label="y", categorical="zip", drop="net, monthly")
    found = read_data(table, context=ReadContext(settings))
    assert found.schema["columns"] == ["fee", "zip"]
    assert found.schema["categories"] == {"zip": ["10115", "10116", "10117"]}
    assert found.splits["train"].inputs.T.tolist() == [count.tolist(), (count % 3).tolist()]
    for options in ({"drop": "fee"}, {"classes": "1,0"}, {"categorical": "fee"}):
        with pytest.raises(InputError, match="weights remember"):
            read_data(table, context=ReadContext(InputSettings(**options), found.schema))
    with pytest.raises(InputError, match="has a € that other cells lack"):
        read_data(table.replace("$7", "7 €"), context=ReadContext(settings))


def test_a_few_new_rows_are_read_as_the_many_were(tmp_path):
    table = loans().assign(City=lambda t: t["City"].replace("<b>", "NA"), Case=np.arange(400))
    table.to_csv(tmp_path / "all.csv", index=False)
    run = rayx.train("mlp", tmp_path / "all.csv", tmp_path / "run", epochs=2, **OPTIONS).out

    def predicted(name):
        rayx.predict(run, tmp_path / name, tmp_path / "out.csv")
        return pd.read_csv(tmp_path / "out.csv", index_col="sample")["p_repaid"]

    table[table["City"] == "NA"].to_csv(tmp_path / "few.csv", index=False)
    table.drop(columns="Case").set_axis(pd.RangeIndex(400, name="Case"))[5:9].to_parquet(
        tmp_path / "few.parquet"
    )
    whole = predicted("all.csv")
    for few in map(predicted, ("few.csv", "few.parquet")):
        assert few.tolist() == pytest.approx(whole[few.index].tolist(), abs=1e-5)
    (tmp_path / "one.csv").write_text("Income (€);Age;City\n1.261;30;NA\n")
    with pytest.raises(InputError, match="could be 1261"):
        predicted("one.csv")


def test_new_images_in_any_folder_and_of_any_depth(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 8, 8), np.uint8)

    def save(folder, images, suffix="png"):
        (tmp_path / folder).mkdir(parents=True)
        for number, image in enumerate(images):
            Image.fromarray(image).save(tmp_path / folder / f"{number:02d}.{suffix}")

    def predicted(folder):
        notices = rayx.predict(
            tmp_path / "run", tmp_path / folder, tmp_path / "p.csv", model=build
        ).notices
        return pd.read_csv(tmp_path / "p.csv")["p_a"].to_numpy(), " ".join(notices)

    def build():
        return nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(72, 2))

    save("scans/a", np.stack([pixels[:20]] * 3, 3))
    save("scans/b", pixels[20:] // 2)
    rayx.train(build, tmp_path / "scans", tmp_path / "run", epochs=3)
    save("plain", pixels)
    expected, _ = predicted("plain")
    deep = (pixels * (4095 / 255)).round().astype(np.uint16)
    deep[39, 0, 0] = 9000
    save("inbox/clinic", deep[:20])
    save("inbox/stress_test", deep[20:].astype(np.float32), "tif")
    found, notices = predicted("inbox")
    assert len(found) == 40 and found[:39] == pytest.approx(expected[:39], abs=1e-5)
    assert "4,095 is white" in notices
    (tmp_path / "scans" / "b").rename(tmp_path / "scans" / "bee")
    assert "20 images have no label" in predicted("scans")[1]
