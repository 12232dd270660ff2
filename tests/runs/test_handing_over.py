"""Marked values are planted where they must not travel, and looked for in all that rayx writes."""

import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost
from ray import tune
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from typer.testing import CliRunner

import rayx
from rayx import InputError
from rayx.cli import app
from rayx.core.credentials import without_credentials
from rayx.report.paths import without_paths

COLUMNS = {"label": "y", "split_column": "split", "id_column": "email"}
SALARY = 987654.25
objective = lambda config: tune.report({"loss": config["lr"]})  # noqa: E731 - it travels by value


def people(count=450):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "email": [f"MARKEDID{n // 2 * 2 if n < 2 else n}@example.org" for n in range(count)],
            "dropped": [f"MARKEDDROPPED{n}" for n in range(count)],
            "unused": [f"MARKEDUNUSED{n}" for n in range(count)],
            "sex": random.choice(["f", "m"], count),
            "job": pd.Categorical([f"MARKEDRARE{n}" if n % 7 else "clerk" for n in range(count)]),
            "salary": SALARY + random.integers(10**5, size=count),
            "a": random.normal(size=count),
            "split": ["train", "val", "test"] * (count // 3),
        }
    )
    return table.assign(y=(table["a"] + random.normal(size=count) > 0).astype(int))


def text_of(name, content):
    return pd.read_parquet(io.BytesIO(content)).to_csv() if name.endswith(".parquet") else content


def marks_in(*places):
    """Each mark in those texts, files and folders, with where it is."""
    texts = {"a message": "".join(place for place in places if isinstance(place, str))}
    for place in (place for place in places if isinstance(place, Path)):
        files = [file for file in (place, *place.rglob("*")) if file.is_file()]
        texts |= {file.name: text_of(file.name, file.read_bytes()) for file in files}
    return {m: name for name, text in texts.items() for m in re.findall(r"MARKED[A-Z]+", str(text))}


def said(*words):
    return CliRunner().invoke(app, list(map(str, words))).output


@pytest.fixture
def home(ray_session, tmp_path, monkeypatch):
    (folder := tmp_path / "MARKEDPATH and more" / "work").mkdir(parents=True)
    monkeypatch.chdir(folder)
    people().to_csv(folder.parent / "people.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def linear():
    train = people()[::3]
    return LogisticRegression().fit(train[["a"]], train["y"])


def test_unused_columns_and_paths_stay_behind(home, linear):
    data, run, report = home.parent / "people.csv", home.parent / "run", home / "report.html"
    found = rayx.contest(linear, data, run, cases=data, limit=3, drop="dropped", **COLUMNS)
    message = said("analyze", run, "--by", "sex", "--report", report)
    assert "By group" in report.read_text() and "people.csv" in report.read_text()
    assert (
        set(marks_in(report)) == {"MARKEDID"} and str(home.parent.parent) not in report.read_text()
    )
    assert set(marks_in(run, message, str(found))) == {"MARKEDID", "MARKEDPATH"}
    kept = pd.read_parquet(run / "samples" / "test_cells.parquet")
    assert list(kept) == ["email", "a", "split", "y"]


def test_a_released_run_shows_no_other_columns(tmp_path):
    run = shutil.copytree(Path(__file__).with_name("format-1") / "contest-trees", tmp_path / "run")
    for file in run.glob("samples/*_cells.parquet"):
        pd.read_parquet(file).assign(name="MARKEDUNUSED").to_parquet(file)
    rayx.analyze(run, report=(report := tmp_path / "report.html"))
    cases = json.loads(re.search(r'class="data"[^>]*>(.*?)</script>', report.read_text(), re.S)[1])
    taken = json.loads((run / "rayx.json").read_text())["model"]["schema"]["columns"]
    assert set(taken) <= {column["name"] for column in cases["features"]}
    assert marks_in(run) and not marks_in(report)


@pytest.mark.parametrize(
    "command",
    ["contest", *(pytest.param(c, marks=pytest.mark.slow) for c in ("alternatives", "rashomon"))],
)
def test_without_samples_nobody_is_shown(command, ray_session, tmp_path):
    table = people()
    steps = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["job"]),
        (FunctionTransformer(np.log), ["salary"]),
        ("passthrough", ["a"]),
        sparse_threshold=0,
    )
    model = make_pipeline(steps, LogisticRegression())
    model.fit(table[::3][["job", "salary", "a"]], table["y"][::3])
    own = {
        "contest": {"cases": table.iloc[2].drop("split")},
        "alternatives": {"protected": "sex"},
        "rashomon": {"budget": 4},
    }[command]
    found = getattr(rayx, command)(model, table, tmp_path / "run", samples=False, **COLUMNS, **own)
    rayx.analyze(found.out, report=tmp_path / "report.html")
    assert not marks_in(tmp_path, str(found))
    page = (tmp_path / "report.html").read_text()
    assert not re.search(r'class="data"|row/\d', page)
    written = "".join(file.read_text() for file in (tmp_path / "run").glob("*.json"))
    assert not [salary for salary in table["salary"] if str(salary) in written]


