"""rayx's private Ray on machines as they really are."""

import os
import secrets
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from nodes import ROOT, driver, family, kill, local_cluster, marked, titled, until

pytestmark = pytest.mark.slow

TINY = """
import rayx
from ray import tune
print(rayx.optimize(lambda c: c["x"], {"x": tune.uniform(0, 1)}, "run", budget=12).evaluations)
"""


def runs_quietly(*before, cwd, script=TINY, **variables):
    command = [*map(str, before), sys.executable, "-c", script]
    variables["MPLCONFIGDIR"] = cwd  # pycma imports matplotlib, which wants a cache.
    env = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout, done.stderr) == (0, "12\n", "")


def test_nothing_is_printed_or_left_behind(tmp_path):
    (home := tmp_path / "home").mkdir()
    (scratch := tmp_path / ("long-" * 12)).mkdir()
    before = set(Path("/tmp").glob("ray*"))
    runs_quietly(cwd=tmp_path, HOME=home, TMPDIR=scratch)
    assert [*home.iterdir(), *scratch.iterdir(), *set(Path("/tmp").glob("ray*")) - before] == []


def test_a_home_that_cannot_be_written(tmp_path):
    runs_quietly(cwd=tmp_path, HOME="/proc/nobody")


def test_uv_run_in_a_large_folder(tmp_path):
    find_uv_bin = pytest.importorskip("uv").find_uv_bin
    with (tmp_path / "large.bin").open("wb") as file:
        file.truncate(2**30)
    runs_quietly(
        find_uv_bin(),
        "run",
        "--no-project",
        "--offline",
        "--quiet",
        "--python",
        sys.executable,
        cwd=tmp_path,
    )


def test_a_large_allocation_with_a_small_dev_shm(tmp_path):
    small = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=64m none /dev/shm && "$@"',
        "-",
    ]
    plenty = "import psutil\nreal = psutil.virtual_memory()._replace(available=2**36)\n"
    plenty += "psutil.virtual_memory = lambda: real\n"
    runs_quietly(*small, cwd=tmp_path, script=plenty + TINY, SLURM_MEM_PER_NODE=65536)


@pytest.mark.parametrize("title", ["gcs_server", "raylet"])
def test_a_kill_while_ray_starts_leaves_no_process(title, trained, tmp_path):
    mark = secrets.token_hex(4)
    command = ["rashomon", "--model", "mlp", "--data", "digits", "--weights", trained]
    command += ["--evaluators", 1]
    running = driver(*command, "--out", tmp_path, env=os.environ | {"RAYX_TEST_MARK": mark})
    until(lambda: titled(family(running), title))
    time.sleep(0.3)
    running.kill()
    until(lambda: not marked(mark), 8)


def test_the_death_of_a_first_worker_blocks_nothing(tmp_path):
    running = subprocess.Popen([sys.executable, "-c", TINY], cwd=tmp_path, stdout=subprocess.PIPE)

    def workers():
        everyone = family(psutil.Process(running.pid))
        return [p for p in everyone if any("default_worker.py" in w for w in words_of(p)[1:3])]

    kill(until(workers)[:1])
    assert running.communicate(timeout=200)[0] == b"12\n"


def words_of(process):
    with suppress(psutil.Error):
        return process.cmdline()
    return []


COUNTED = """
sent() { awk '/nowhere/ {print $11}' /proc/net/dev; }
before=$(sent); "$@" >&2 || exit; echo $(($(sent) - before))
"""


def packets_out(*command, cwd):
    words = [ROOT / "tests" / "isolated.sh", "bash", "-c", COUNTED, "-", sys.executable, *command]
    done = subprocess.run(list(map(str, words)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return int(done.stdout)


def test_a_local_command_sends_nothing_beyond_loopback(tmp_path):
    knock = "import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'', ('10.99.0.2', 9))"
    assert packets_out("-c", knock, cwd=tmp_path) == 1
    assert packets_out("-c", TINY, cwd=tmp_path) == 0  # On the private Ray.
    assert packets_out("-m", "rayx", "demo", cwd=tmp_path) == 0


ASKED = """
import http.server, os, socketserver, subprocess, sys, threading
from pathlib import Path

# In this network namespace, the address of cloud metadata is a stub that counts its requests.
assert "RAYX_ISOLATED" in os.environ
subprocess.run("ip address add 169.254.169.254/32 dev lo".split(), check=True)
asked = []

class Stub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        asked.append(self.path)
        self.send_response(200)
        self.end_headers()

stub = socketserver.TCPServer(("169.254.169.254", 80), Stub)
threading.Thread(target=stub.serve_forever, daemon=True).start()
from ray._common.usage.usage_lib import get_cloud_from_metadata_requests
assert get_cloud_from_metadata_requests() == "azure" and asked.pop()

if sys.argv[1] == "local.sh":
    from nodes import local_cluster
    del os.environ["PYTHONPATH"]  # The script must do without the tests' own switch.
    with local_cluster(Path.cwd(), workers=1) as cluster:
        status = [sys.executable, "-m", "rayx", "status", "--address", cluster.url]
        subprocess.run(status, env=cluster.env, check=True)
else:
    import ray
    ray.init(num_cpus=1, include_dashboard=False)
    assert ray.get(ray.remote(lambda: 1).remote()) == 1
    ray.shutdown()
assert not asked, asked
"""


@pytest.mark.parametrize("started_by", ["local.sh", "ray.init"])
def test_no_ray_asks_for_cloud_metadata(started_by, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    assert packets_out("-c", ASKED, started_by, cwd=tmp_path) == 0


JOINED = """
import sys, ray, rayx
from ray import tune
ray.init(sys.argv[1])
print(rayx.optimize(lambda c: c["x"], {"x": tune.uniform(0, 1)}, "run", budget=12).evaluations)
spec = {"model": "mlp", "data": "digits", "metric": "val_loss", "mode": "min", "k": 1, "r": 1}
print(rayx.sweep(spec | {"contenders": {name: {"epochs": 1} for name in "ab"}}, "sweep").failed)
"""


def test_a_cluster_that_the_user_joined_is_sent_rayx(tmp_path, monkeypatch):
    (tmp_path / "site" / "rayx").mkdir(parents=True)
    (tmp_path / "site" / "rayx" / "__init__.py").write_text("raise ImportError('no rayx here')")
    own = os.environ.get("PYTHONPATH", "")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    with local_cluster(tmp_path, workers=1) as cluster:
        env = cluster.env | {"PYTHONPATH": own, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        command = [sys.executable, "-c", JOINED, cluster.address]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.stdout.split()[-2:] == ["12", "0"], done.stderr
