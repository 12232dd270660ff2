"""polars frames and Hugging Face Datasets give what the tables and arrays in them give."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torch import nn

import rayx
import stored
from rayx import InputError
from rayx.commands.alternatives.protected import read_groups
from rayx.commands.alternatives.settings import AlternativesSettings
from rayx.data import read_data
from rayx.data.schema import ReadContext
from rayx.data.sources import new_samples
from rayx.models.published import recipe_of
from rayx.models.reference import load_reference

pl, datasets = pytest.importorskip("polars"), pytest.importorskip("datasets")

LOANS = stored.loans().astype({"town": str})
NAMES = ["repaid", "defaulted"]
"""Not in the order of the alphabet."""
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(120, 3)).astype("f4"), np.arange(120) % 2
FORMS = {
    "polars": pl.from_pandas,
    "lazy": lambda table: pl.from_pandas(table).lazy(),
    "dataset": lambda table: datasets.Dataset.from_pandas(table, preserve_index=False),
}


def dataset(labels=Y, names=NAMES, **columns):
    made = datasets.Dataset.from_dict({**columns, "label": labels})
    return made.cast_column("label", datasets.ClassLabel(names=names))


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_pipeline_decides_a_table_of_any_library_as_it_does_itself(form, tmp_path):
    model, table = stored.pipeline(), LOANS.drop(columns="split")
    parts = {name: form(table[LOANS.split == name]) for name in ("train", "val", "test")}
    new, run, out = table[LOANS.split == "test"], tmp_path / "run", tmp_path / "p.csv"
    rayx.contest(model, lambda: parts, run, label="repaid", cases=parts, limit=3, ranges=False)
    expected = model.predict(new[stored.INPUTS])
    assert rayx.open_run(run).cases["prediction"].astype(int).tolist() == list(expected[:3])
    guarantee = {"coverage": 0.8, "calibration": form(new), "by": "young"}
    rayx.predict(run, form(new), out, model=model, **guarantee)
    written = pd.read_csv(out)
    assert written["reference"].tolist() == list(expected)
    assert written["label"].tolist() == new.repaid.tolist()
    assert written["group"].tolist() == new.young.tolist()


def test_polars_keeps_its_dtypes_and_serves_in_pairs():
    frame = pl.from_pandas(stored.loans()).with_columns(pl.col("income").cast(pl.Float32))
    cells = read_data(frame.rename({"repaid": "label"}).drop("split")).splits["train"].cells
    assert [str(cells[name].dtype) for name in ("income", "town", "young")] == [
        *("float32", "category", "bool")
    ]
    pair = pl.DataFrame(X).lazy(), pl.Series(Y)
    found = read_data({"train": pair}, val=pair, test=(dataset(x=X)["x"], dataset()["label"]))
    assert all((s.inputs == X).all() and (s.labels == Y).all() for s in found.splits.values())


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_protected_groups_may_be_a_table_of_any_library(form):
    settings = AlternativesSettings.parse(label="repaid", split_column="split")
    splits = load_reference(stored.pipeline(), {"data": form(LOANS)}, settings).splits
    groups = read_groups(form(LOANS[["young"]]), splits, splits.task, settings)
    expected = LOANS[LOANS.split == "test"].groupby("young").size()
    assert groups.names == ["False", "True"]
    assert groups.counts("test").rows.sum(1).tolist() == expected.tolist()


def test_a_dataset_dict_keeps_its_class_order_and_loses_an_unlabelled_split(tmp_path):
    columns = {"a": X[:, 0] + 3 * Y, "b": X[:, 1]}
    hidden = dataset(np.full(120, -1), **{name: 1 + own for name, own in columns.items()})
    val = dataset(np.r_[-1, Y[1:]], **{name: own + 0.01 for name, own in columns.items()})
    glue = datasets.DatasetDict(train=dataset(**columns), validation=val, test=hidden)
    found = read_data(glue)
    assert (found.class_names, list(found.splits)) == (tuple(NAMES), ["train", "val"])
    assert found.splits["val"].labels.tolist() == Y[1:].tolist()
    run = rayx.train("linear", glue, tmp_path / "run", epochs=20, lr=0.1).out
    assert rayx.predict(run, glue, tmp_path / "p.csv").samples == 120
    assert set(pd.read_csv(tmp_path / "p.csv")["prediction"]) == set(NAMES)
    swapped = dataset(1 - Y, NAMES[::-1], **columns)
    assert rayx.predict(run, swapped, tmp_path / "p.csv").accuracy > 0.8


@pytest.mark.parametrize("classes", [[0, 1], NAMES, ["no", "yes"]], ids=str)
def test_an_estimator_s_classes_are_matched_by_name_or_else_by_position(classes, tmp_path):
    x = X + 2 * Y[:, None].astype("f4")
    model = LogisticRegression().fit(x, np.array(classes)[Y])
    parts = [dataset(Y[rows], features=x[rows]) for rows in np.arange(120).reshape(3, -1)]
    rayx.contest(model, tuple(parts), tmp_path, limit=1, ranges=False)
    expected = model.score(x[80:], np.array(classes)[Y[80:]])
    assert rayx.open_run(tmp_path).reference.test_accuracy == pytest.approx(expected)


def test_arrays_keep_their_dtype_shape_and_order():
    pixels = RANDOM.integers(256, size=(120, 1, 5, 6), dtype=np.uint8)
    made = dataset(pixels=pixels, ids=Y[:, None] * [1, 2], note=["a"] * 120)
    made = made.cast_column("pixels", datasets.Array3D((1, 5, 6), "uint8"))
    rows = RANDOM.permutation(120)[:50]
    split = read_data(made.select(rows)).splits["train"]
    assert split.inputs["pixels"].dtype == np.uint8 and split.inputs["ids"].dtype == np.int64
    assert (split.inputs["pixels"] == pixels[rows]).all() and (split.labels == Y[rows]).all()
    narrowed = read_data(made.with_format("torch", columns=["ids", "label"])).splits["train"]
    assert (narrowed.inputs == Y[:, None] * [1, 2]).all()
    (new,) = new_samples(dataset([0, -1, 1], x=X[:3]), ReadContext(arity=1), 8)
    np.testing.assert_array_equal(new.labels, [0, np.nan, 1])


def test_images_are_framed_as_by_the_backbone_or_by_the_dataset_s_transform():
    from torchvision.models import ResNet18_Weights

    theirs = ResNet18_Weights.DEFAULT.transforms()
    sizes = [(40 + 9 * at, 70, 3) for at in range(4)]
    photos = [Image.fromarray(RANDOM.integers(256, size=s, dtype=np.uint8)) for s in sizes]
    made, expected = dataset(Y[:4], image=photos), torch.stack(list(map(theirs, photos))).numpy()
    context = ReadContext(framing=recipe_of("torchvision", "resnet18").framing)
    found = read_data({"train": made, "test": made}, context=context)
    mean, std = (np.reshape(each, (3, 1, 1)) for each in (theirs.mean, theirs.std))
    assert found.class_names == tuple(NAMES)
    np.testing.assert_allclose(
        (found.splits["test"].inputs / 255 - mean) / std, expected, atol=1e-5
    )
    made.set_transform(lambda rows: rows | {"pixel_values": list(map(theirs, rows["image"]))})
    split = read_data(made).splits["train"]
    assert (split.inputs == expected).all() and (split.labels == Y[:4]).all()


def test_a_network_predicts_a_dataset_of_images(tmp_path):
    pixels = (RANDOM.integers(100, size=(120, 4, 4)) + 150 * Y[:, None, None]).astype(np.uint8)
    made = dataset(image=list(map(Image.fromarray, pixels)))
    model = nn.Sequential(nn.Flatten(), nn.Linear(16, 1))
    model.load_state_dict({"1.weight": torch.ones(1, 16), "1.bias": torch.tensor([-5.0])})
    rayx.contest(model, made, tmp_path / "run", unseen=True, limit=1, ranges=False)
    rayx.predict(tmp_path / "run", made.remove_columns("label"), tmp_path / "p.csv", model=model)
    expected = (model(torch.tensor(pixels) / 255)[:, 0] > 0).long()
    assert pd.read_csv(tmp_path / "p.csv")["reference"].tolist() == [NAMES[c] for c in expected]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: dataset(x=X).to_iterable_dataset(), "IterableDataset"),
        (lambda: {"train": dataset(x=X).to_iterable_dataset()}, "IterableDataset"),
        (lambda: dataset([0, 1], tokens=[[1], [2, 3]]), "tokens differ in length"),
        (lambda: dataset(x=X).remove_columns("label"), "no column of labels"),
        (lambda: datasets.DatasetDict(matched=dataset(x=X)), "splits matched"),
        (lambda: pl.DataFrame(X).lazy().select("absent"), "polars data cannot be read"),
    ],
)
def test_what_cannot_be_read_is_named(make, cause):
    with pytest.raises(InputError, match=cause):
        read_data(make())


def test_a_stream_of_tensors_is_read_as_a_torch_dataset():
    stream = dataset(x=X).to_iterable_dataset().with_format("torch")
    assert (read_data(stream).splits["train"].inputs == X).all()


@pytest.mark.slow
def test_neither_library_is_imported_for_other_data():
    script = (
        "import sys; from rayx.data import read_data; read_data({'train': ([[0], [1]], [0, 1])});"
        "assert not {'polars', 'datasets'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