@pytest.mark.slow
def test_without_samples_a_rare_category_keeps_its_code(tmp_path, ray_session):
    table = people()
    table["y"] = (table["job"].cat.codes + 60 * table["a"] > 200).astype(int)
    codes = FunctionTransformer(lambda rows: rows.assign(job=rows["job"].cat.codes))
    model = make_pipeline(codes, xgboost.XGBClassifier(n_estimators=5, max_depth=2))
    model.fit(table[::3][["job", "a"]], table["y"][::3])
    run = rayx.contest(model, table, tmp_path / "run", samples=False, limit=1, **COLUMNS).out
    assert not marks_in(Path(run))
    (new := table[200:240][["job", "a"]]).to_csv(tmp_path / "new.csv", index=False)
    found = rayx.contest(
        model, table, tmp_path / "new", samples=False, cases=tmp_path / "new.csv", **COLUMNS
    )
    assert list(pd.read_csv(f"{found.out}/cases.csv")["prediction"]) == list(model.predict(new))


@pytest.fixture
def bucket(monkeypatch):
    """A URI with credentials for each name, and a function that copies the bucket to a folder."""
    from moto.server import ThreadedMotoServer
    from pyarrow import fs

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    port = server.get_host_and_port()[1]
    query = f"endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"

    def uri(name):
        return f"s3://MARKEDKEY:MARKEDSECRET@{name}?{query}"

    store, _ = fs.FileSystem.from_uri(uri("audits") + "&allow_bucket_creation=true")
    store.create_dir("audits")
    yield uri, lambda folder: fs.copy_files("audits", str(folder), source_filesystem=store)
    server.stop()


@pytest.mark.slow
def test_credentials_in_a_uri_reach_no_file_or_message(bucket, ray_session, tmp_path):
    (uri, download), report = bucket, tmp_path / "report.html"
    model = ["--model", "linear", "--data", "digits"]
    weights = ["--weights", uri("audits/trained"), "--limit", 2]
    messages = [
        said(
            "train", *model, "--epochs", 5, "--lr", 0.05, "--out", uri("audits/trained"), "--json"
        ),
        said("contest", *model, *weights, "--out", uri("audits/run")),
        said("analyze", uri("audits/run"), "--report", report),
        said("analyze", uri("audits/run"), uri("audits/trained"), "--json"),
        said("resume", uri("audits/run"), "--limit", 3, "--json"),
    ]
    assert not [message for message in messages if "Error" in message]
    for wrong in (
        uri("audits/run"),
        uri("absent/run"),
        uri("audits/x").replace("SECRET", "SECRET/"),
    ):
        messages.append(said("train", *model, "--out", wrong))
        assert "Error" in messages[-1]
    with pytest.raises(InputError, match="not a rayx run") as error:
        rayx.open_run(uri("audits/none"))
    rayx.search(objective, {"lr": tune.uniform(0, 1)}, uri("audits/search"), budget=1, evaluators=1)
    download(tmp_path)
    assert list(tmp_path.glob("search/tune/attempt-1/*")) and report.is_file()
    assert not marks_in(tmp_path, *messages, str(error.value))


def test_the_constants_of_a_search_reach_no_file_or_message(ray_session, tmp_path):
    space = {"lr": tune.uniform(0, 1), "token": "MARKEDTOKEN", "data": "/home/MARKEDPATH/x.csv"}
    space["store"] = "s3://key:MARKEDSECRET@bucket/x"
    found = rayx.search(objective, space, tmp_path / "run", budget=2, evaluators=1)
    message = said("analyze", found.out, "--report", tmp_path / "report.html")
    assert "loss" in message and not marks_in(tmp_path, message, str(found))


@pytest.mark.parametrize(
    ("text", "bare"),
    [
        ("s3://key:se/c+r@t@bucket/run?region=x", "s3://bucket/run?region=x"),
        ("at 'https://token@host/a?sig=abc&b=1'", "at 'https://host/a?b=1'"),
        ("abfs://box@account.net/run?sv=1&sig=abc", "abfs://box@account.net/run?sv=1"),
        ("http://host:8265/jobs/a@b", "http://host:8265/jobs/a@b"),
    ],
)
def test_a_uri_loses_only_its_credentials(text, bare):
    assert without_credentials(text) == bare


@pytest.mark.parametrize(
    ("text", "short"),
    [
        ('File "/srv/my work/net.py", line 3', 'File "net.py", line 3'),
        ("--data /srv/jo/a.csv --model hf:/srv/jo/bert", "--data a.csv --model hf:bert"),
        (r"in C:\Users\jo\a.csv", "in a.csv"),
        ("1 / 2 of config/lr at s3://bucket/a/b", "1 / 2 of config/lr at s3://bucket/a/b"),
    ],
)
def test_a_report_shortens_absolute_paths(text, short):
    assert without_paths(text) == short
