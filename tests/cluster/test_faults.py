"""Processes are really killed here."""

import json
import os
import random
import signal
import subprocess
import sys
import time

import pytest

import rayx
from nodes import alive, driver, family, kill, local_cluster, shards, titled, until
from support import cli_json, run_cli

pytestmark = pytest.mark.slow


def members(out):
    return [(member.trial, member.val_loss) for member in rayx.open_run(out).members]


def search(trained, out, budget):
    return [
        "rashomon",
        "--model",
        "mlp",
        "--data",
        "digits",
        "--weights",
        trained,
        "--out",
        out,
        "--budget",
        budget,
        "--cpus-per-evaluator",
        1,
    ]


def test_twenty_kills_change_no_member(trained, tmp_path):
    """Evaluators, nodes and drivers are killed in turn, at seeded random moments."""
    chance, out, budget = random.Random(0), tmp_path / "battered", 6000
    victims = chance.sample(["evaluator"] * 10 + ["node"] * 4 + ["driver"] * 6, 20)
    with local_cluster(tmp_path, workers=0) as cluster:
        nodes = [cluster.add_node(), cluster.add_node()]
        joined = ["--address", cluster.address]
        command = [*search(trained, out, budget), *joined, "--resume-if-exists"]
        running = driver(*command, env=cluster.env)
        for victim in victims:
            goal = shards(out) + chance.randint(1, 15)
            until(lambda: shards(out) >= goal or running.poll() is not None)  # noqa: B023
            time.sleep(chance.random() / 20)
            assert running.poll() is None, running.communicate()
            if victim == "driver":
                running.kill()
                assert rayx.analyze(out, ensemble=False, uncertainty=False).trials >= 10 * goal
                running = driver(*command, env=cluster.env)
            elif victim == "node":
                kill(family(nodes.pop(0)))
                nodes.append(cluster.add_node())
            else:
                kill(
                    [chance.choice(titled([p for n in nodes for p in family(n)], "EvaluatorActor"))]
                )
        assert running.wait(600) == 0, running.communicate()
        cli_json(*search(trained, tmp_path / "calm", budget), *joined, env=cluster.env)
        until(
            lambda: not titled([p for n in (cluster.script, *nodes) for p in family(n)], "Actor"),
            30,
        )
    trials = rayx.open_run(out).trials
    assert list(trials["trial"]) == list(range(budget)) and "failure" not in trials
    assert members(out) == members(tmp_path / "calm")


def test_signals_leave_a_run_and_no_process(trained, tmp_path):
    command = [*search(trained, tmp_path, 10**4), "--resume-if-exists"]
    for number, code in ((signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)):
        running, goal = driver(*command), shards(tmp_path) + 3
        until(lambda: shards(tmp_path) >= goal)  # noqa: B023
        if number == signal.SIGINT:
            second = run_cli("resume", tmp_path)
            assert (second.returncode, "being written by another" in second.stderr) == (2, True)
        everyone = family(running)
        running.send_signal(number)
        errors = running.communicate(timeout=60)[1]
        assert (running.returncode, "Traceback" in errors) == (code, False), errors
        until(lambda: not alive(everyone), 15)  # noqa: B023
        assert rayx.analyze(tmp_path, ensemble=False, uncertainty=False).trials >= 10 * goal


@pytest.mark.parametrize("kind", ["nes", "sweep"])
def test_finished_trials_are_never_trained_again(kind, tmp_path):
    spec = {"model": "mlp", "data": "digits", "metric": "val_loss", "mode": "min", "k": 4, "r": 3}
    spec["contenders"] = {name: {"lr": {"loguniform": [1e-3, 1e-2]}, "epochs": 20} for name in "ab"}
    (tmp_path / "spec.yaml").write_text(json.dumps(spec))
    start = (
        ["sweep", tmp_path / "spec.yaml"]
        if kind == "sweep"
        else [
            "nes",
            "--data",
            "digits",
            "--budget",
            "24",
            "--proxy-epochs",
            "2",
            "--final-epochs",
            "2",
        ]
    )
    out = tmp_path / "run"
    running = driver(*start, "--evaluators", 2, "--out", out)
    until(lambda: shards(out) >= 3)
    kill(titled(family(running), "Trainable" if kind == "nes" else "ImplicitFunc")[:1])
    until(lambda: shards(out) >= 10)
    running.kill()
    running.wait()
    before = rayx.open_run(out).trials.set_index("trial")["eval_started"]
    assert cli_json("resume", out, "--evaluators", 2)["failed"] == 0
    trials = rayx.open_run(out).trials
    assert list(trials["trial"]) == list(range(24))
    assert trials.set_index("trial")["eval_started"][before.index].equals(before)
    again = {
        int(folder.name[6:]) for folder in sorted(out.glob("tune/attempt-*"))[-1].glob("trial-*")
    }
    assert again and not again & set(before.index)


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting a small disk needs root")
def test_a_full_disk(trained, tmp_path):
    words = " ".join(map(str, search(trained, f"{tmp_path}/disk/run", 600)))
    script = f"""
        mkdir {tmp_path}/disk && mount -t tmpfs -o size=4m none {tmp_path}/disk
        {sys.executable} -m rayx {words}; echo "exit $?"
        mount -o remount,size=200m {tmp_path}/disk
        {sys.executable} -m rayx resume {tmp_path}/disk/run --json
    """
    done = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script], capture_output=True, text=True
    )
    assert done.stdout.startswith("exit 2") and "The disk is full" in done.stderr, done.stderr
    assert "Traceback" not in done.stderr
    assert json.loads(done.stdout.splitlines()[1])["evaluations"] == 600


SHARED_GPUS = """
import sys, time, ray
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.cluster_utils import Cluster
from rayx.trainables import EvaluatorPool

def whereabouts(config):
    time.sleep(0.5)
    return {"gpu": f"{ray.get_runtime_context().get_node_id()} {ray.get_gpu_ids()}"}

def evaluators_on_each_gpu(pool, count):
    pool.wait(count)
    seen = {(o.scores["gpu"], o.scores["evaluator"]) for o in pool.map([{}] * 16)}
    return sorted(sum(gpu == each for each, _ in seen) for gpu in {gpu for gpu, _ in seen})

cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 8, "num_gpus": 1})
ray.init(cluster.address)
with EvaluatorPool(whereabouts, gpus_per_evaluator=0.25) as pool:
    assert evaluators_on_each_gpu(pool, 4) == [4]
    asked = get_cluster_status(cluster.address).resource_demands.placement_group_demand
    waiting = [entry.bundle for demand in asked for entry in demand.bundles_by_count]
    assert {"CPU": 1, "GPU": 0.25} in waiting, waiting
    cluster.add_node(num_cpus=8, num_gpus=1)
    assert evaluators_on_each_gpu(pool, 8) == [4, 4]
ray.shutdown()
cluster.shutdown()
"""

LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


def test_logical_gpus_are_shared_in_quarters_also_on_a_node_that_joins():
    subprocess.run(
        [sys.executable, "-c", SHARED_GPUS], env=os.environ | LOOPBACK, check=True, timeout=300
    )
