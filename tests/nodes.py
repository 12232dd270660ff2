"""Real Ray nodes and rayx drivers as child processes, which are ended by their ids."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


def family(process):
    with suppress(psutil.Error):
        return [process, *process.children(recursive=True)]
    return []


def alive(processes):
    def runs(process):
        with suppress(psutil.Error):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(runs, processes))


def kill(processes):
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def titled(processes, title):
    def has_title(process):
        with suppress(psutil.Error):
            return title in " ".join(process.cmdline()[:1])

    return list(filter(has_title, processes))


def driver(*arguments, env=None):
    command = [sys.executable, "-m", "rayx", *map(str, arguments)]
    return psutil.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=env,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def shards(out):
    return len(list(Path(out).glob("shards/*/shard.json")))


class LocalCluster:
    def __init__(self, folder):
        (folder / "token").write_text(secrets.token_hex(32))
        ports = {"RAY_PORT": free_port(), "RAY_DASHBOARD_PORT": free_port()}
        self.address = f"127.0.0.1:{ports['RAY_PORT']}"
        self.url = f"http://127.0.0.1:{ports['RAY_DASHBOARD_PORT']}"
        self.env = {
            **os.environ,
            **{name: str(port) for name, port in ports.items()},
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": str(folder / "token"),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAYX_RUNS": str(folder / "on-the-head"),
        }
        self.env.pop("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", None)
        self.nodes = []

    def add_node(self):
        options = "--block --num-cpus 1 --object-store-memory 200000000"
        ports = "--min-worker-port 0 --max-worker-port 0 --dashboard-agent-listen-port 0"
        command = [
            sys.executable,
            ROOT / "clusters" / "loopback_ray.py",
            *f"start --address {self.address} {options} {ports}".split(),
        ]
        self.nodes.append(
            psutil.Popen(
                command, env=self.env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
        )
        # Two nodes that start at once on a machine pick the same names for their sockets.
        until(lambda: titled(family(self.nodes[-1]), "raylet"))
        return self.nodes[-1]


@contextmanager
def local_cluster(folder, workers):
    """clusters/local.sh, with authentication on."""
    cluster = LocalCluster(folder)
    script = psutil.Popen(
        [ROOT / "clusters" / "local.sh", str(workers)],
        env=cluster.env,
        stdout=subprocess.PIPE,
        text=True,
    )
    cluster.script = script
    try:
        assert script.stdout.readline().startswith("Ready")
        yield cluster
    finally:
        everyone = [process for parent in (script, *cluster.nodes) for process in family(parent)]
        script.terminate()
        with suppress(psutil.TimeoutExpired):
            script.wait(10)
        kill(everyone)


def marked(mark):
    """The live processes that inherited the variable RAYX_TEST_MARK=`mark`."""

    def has_mark(process):
        with suppress(psutil.Error):
            return process.environ().get("RAYX_TEST_MARK") == mark

    return alive(filter(has_mark, psutil.process_iter()))


def jobs(trained, folder, size=1):
    """A short command of each kind, but for its --out."""
    spec = {"model": "mlp", "data": "digits", "metric": "val_loss", "mode": "min", "k": 3 * size}
    spec["contenders"] = {name: {"lr": {"loguniform": [1e-3, 1e-2]}, "epochs": 20} for name in "ab"}
    (folder / "spec.yaml").write_text(json.dumps(spec | {"r": 2}))
    model = ["--model", "mlp", "--data", "digits", "--weights", trained]
    brief = ["--proxy-epochs", 1, "--final-epochs", 1, "--final-width", 8, "--ensemble-size", 2]
    return {
        "rashomon": ["rashomon", *model, "--budget", 160 * size],
        "contest": ["contest", *model, "--limit", 440, "--steps", 4 * size],
        "nes": ["nes", "--data", "digits", "--method", "nes-rs", "--budget", 12 * size, *brief],
        "sweep": ["sweep", folder / "spec.yaml"],
    }
