"""No output of any command replaces an input, or a file of a run."""

import json
import shutil
from contextlib import chdir
from itertools import product
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.linear_model import LogisticRegression

import rayx
from rayx import InputError
from rayx.submitting.commands import _place

RELEASED = Path(__file__).with_name("format-1")
CODE = """
import joblib, pandas, xgboost
from pathlib import Path
from sklearn.linear_model import LogisticRegression
EARLY = pandas.read_csv("ear" + "ly.csv")

def pickled():
    return joblib.load("model" + ".joblib")

def trees():
    model = xgboost.XGBClassifier()
    model.load_model(Path(__file__).with_name("trees.json"))  # Python does not see this read.
    return model

def rows():
    return pandas.read_csv("lo" + "aded.csv")
"""
TABLES = ("train", "val", "test", "cases", "more", "new", "calibration", "early", "loaded", "log")
OF_RUNS = {
    "file": ["model.json", "whole.csv", "groups.csv"],
    "pickled": ["code.py", "model.joblib", "early.csv", "train.csv", "cases.csv", "more.csv"],
    "trees": ["code.py", "trees.json", "val.csv", "test.csv"],
    "network": ["weights.safetensors", "train.csv"],
}
MODELS = {"pickled": "code.py:pickled", "trees": "code.py:trees"}
EXPORTED = {"file": ".json", "pickled": ".joblib", "trees": ".json", "network": ".safetensors"}


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def project(ray_session, tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("project"), np.random.default_rng(0)
    with chdir(folder):
        for name in TABLES:
            table = pd.DataFrame(random.normal(size=(200, 2)), columns=["a", "b"])
            table["y"] = (table["a"] + random.normal(size=200) > 0).astype(int)
            table.to_csv(f"{name}.csv", index=False)
        pd.DataFrame({"sex": ["f", "m"] * 300}).to_csv("groups.csv", index=False)
        x, y = (train := pd.read_csv("train.csv"))[["a", "b"]], train["y"]
        joblib.dump(LogisticRegression().fit(x, y), "model.joblib")
        for name in ("model.json", "trees.json"):
            xgboost.XGBClassifier(n_estimators=5, max_depth=2).fit(x, y).save_model(name)
        Path("code.py").write_text(CODE)
        data = {"data": "train.csv", "val": "val.csv", "test": "test.csv", "label": "y"}
        parts = [pd.read_csv(f"{name}.csv").assign(split=name) for name in TABLES[:3]]
        pd.concat(parts).to_csv("whole.csv", index=False)
        columns = {"label": "y", "split_column": "split", "protected": "groups.csv:sex"}
        rayx.alternatives("model.json", "whole.csv", "file", **columns)
        rayx.contest("code.py:pickled", out="pickled", cases="cases.csv", limit=1, **data)
        rayx.resume("pickled", model="code.py:pickled", cases="more.csv", limit=1)
        rayx.contest("code.py:trees", out="trees", limit=1, **data)
        shutil.copy(rayx.train("linear", out="trained", **data).weights, "weights.safetensors")
        rayx.contest("linear", out="network", weights="weights.safetensors", limit=1, **data)
    return folder


@pytest.fixture
def here(project, monkeypatch):
    monkeypatch.chdir(project)
    return project


def outputs_of(run):
    """Each way to write a file: its suffix, the call, and what that call reads besides the run."""
    model = {"model": MODELS.get(run)}
    groups = {"coverage": 0.9, "by": "groups.csv:sex", "groups": "groups.csv:sex"}
    given = {"calibration": "calibration.csv", "val": "val.csv", **model}
    read = ["calibration.csv", "val.csv"]
    return [
        (EXPORTED[run], lambda at: rayx.export(run, at, member=0, overwrite=True, **given), read),
        (
            ".csv",
            lambda at: rayx.predict(run, "new.csv", at, **given, **groups),
            [*read, "new.csv", "groups.csv"],
        ),
        (".csv", lambda at: rayx.predict(run, "code.py:rows", at, **model), ["loaded.csv"]),
        *(
            (
                suffix,
                lambda at, name=name: rayx.analyze(
                    run, "log.csv", by="groups.csv:sex", **{name: at}
                ),
                ["log.csv", "groups.csv"],
            )
            for name, suffix in [
                ("report", ".html"),
                ("export_trials", ".csv"),
                ("export_samples", ".csv"),
            ]
        ),
    ]


def ways_to(file, suffix, links):
    """Paths that end in `suffix` and lead to `file`."""
    links.mkdir(parents=True)
    (links / f"soft{suffix}").symlink_to(file)
    (links / "folder").symlink_to(file.parent)
    (links / f"hard{suffix}").hardlink_to(file)
    direct = [file, file.relative_to(Path.cwd()), links / "folder" / file.name, file.as_uri()]
    return [links / f"soft{suffix}", links / f"hard{suffix}", *direct * (file.suffix == suffix)]


@pytest.mark.parametrize("run", OF_RUNS)
def test_no_output_replaces_an_input(run, here, tmp_path):
    before = contents(here)
    for number, (suffix, write, read) in enumerate(outputs_of(run)):
        for name in {*OF_RUNS[run], *read}:
            for target in ways_to(here / name, suffix, tmp_path / f"{number}-{name}"):
                with pytest.raises(InputError, match=r"is an input of|is a URI"):
                    write(target)
    assert contents(here) == before


def test_no_output_replaces_a_file_of_any_run(here, tmp_path):
    Path("trained/notes.csv").write_text("mine\n1\n")
    before = contents(here)
    files = [*contents(here / "pickled"), *contents(here / "trained"), here / "file/frontier.csv"]
    for number, (file, (suffix, write, _)) in enumerate(product(files, outputs_of("pickled"))):
        soft, _, *direct = ways_to(file, suffix, tmp_path / str(number))
        for target in (soft, *direct):
            with pytest.raises(InputError, match="belongs to the run"):
                write(target)
    assert contents(here) == before


@pytest.mark.parametrize("folder", [".", "network"])
def test_predictions_and_reports_are_written_again(folder, here):
    names = {"report": "r.html", "export_trials": "t.parquet", "export_samples": "s.csv"}
    for rows in (3, 5):
        rayx.predict("network", pd.read_csv("new.csv")[:rows], f"{folder}/p.csv")
        rayx.analyze("network", **{key: f"{folder}/{name}" for key, name in names.items()})
        assert len(pd.read_csv(f"{folder}/p.csv")) == rows


@pytest.mark.parametrize("run", ["file", "network"])
def test_an_export_replaces_a_file_only_when_told_to(run, here, tmp_path):
    (out := tmp_path / f"member{EXPORTED[run]}").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        rayx.export(run, out, member=0)
    assert out.read_text() == "mine"
    rayx.export(run, out, member=0, overwrite=True)
    assert out.read_bytes() != b"mine"


def test_inputs_are_known_after_they_have_moved(here, tmp_path):
    moved = here.rename(tmp_path / "moved")
    try:
        with pytest.raises(InputError, match="is an input of the run"):
            rayx.analyze(moved / "file", export_trials=moved / "whole.csv")
    finally:
        moved.rename(here)


def test_the_inputs_of_a_released_run_are_safe(tmp_path):
    run = shutil.copytree(RELEASED / "contest-trees", tmp_path / "run")
    manifest = json.loads((run / "rayx.json").read_text())
    (data := tmp_path / "data.csv").write_text("a\n1\n")
    (run / "rayx.json").write_text(json.dumps(manifest | {"sources": {"data": str(data)}}))
    model = shutil.copy(run / "estimator.model", tmp_path / manifest["model"]["name"])
    with pytest.raises(InputError, match="is an input of the run"):
        rayx.analyze(run, export_samples=data)
    with pytest.raises(InputError, match="is an input of the run"):
        rayx.export(run, model, member=0, overwrite=True)


def test_no_run_folder_replaces_a_file(here, tmp_path):
    for name in ("cases.csv", "frontier.csv", "loans.csv"):
        shutil.copy("train.csv", tmp_path / name)
    before = contents(here) | contents(tmp_path)
    for cause, write in {
        r"holds cases\.csv": lambda: rayx.contest("linear", "train.csv", tmp_path),
        r"holds frontier\.csv": lambda: rayx.alternatives("linear", "train.csv", tmp_path),
        r"holds weights\.safetensors": lambda: rayx.train("linear", "train.csv", "."),
        r"loans\.csv exists": lambda: rayx.demo(tmp_path),
        r"Fetch to another": lambda: _place(here / "pickled", tmp_path),
        "belongs to the run": lambda: rayx.train("linear", "train.csv", "file/shards/000000"),
        "is an input of": lambda: rayx.resume("network", cases="network/cases.csv"),
    }.items():
        with pytest.raises(InputError, match=cause):
            write()
    assert contents(here) | contents(tmp_path) == before
