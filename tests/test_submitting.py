import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rayx
from nodes import ROOT, driver, family, kill, local_cluster, titled, until
from rayx.data.loans import synthetic_loans
from rayx.submitting import remote, staging
from support import blob_splits, cli_json, run_cli


@pytest.fixture
def project(tmp_path):
    """A user's folder, with a model that imports its neighbour, and data that git ignores."""
    folder = tmp_path / "my project"
    folder.mkdir()
    (folder / ".gitignore").write_text("*.npz\nruns\n")
    (folder / "widths.py").write_text("HIDDEN = 16\n")
    (folder / "net.py").write_text(
        "from torch import nn\nimport widths\n"
        "def build():\n"
        "    return nn.Sequential(nn.Linear(6, widths.HIDDEN), nn.ReLU(), nn.Linear(16, 3))\n"
    )
    arrays = {
        f"{role}_{name}": a
        for name, pair in blob_splits().items()
        for role, a in zip("xy", pair, strict=True)
    }
    np.savez(folder / "$(data).npz", **arrays)
    rayx.train(f"{folder}/net.py:build", folder / "$(data).npz", folder / "runs" / "net", lr=0.02)
    return folder


SEARCH = ["rashomon", "--model", "net.py:build", "--weights=runs/net", "--data", "$(data).npz"]


def test_a_parcel_holds_what_the_command_names(project, tmp_path, monkeypatch):
    monkeypatch.chdir(project)
    bundle = staging.Bundle(
        tmp_path / "parcel", [*SEARCH, "--no-samples", "--budget", "20", "--out", "runs/a"]
    )
    given = dict(zip(bundle.command, bundle.command[1:], strict=False))
    assert (bundle.out, given["--out"], given["--budget"]) == ("runs/a", staging.RUN, "20")
    assert (tmp_path / "parcel" / given["--weights"] / "weights.safetensors").is_file()
    assert (tmp_path / "parcel" / given["--data"]).read_bytes() == Path("$(data).npz").read_bytes()
    assert (bundle.code / "widths.py").is_file() and (bundle.modules[0] / "searchers").is_dir()
    with open("huge.npz", "wb") as file:  # noqa: PTH123
        file.truncate(2**30)
    with pytest.raises(rayx.InputError, match=r"1,024 MiB.*Copy it to the cluster"):
        staging.Bundle(tmp_path / "second", ["nes", "--data", "huge.npz", "--out", "a"])
    with pytest.raises(rayx.InputError, match=r"no file or folder typo\.npz"):
        staging.Bundle(tmp_path / "third", ["nes", "--data", "typo.npz", "--out", "a"])


def test_included_files_lie_where_the_code_looks_for_them(project, tmp_path, monkeypatch):
    monkeypatch.chdir(project)
    (outside := tmp_path / "other").mkdir()
    for file in (outside / "my.py", outside / "beside.csv", tmp_path / "alone.csv"):
        file.write_text("")
    command = ["search", "--trainable", f"{outside}/my.py:train", "--out", "a"]
    wanted = ["runs", outside / "beside.csv", "../alone.csv"]
    bundle = staging.Bundle(tmp_path / "parcel", command, wanted)
    script = bundle.code / bundle.command[2].removesuffix(":train")
    assert script.with_name("beside.csv").is_file() and (bundle.code / "alone.csv").is_file()
    assert (bundle.code / "runs" / "net" / "rayx.json").is_file()
    with pytest.raises(rayx.InputError, match="no such file or folder"):
        staging.Bundle(tmp_path / "second", command, ["typo.csv"])


def test_a_cluster_with_other_versions_is_named(monkeypatch, capsys):
    monkeypatch.setattr("platform.python_version", lambda: "3.9.2")
    with pytest.raises(SystemExit):
        remote.check_cluster({"Python": "3.12.1", "Ray": "2.61.0"}, ["rashomon"])
    assert "The cluster has Python 3.9.2 (you have 3.12.1)" in capsys.readouterr().out


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with local_cluster(tmp_path_factory.mktemp("cluster"), workers=1) as started:
        yield started


