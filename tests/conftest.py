import os
from pathlib import Path

import pytest
from hypothesis import settings

import rayx

# The models here are tiny, and threads that wait for each other on a busy machine are very slow.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    marks = {mark.name for mark in item.iter_markers()}
    if "slow" in marks and "installs" not in marks and "RAYX_ISOLATED" not in os.environ:
        pytest.skip("it may start a Ray that calls out: run it under tests/isolated.sh")
    if "gpu" in marks and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("it needs a GPU")


@pytest.fixture(scope="session")
def ray_session():
    """One real local Ray for all the tests that need one."""
    from rayx.cluster.session import ray_session

    with ray_session():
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
