"""A promise rests on samples that the model never saw, and counts the groups of --split-by."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

import rayx
from rayx import InputError
from rayx.analysis.tasks import Classification, task_named
from rayx.cli import shows
from rayx.data import Split, Splits
from rayx.data.absent import check_classes
from rayx.models.reference import load_reference
from rayx.report.provenance import flags_of
from rayx.runs import Record
from rayx.settings import TrainSettings

INPUTS = ["a", "b", "town"]


def table(count, seed, visits=1):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(random.normal(size=(count, 2)), columns=["a", "b"])
    rows["town"] = pd.Categorical(random.choice(["Ayr", "Ely"], count), ["Ayr", "Ely"])
    rows["y"] = np.where(2 * rows.a + random.logistic(size=count) > 2, "late", "paid")
    rows["patient"] = [f"Smith-{seed}-{at}" for at in range(count)]
    return rows.loc[rows.index.repeat(visits)].reset_index(drop=True)


TRAIN, VAL, TEST, FRESH = (table(600, seed) for seed in range(4))


@pytest.fixture(scope="module")
def model():
    trees = HistGradientBoostingClassifier(max_iter=8, max_depth=2, learning_rate=0.3)
    return trees.fit(TRAIN[INPUTS], TRAIN.y)


@pytest.fixture(scope="module")
def run(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("held_out")
    TRAIN.to_csv(folder / "train.csv", index=False)
    options = {"val": VAL, "test": TEST, "label": "y", "limit": 1}
    rayx.contest(model, folder / "train.csv", folder / "run", **options)
    return folder / "run"


@pytest.fixture(scope="module")
def without_hashes(run):
    copy = shutil.copytree(run, run.with_name("copy"))
    for file in copy.glob("samples/*_hashes.npy"):
        file.unlink()
    return copy


def predicted(run, model, calibration, data=TEST, **options):
    out = run.with_name("out.csv")
    options = {"coverage": 0.9, **options}
    return rayx.predict(run, data, out, model=model, calibration=calibration, **options)


def loaded(model, data, val=None, test=None, **options):
    sources = {"data": data, "val": val, "test": test}
    return load_reference(model, sources, TrainSettings.parse(label="y", **options)).splits


def test_a_fitted_model_needs_splits_or_the_word_that_it_saw_none_of_the_table(model, tmp_path):
    with pytest.raises(InputError, match="--unseen"):
        loaded(model, TRAIN)
    found = rayx.contest(model, FRESH, tmp_path, label="y", unseen=True, limit=1)
    assert [own.samples for own in Record(found.out).about.data.splits.values()] == [200] * 3
    assert "--unseen" in flags_of(Record(found.out), TrainSettings)

    manifest = json.loads((tmp_path / "rayx.json").read_text())
    del manifest["settings"]["unseen"]
    manifest["notices"] = [
        "The data has no splits, so all of it is taken to be data that the model never saw."
    ]
    (tmp_path / "rayx.json").write_text(json.dumps(manifest))
    assert rayx.resume(tmp_path, model=model, data=FRESH, limit=2).cases == 2
    assert "--unseen" in flags_of(Record(found.out), TrainSettings)


def saved(rows, file):
    if file.suffix == ".csv":
        rows.to_csv(file, index=False, float_format="%.7f")
    else:
        rows.astype({"a": "f4", "b": "f4", "town": str}).iloc[:, ::-1].to_parquet(file)
    return file


@pytest.mark.parametrize("hashed", [True, False])
@pytest.mark.parametrize(
    ("rows", "file", "cause"),
    [
        (TRAIN.sample(frac=1, random_state=0), "shuffled.csv", "training samples"),
        (pd.concat([FRESH, TRAIN[:60]]), "mixed.parquet", "training samples"),
        (VAL[:40], "part.csv", "validation samples"),
    ],
)
def test_used_rows_do_not_calibrate(run, without_hashes, model, hashed, rows, file, cause):
    own = run if hashed else without_hashes
    if not hashed and cause == "validation samples":
        rows = VAL  # Such a run knows them by their outputs, and these trees have few.
    with pytest.raises(InputError, match=cause):
        predicted(own, model, saved(rows, run.with_name(file)))


def test_fresh_rows_calibrate_though_they_fall_into_the_same_leaves(run, without_hashes, model):
    assert len(np.unique(model.predict_proba(FRESH[INPUTS])[:, 0])) < 100
    for own in (run, without_hashes):
        assert not predicted(own, model, FRESH).notices
    assert "themselves" in predicted(run, model, FRESH, FRESH[:50].drop(columns="y")).notices[0]


def test_hashes_are_too_short_to_tell_rows_apart_and_keep_no_order(run):
    hashes = np.load(run / "samples" / "train_cells_hashes.npy")
    assert (
        len(hashes) == 600 and hashes.max() < 600 * 512 and (np.diff(hashes.astype(int)) >= 0).all()
    )


@pytest.mark.parametrize(
    ("val", "test", "message"),
    [
        (pd.concat([VAL[:540], TRAIN[:60]]), TEST, "10% of the val samples are also in train"),
        (VAL, TRAIN[:100], "100% of the test samples are also in train"),
        (VAL, VAL[::-1], "test samples are also in val"),
        (VAL[VAL.y == "paid"], TEST, "no sample of the class late"),
    ],
)
def test_splits_that_cannot_judge_are_refused(model, val, test, message):
    with pytest.raises(InputError, match=message):
        loaded(model, TRAIN, val, test)


def check(task, train, val):
    train, val = (Split(np.zeros(len(y)), y, "row", np.arange(len(y))) for y in (train, val))
    check_classes(Splits(train, val, train, None), task)


def test_which_absent_classes_matter(caplog):
    random = np.random.default_rng(0)
    many, labels = Classification(tuple(map(str, range(500)))), random.integers(500, size=20_000)
    check(many, labels, labels[:300])
    assert "which is rare" in caplog.text
    three, rare = Classification(("a", "b", "c")), np.repeat([0, 1, 2], [500, 498, 2])
    check(three, rare, rare[:998:10])
    several = (random.random((1000, 2)) < [0.3, 0.002]) * 1
    multilabel = task_named("multilabel")(("p", "q"))
    check(multilabel, several, several[several[:, 1] == 0][:100])
    amounts = random.normal(size=(100, 1))
    refused = {
        "the class 2": (many, labels, np.sort(labels)[:300] + 100),
        "the class c": (Classification(three.names, None, (1, 1, 250)), rare, rare[:998:10]),
        "p = 1": (multilabel, several, several[several[:, 0] == 0]),
        "a target above 1": (task_named("regression")(("y",), 1), amounts, -abs(amounts)),
    }
    for lacking, case in refused.items():
        with pytest.raises(InputError, match=f"no sample of .*{lacking}"):
            check(*case)


def test_coverage_is_shown_for_each_class(run, model, capsys):
    summary = predicted(run, model, FRESH)
    rows = pd.read_csv(summary.out)
    held = pd.Series([a in json.loads(b) for a, b in zip(rows["label"], rows["set"], strict=True)])
    expected, classes = held.groupby(rows["label"]).mean(), summary.coverage["classes"]
    assert {own["class"]: own["observed"] for own in classes} == pytest.approx(expected.to_dict())
    assert expected["late"] < 0.8
    again = predicted(run, model, FRESH, FRESH).coverage["classes"]
    assert [own["calibration"] for own in classes] == [own["observed"] for own in again]
    shows.predict(summary)
    assert f"{expected['late']:.1%} of {sum(TEST.y == 'late')}" in capsys.readouterr().out


def test_the_groups_of_split_by_are_the_unit(tmp_path):
    run, rows = tmp_path / "run", table(200, 5, visits=10)
    rayx.train(
        "linear", rows, run, label="y", split_by="patient", samples=False, epochs=30, lr=0.05
    )
    assert not any(b"mith-" in file.read_bytes() for file in run.rglob("*.*"))
    assert predicted(run, None, None).calibration["clusters"] == 40
    rayx.analyze(run, report=tmp_path / "report.html")
    assert "cover the classes so" in (tmp_path / "report.html").read_text("utf-8")
    refused = {
        "29 calibration groups of --split-by, and --calibration has 20": table(20, 6, visits=30),
        "needs its patient": FRESH.drop(columns="patient"),
        "groups of --split-by that are also among": FRESH.assign(patient=rows.patient[:600]),
    }
    for message, calibration in refused.items():
        with pytest.raises(InputError, match=message):
            predicted(run, None, calibration, coverage=None, max_error=0.1)
    once, often = (predicted(run, None, table(100, 7, visits)) for visits in (1, 20))
    assert once.coverage["observed"] == often.coverage["observed"]


def test_a_contests_interval_counts_patients(model, tmp_path):
    options = {"val": VAL, "test": table(20, 8, visits=10), "label": "y", "split_by": "patient"}
    found = rayx.contest(model, TRAIN, tmp_path, **options, epsilon=0.05, ranges=False)
    assert found.cases == 200 and 10 < found.effective_cases <= 20
