import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest
from ray import tune
from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining

import rayx
from rayx import InputError

LEARNER_LOSS = "info/learner/default_policy/learner_stats/total_loss"


@pytest.mark.parametrize(
    ("folder", "metric", "mode", "scope", "trials", "value"),
    [
        ("deepcave-searcher", "score", "max", "last", 3, 1.4909391286298432),
        ("wireless-ppo", LEARNER_LOSS, "min", "last", 2, 5.9579596447688274),
        ("wireless-ppo", LEARNER_LOSS, "min", "best", 2, 2.589927738584498),
        ("flow-ring", "episode_reward_mean", "max", "last", 1, 1778.3939188339803),
        ("flow-ring", "episode_reward_mean", "max", "best", 1, 2034.1331183414325),
    ],
)
def test_other_peoples_folders(outside_data, tmp_path, folder, metric, mode, scope, trials, value):
    source = outside_data / "tune" / folder
    csv_only = shutil.copytree(
        source, tmp_path / "copy", ignore=shutil.ignore_patterns("result.json")
    )
    for place in (source, csv_only):
        found = rayx.analyze(place, metric=metric, mode=mode, scope=scope)
        assert (found.trials, found.best["value"]) == (
            trials,
            pytest.approx(value, rel=1e-12 if place == source else 1e-7),
        )


def write_trial(folder, lines, **files):
    folder.mkdir(parents=True)
    (folder / "result.json").write_text(
        "".join(f"{json.dumps(x)}\n" if isinstance(x, dict) else x for x in lines)
    )
    for name, text in files.items():
        (folder / name.replace("_", ".")).write_text(text)


def reports(name, *losses, first=1):
    return [
        {
            "trial_id": name,
            "training_iteration": step,
            "eval": {"loss": loss},
            "config": {"lr": 0.1},
        }
        for step, loss in enumerate(losses, first)
    ]


@pytest.fixture
def battered(tmp_path):
    write_trial(tmp_path / "cut", [*reports("cut", 3, 2), '{"eval": {"loss": 0.0'])
    write_trial(
        tmp_path / "run 2" / "restored",
        [*reports("restored", 5, 0.1, 4), *reports("restored", 1.5, 1.75, first=2)],
    )
    write_trial(tmp_path / "nan", reports("nan", 1, math.nan))
    write_trial(tmp_path / "null", reports("null32", 9, "null"))
    write_trial(
        tmp_path / "sparse",
        [*reports("sparse", 7), {"trial_id": "sparse", "training_iteration": 2}],
    )
    write_trial(tmp_path / "empty", [], params_json="{}")
    write_trial(
        tmp_path / "crashed",
        [],
        params_json='{"lr": 9}',
        error_txt="Traceback\nValueError: bad lr\n",
    )
    write_trial(tmp_path / "csv", [], progress_csv="trial_id,eval/loss\n12e45678,8\n12e45678,0.0")
    (tmp_path / "experiment_state-1.json").write_text('{"trial_data": [["{\\"trial')
    (tmp_path / "searcher-state-1.json").write_bytes(
        b"cos\nmkdir\n(V%s\ntR." % bytes(tmp_path / "unpickled")
    )
    return tmp_path


def test_a_battered_folder(battered):
    table = rayx.read_trials(battered).set_index("trial")
    losses = table["eval/loss"].fillna(-1).to_dict()
    assert losses == {
        "cut": 2,
        "restored": 1.75,
        "nan": -1,
        "null32": -1,
        "sparse": 7,
        "crashed": -1,
        "12e45678": 8,
    }
    assert table.loc["crashed", ["status", "failure", "config/lr"]].tolist() == [
        "failed",
        "ValueError: bad lr",
        9,
    ]
    assert table.attrs["skipped"] == {
        "cut or damaged lines": 2,
        "iterations repeated after a restore": 2,
        "trials with no result yet": 1,
        "unreadable state files": 1,
    }
    best = rayx.read_trials(battered, metric="loss", scope="best").set_index("trial")["eval/loss"]
    assert (best["restored"], best["nan"]) == (1.5, 1)
    assert not (battered / "unpickled").exists()


def test_mistakes_are_named(battered):
    with pytest.raises(InputError, match="Did you mean eval/loss"):
        rayx.analyze(battered, metric="los", mode="min")
    with pytest.raises(InputError, match=r"holds no Tune trials.*trials with no result yet: 1"):
        rayx.analyze(battered / "empty")
    with pytest.raises(InputError, match="no file or folder"):
        rayx.analyze(battered / "nowhere")


def test_folders_are_compared(tmp_path):
    write_trial(tmp_path / "old" / "a", reports("a", 3))
    write_trial(tmp_path / "new" / "a", reports("a", 2))
    found = rayx.analyze(tmp_path / "old", (tmp_path / "new").as_uri(), metric="loss")
    assert [group["best"] for group in found.groups] == [3, 2]
    assert found.best["source"].endswith("new")


def wavy(config):
    start = tune.get_checkpoint()
    step, total = json.loads(Path(start.path, "state").read_text()) if start else (0, 0)
    while step < 8:
        step, total = step + 1, total + config["x"]
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "state").write_text(json.dumps([step, total]))
            time.sleep(0.02)
            tune.report(
                {"score": total * math.sin(step / 3)},
                checkpoint=tune.Checkpoint.from_directory(folder),
            )


