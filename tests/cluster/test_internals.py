"""Each of Ray's internals is there, and rayx goes on with a notice if it is not."""

import os
import re
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
import ray
from ray._private import node, ray_constants
from ray.job_submission import JobSubmissionClient
from ray.tune.experiment.trial import _TemporaryTrialState

import rayx
from rayx.cluster import internals
from rayx.core.feedback import collect_notices

STACK = object()
USES = {
    "cpus_here": ((), "ray._private.utils.get_num_cpus"),
    "gpus_here": ((), "ray._private.accelerators.NvidiaGPUAcceleratorManager"),
    "stay_on_loopback": ((STACK,), "ray._private.ray_constants.ENABLE_RAY_CLUSTER"),
    "ignore_uv": ((STACK,), "ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV"),
    "skip_api_server": ((STACK,), "ray._private.node.Node.start_api_server"),
    "skip_extras": ((STACK,), "ray._private.node.Node.start_monitor"),
    "keep_idle_workers": ((STACK,), "ray.tune.utils.object_cache._ObjectCache"),
    "retry_after_idle_worker_died": ((STACK,), "ray.tune.execution.tune_controller.TuneController"),
    "forget_token": ((), "ray._raylet.AuthenticationTokenLoader"),
    "started_here": ((), "ray._private.worker._global_node"),
    "autoscales": ((), "ray.autoscaler._private.commands.debug_status"),
    "send_with_actors": (
        (STACK, Path(rayx.__file__).parent / "core"),
        "ray._private.runtime_env.packaging.upload_package_to_gcs",
    ),
    "running_trials": ((), "ray._private.worker.global_worker"),
    "driver_node": ((), "ray._private.worker.global_worker"),
}


def notices_of(name, arguments):
    internals._told.clear()
    with ExitStack() as stack, collect_notices() as notices:
        getattr(internals, name)(*(stack if each is STACK else each for each in arguments))
    return notices


@pytest.mark.parametrize("name", USES)
def test_it_is_there_and_can_be_done_without(ray_session, monkeypatch, name):
    arguments, part = USES[name]
    assert notices_of(name, arguments) == []
    with monkeypatch.context() as without:
        without.delattr(part)
        (message,) = notices_of(name, arguments)
    assert f"Ray {ray.__version__} lacks" in message and part.rpartition(".")[2] in message


def test_parts_of_objects():
    assert notices_of("actor_of", [SimpleNamespace(temporary_state=_TemporaryTrialState())]) == []
    assert "--timeout cannot" in notices_of("actor_of", [object()])[0]
    assert callable(JobSubmissionClient._do_request)
    assert "cannot be fetched" in notices_of("download", [object(), "node", "file"])[0]


def test_what_they_say_of_the_private_ray(ray_session):
    assert 1 <= internals.cpus_here() <= os.cpu_count()
    assert internals.started_here() and not internals.autoscales()
    assert internals.driver_node() == ray.get_runtime_context().get_node_id()
    assert not ray_constants.ENABLE_RAY_CLUSTER and not ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV
    assert node.Node.start_api_server is not internals._nothing


def test_no_other_module_reaches_into_ray():
    folders = {Path(m.__file__).parent for m in (rayx, rayx.searchers, rayx.trainables)}
    reaching = {
        file.name
        for folder in folders
        for file in folder.rglob("*.py")
        if re.search(r"\bray(\.\w+)*\._[a-z]|ray\.experimental|temporary_state", file.read_text())
    }
    assert reaching == {"internals.py"}