@pytest.mark.slow
def test_a_job_with_a_users_files_comes_home(cluster, project):
    command = [
        "submit",
        "--address",
        cluster.url,
        "--",
        *SEARCH,
        "--budget",
        40,
        "--out",
        "runs/a",
        "--json",
    ]
    done = run_cli(*command, cwd=project, env=cluster.env)
    assert done.returncode == 0, done.stderr
    assert "Searching 40/40" in done.stderr
    analysis = rayx.analyze(project / "runs" / "a")
    assert (
        analysis.trials == 40
        and analysis.rashomon["members"] == json.loads(done.stdout)["members"] > 0
    )
    assert not list(Path(cluster.env["RAYX_RUNS"]).iterdir())


TRAINABLE = """
from pathlib import Path
from ray import tune

def train(config):
    here, beside = Path("data/target.csv"), Path(__file__).parent / "data" / "offset.csv"
    print("reading", here)
    tune.report({"loss": abs(config["x"] - float(here.read_text())) + float(beside.read_text())})

def space():
    return {"x": tune.uniform(0, 1)}
"""


@pytest.mark.slow
def test_a_search_brings_its_data_and_a_failed_job_fails_its_log(cluster, tmp_path):
    (tmp_path / "data").mkdir()
    for name, text in {"my.py": TRAINABLE, "data/target.csv": "2", "data/offset.csv": "10"}.items():
        (tmp_path / name).write_text(text)
    there = {"cwd": tmp_path, "env": {**cluster.env, "RAY_API_SERVER_ADDRESS": cluster.url}}
    search = ["--", "search", "--trainable", "my.py:train", "--space", "my.py:space", "--budget", 3]
    done = run_cli("submit", "--include", "data", *search, "--out", "a", **there)
    assert done.returncode == 0 and "reading data/target.csv" in done.stderr, done.stderr
    trials = rayx.read_trials(tmp_path / "a")
    assert np.allclose(trials["loss"], 12 - trials["config/x"])
    assert run_cli("logs", "--follow", **there).returncode == 0
    run_cli("submit", "--detach", *search, "--out", "failing", **there)
    followed = run_cli("logs", "--follow", **there)
    assert followed.returncode == 2 and "FileNotFoundError" in followed.stderr


@pytest.mark.slow
def test_predictions_come_home_and_survive_a_node(cluster, tmp_path):
    loans = synthetic_loans()
    run = rayx.train("mlp", loans[:3000], tmp_path / "run", label="outcome", drop="applicant").out
    new = pd.concat([loans] * 50, ignore_index=True).drop(columns="applicant")
    new.to_parquet(tmp_path / "new.parquet", row_group_size=100_000)
    laptop = rayx.predict(run, tmp_path / "new.parquet", coverage=0.9)
    words = ["predict", run, "--data", tmp_path / "new.parquet", "--coverage", 0.9, "--out"]
    there = {"cwd": tmp_path, "env": cluster.env}
    found = cli_json("submit", "--address", cluster.url, "--", *words, "home.parquet", **there)
    assert found["flagged"] == laptop.attrs["flagged"] and found["samples"] == len(new)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "home.parquet"), laptop)
    node = cluster.add_node()
    job = driver(*words, tmp_path / "out.parquet", "--address", cluster.address, env=cluster.env)
    until(lambda: titled(family(node), "ray::MapBatches") or job.poll() is not None)
    until(lambda: any(own.stat().st_size > 1e5 for own in tmp_path.glob(".out.parquet*")))
    kill(family(node))
    assert job.poll() is None
    said = job.communicate(timeout=600)[1]
    assert job.returncode == 0, said
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), laptop)


