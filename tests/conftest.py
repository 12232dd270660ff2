import gc
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

import rayx

# The models here are tiny, and threads that wait for each other on a busy machine are very slow.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "ORT_DISABLE_TELEMETRY": "1"}

# With every library loaded, a full collection walks millions of objects.
gc.set_threshold(50_000, 20, 20)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    marks = {mark.name for mark in item.iter_markers()}
    if "slow" in marks and "installs" not in marks and "RAYX_ISOLATED" not in os.environ:
        pytest.skip("it may start a Ray that calls out: run it under tests/isolated.sh")
    if "gpu" in marks and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("it needs a GPU")


def start_ray_with_forked_workers(session):
    forking = Path(__file__).with_name("forking")
    address = f"{session.enter_context(tempfile.TemporaryDirectory(dir='/tmp'))}/forks"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        with pytest.MonkeyPatch.context() as only_for_ray:
            only_for_ray.setenv("RAYX_TEST_FORKS", address)
            only_for_ray.setenv("PYTHONPATH", str(forking), prepend=os.pathsep)
            session.enter_context(rayx.ray_session())
        # Only now is the environment the one in which a worker imports Ray: on loopback.
        command = [sys.executable, "-P", forking / "server.py", str(listener.fileno())]
        server = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()])
        session.enter_context(server)


@pytest.fixture(scope="session")
def ray_session():
    """One real local Ray for all the tests that need one. Its workers are forked, to save their
    imports, but for the slow tests and with a GPU, where they start as a user's do.
    """
    import torch

    with ExitStack() as session:
        if sys.platform != "linux" or "RAYX_ISOLATED" in os.environ or torch.cuda.is_available():
            session.enter_context(rayx.ray_session())
        else:
            start_ray_with_forked_workers(session)
        yield


@pytest.fixture(scope="session")
def outside_data():
    folder = os.environ.get("RAYX_TEST_DATA")
    if not folder:
        pytest.skip("RAYX_TEST_DATA does not name the outside data")
    return Path(folder)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The folder of an MLP trained on digits."""
    return Path(rayx.train("mlp", "digits", tmp_path_factory.mktemp("trained"), epochs=12).out)


@pytest.fixture(scope="session")
def searched(ray_session, trained, tmp_path_factory):
    """The summary of a short Rashomon search around that MLP."""
    out = tmp_path_factory.mktemp("searched")
    return rayx.rashomon("mlp", "digits", out, weights=trained, budget=80, sigma=0.05, evaluators=2)