@pytest.mark.parametrize(
    ("scheduler", "doubt"),
    [
        (ASHAScheduler(max_t=8, grace_period=1, reduction_factor=2), "early-stopping"),
        (
            PopulationBasedTraining(
                "training_iteration",
                perturbation_interval=3,
                hyperparam_mutations={"x": tune.uniform(0, 1)},
                synch=True,
            ),
            "PBT",
        ),
    ],
    ids=["ASHA", "PBT"],
)
def test_fresh_folders_give_tunes_own_answers(ray_session, tmp_path, scheduler, doubt):
    from rayx.trainables.shipping import user_code_by_value

    with user_code_by_value():
        results = tune.Tuner(
            wavy,
            param_space={"x": tune.grid_search([0.9, 0.7, 0.2, 0.1])},
            tune_config=tune.TuneConfig(
                metric="score", mode="max", scheduler=scheduler, reuse_actors=True
            ),
            run_config=tune.RunConfig(name="a", storage_path=str(tmp_path), verbose=0),
        ).fit()
    expected = results.get_best_result(scope="last")
    # Under PBT, get_best_result(scope="all") does not always name the trial with the highest score.
    highest = max(result.metrics_dataframe["score"].max() for result in results)
    moved = shutil.copytree(tmp_path / "a", tmp_path / "moved")
    last = rayx.analyze(moved, metric="score", mode="max")
    assert (last.trials, last.best["value"]) == (4, expected.metrics["score"])
    assert last.best["config"] == expected.config
    assert rayx.analyze(moved, metric="score", mode="max", scope="best").best[
        "value"
    ] == pytest.approx(highest)
    found = rayx.defend(tmp_path / "a", moved, metric="score", mode="max", kappa=1, r=2)
    assert doubt in " ".join([*found.warnings, *found.conclusion.get("dependence", ())])


KILLED = """
import sys, time
from ray import tune
from rayx.cluster.session import ray_session

def f(config):
    for step in range(10**6):
        time.sleep(0.01)
        tune.report({"score": config["x"] * step})

with ray_session():
    run = tune.RunConfig(name="a", storage_path=sys.argv[1], verbose=0)
    space = {"x": tune.grid_search([1, 2, 3, 4, 5])}
    tune.Tuner(f, param_space=space, run_config=run).fit()
"""


@pytest.mark.slow
def test_a_run_that_was_killed_half_way(tmp_path):
    driver = psutil.Popen(
        [sys.executable, "-c", KILLED, tmp_path],
        env={**os.environ, "TUNE_GLOBAL_CHECKPOINT_S": "1"},
        stdout=subprocess.DEVNULL,
    )
    try:
        deadline = time.monotonic() + 120
        while (
            time.monotonic() < deadline
            and sum(f.stat().st_size > 9999 for f in tmp_path.glob("a/*/result.json")) < 2
        ):
            time.sleep(0.2)
    finally:
        for process in [driver, *driver.children(recursive=True)]:
            process.kill()
        driver.wait()
    lines = [f.read_text().split("\n")[:-1] for f in tmp_path.glob("a/*/result.json")]
    scores = [json.loads(each[-1])["score"] for each in lines if each]
    found = rayx.analyze(tmp_path / "a", metric="score", mode="max")
    assert (found.trials, found.best["value"]) == (len(scores), max(scores))
    assert (
        found.trials + sum(n for kind, n in found.skipped.items() if kind.startswith("trials")) == 5
    )
    assert set(rayx.read_trials(tmp_path / "a")["status"]) == {"running"}


@pytest.mark.slow
def test_folders_behind_an_s3_uri(battered, searched, monkeypatch):
    from moto.server import ThreadedMotoServer
    from pyarrow import fs

    server = ThreadedMotoServer("127.0.0.1", 0)
    server.start()
    try:
        for name, value in {
            "ACCESS_KEY_ID": "a",
            "SECRET_ACCESS_KEY": "b",
            "EC2_METADATA_DISABLED": "true",
        }.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        port = server.get_host_and_port()[1]
        query = f"?endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"
        bucket, _ = fs.FileSystem.from_uri(f"s3://runs{query}&allow_bucket_creation=true")
        bucket.create_dir("runs")
        for name, folder in (("tune", battered), ("rashomon", searched.out)):
            fs.copy_files(str(folder), f"runs/{name}", destination_filesystem=bucket)
        assert rayx.analyze(f"s3://runs/tune{query}", metric="loss").best["value"] == 1.75
        assert (
            rayx.analyze(f"s3://runs/rashomon{query}", ensemble=False).rashomon["capacity"]
            == searched.capacity
        )
    finally:
        server.stop()


def test_a_trial_that_failed_in_setup_gets_its_config_from_the_state(tmp_path):
    write_trial(tmp_path / "fine", reports("fine", 1))
    (tmp_path / "early").mkdir()
    (tmp_path / "early" / "error.txt").write_text(
        "RuntimeError: CUDA error\nCompile with more checks."
    )
    state = {"trial_id": "x", "status": "ERROR", "relative_logdir": "early", "config": {"lr": 5}}
    (tmp_path / "experiment_state-1.json").write_text(
        json.dumps({"trial_data": [[json.dumps(state), "{}"]]})
    )
    (row,) = rayx.read_trials(tmp_path, where="lr>1").to_dict("records")
    assert (row["trial"], row["status"], row["failure"]) == (
        "x",
        "failed",
        "RuntimeError: CUDA error",
    )


def test_the_best_report_may_be_written_as_text(tmp_path):
    for number in range(24):
        (folder := tmp_path / f"trial-{number}").mkdir()
        config = {"optimizer": "ab"[number % 2], "step_size": number}
        reports = (
            {"acc": "0.9" if n == number % 3 else "0.1", "training_iteration": n, "config": config}
            for n in range(3)
        )
        (folder / "result.json").write_text("".join(f"{json.dumps(r)}\n" for r in reports))
    options = {"group": "optimizer", "compare": ("a", "b"), "metric": "acc", "scope": "best"}
    found = rayx.defend(tmp_path, **options)
    assert found.means == pytest.approx([0.9, 0.9])