@pytest.mark.slow
def test_a_job_brings_more_than_rays_server_takes_at_once(cluster, tmp_path):
    x = np.random.default_rng(0).random((14_000, 2_100), np.float32)
    np.savez(tmp_path / "wide.npz", x_train=x, y_train=np.arange(len(x)) % 2)
    assert (tmp_path / "wide.npz").stat().st_size > 110 * 2**20
    command = ["train", "--model", "mlp", "--data", "wide.npz", "--epochs", 1, "--out", "a"]
    done = run_cli(
        "submit", "--address", cluster.url, "--", *command, cwd=tmp_path, env=cluster.env
    )
    assert done.returncode == 0, done.stderr
    splits = rayx.open_run(tmp_path / "a").manifest["data"]["splits"]
    assert sum(split["samples"] for split in splits.values()) == len(x)


@pytest.mark.slow
def test_a_detached_job_is_stopped_fetched_and_resumed(cluster, project):
    there = {"cwd": project, "env": {**cluster.env, "RAY_API_SERVER_ADDRESS": cluster.url}}
    done = run_cli(
        "submit", "--detach", "--json", "--", *SEARCH, "--budget", 1500, "--out", "runs/b", **there
    )
    job = json.loads(done.stdout)["job"]
    until(lambda: list(Path(cluster.env["RAYX_RUNS"]).glob("b-*/shards/000002")))
    assert cli_json("stop", job, **there)["status"] == "stopped"
    assert cli_json("status", job, **there)["jobs"][0]["out"] == str(project / "runs" / "b")
    assert not cli_json("fetch", job, **there)["finished"]
    assert 0 < rayx.analyze(project / "runs" / "b").trials < 1500
    done = run_cli("submit", "--", "resume", "runs/b", *SEARCH[1:], **there)
    assert done.returncode == 0, done.stderr
    assert list(rayx.open_run(project / "runs" / "b").trials["trial"]) == list(range(1500))
    assert "equally good" in cli_json("logs", **there)["log"]


@pytest.mark.slow
@pytest.mark.skipif(not version("ray").startswith("2.52."), reason="only Ray 2.52 has this fault")
def test_a_ray_that_cannot_send_files(cluster, tmp_path):
    command = ["train", "--model", "mlp", "--data", "digits", "--out", tmp_path / "a"]
    done = run_cli("submit", "--address", cluster.url, "--", *command, env=cluster.env)
    assert (done.returncode, "2.53 or later" in done.stderr) == (2, True), done.stderr
    assert not list(Path(cluster.env["RAYX_RUNS"]).glob("*"))


@pytest.mark.slow
def test_refusals(cluster, tmp_path):
    command = [
        "--",
        "sweep",
        ROOT / "examples" / "optimizers.yaml",
        "--out",
        tmp_path / "a",
    ]
    (tmp_path / "wrong").write_text("wrong")
    stranger = {k: v for k, v in cluster.env.items() if k != "RAY_AUTH_TOKEN_PATH"} | {
        "HOME": str(tmp_path)
    }
    for env in (stranger, stranger | {"RAY_AUTH_TOKEN_PATH": str(tmp_path / "wrong")}):
        done = run_cli("submit", "--address", cluster.url, *command, env=env)
        assert (done.returncode, "token is missing or wrong" in done.stderr) == (2, True), (
            done.stderr
        )
    done = run_cli(
        "submit", "--address", cluster.url, *command, "--gpus-per-evaluator", 1, env=cluster.env
    )
    assert (done.returncode, done.stderr.count("there is room for 0")) == (2, 1), done.stderr
    done = run_cli(*command[1:], "--address", cluster.url, env=cluster.env)
    assert (done.returncode, "rayx submit" in done.stderr) == (2, True)


@pytest.mark.slow
def test_the_local_cluster_listens_on_loopback_only(cluster):
    sockets = [c for process in family(cluster.script) for c in process.net_connections()]
    listening = {c.laddr.ip.removeprefix("::ffff:") for c in sockets if c.status == "LISTEN"}
    assert listening and listening <= {"127.0.0.1", "::1"}


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() or not shutil.which("weed"), reason="needs root and SeaweedFS")
def test_three_hosts_with_one_cut_off():
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        ["timeout", "900", ROOT / "tests" / "cluster" / "three_hosts.sh"],  # So that it cleans up.
        env=env,
        capture_output=True,
        text=True,
    )
    assert "as undisturbed" in done.stdout, done.stderr
