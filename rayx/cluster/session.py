"""Connecting to Ray, or starting a private one."""

import logging
import os
import signal
import socket
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
import ray
from ray._private import ray_constants
from ray._private.accelerators import NvidiaGPUAcceleratorManager
from ray._private.node import Node
from ray._private.utils import get_num_cpus

from rayx.cluster.reaper import reaped
from rayx.cluster.submitting.staging import copy_rayx
from rayx.core.errors import InputError, describe
from rayx.settings import PoolSettings
from rayx.trainables.resources import (
    Allocation,
    Machine,
    allocate,
    allocate_on_cluster,
)


def _address(settings: PoolSettings) -> str | None:
    address = settings.address or os.environ.get("RAY_ADDRESS")
    return None if address == "local" else address


def _from_slurm(*names: str) -> float | None:
    values = (os.environ.get(f"SLURM_{name}", "") for name in names)
    return next((int(value) for value in values if value.isdecimal() and int(value)), None)


def this_machine() -> Machine:
    """The CPUs and GPUs that this process may use: a container's, or a Slurm allocation's."""
    cpus = get_num_cpus(override_docker_cpu_warning=True)
    if hasattr(os, "sched_getaffinity"):
        cpus = min(cpus, len(os.sched_getaffinity(0)))
    cpus = min(cpus, _from_slurm("CPUS_PER_TASK", "CPUS_ON_NODE") or cpus)
    if torch := sys.modules.get("torch"):  # It knows whether the driver and its build agree.
        return Machine(cpus, torch.cuda.device_count() if torch.cuda.is_available() else 0)
    gpus = NvidiaGPUAcceleratorManager.get_current_node_num_accelerators()
    visible = NvidiaGPUAcceleratorManager.get_current_process_visible_accelerator_ids()
    return Machine(cpus, gpus if visible is None else min(gpus, len(visible)))


@contextmanager
def allocated(settings: PoolSettings, useful: int) -> Iterator[Allocation]:
    """What a job will get. A running cluster is joined for the block; a private one is left for
    `ray_session` to start, once the job's inputs have been checked.
    """
    if not ray.is_initialized() and not _address(settings):
        yield allocate(settings, [this_machine()], useful)
        return
    with ray_session(settings):
        yield allocate_on_cluster(settings, useful)


@contextmanager
def quiet_ray() -> Iterator[None]:
    """Keep Ray's and Tune's messages out of the terminal. Their log files are still written."""
    loggers = [logging.getLogger(name) for name in ("ray", "ray.tune")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings(), redirect_stdout(sys.stderr):
        warnings.filterwarnings("ignore", module=r"ray\.")
        for logger in loggers:
            logger.setLevel(logging.CRITICAL)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


@contextmanager
def ray_session(settings: PoolSettings | None = None) -> Iterator[None]:
    """Use the Ray that is running in this process, the one at the address, or a new local one.

    Only what was started here is shut down. A local Ray listens on loopback alone and reports no
    usage.
    """
    if ray.is_initialized():
        yield
        return
    address = _address(settings or PoolSettings())
    quiet: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
    with ExitStack() as stack:
        environment = {"RAY_USAGE_STATS_ENABLED": "0"}
        if not address or _only_on_loopback(address):
            environment[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
            # Ray read that variable when it was imported, so its copy has to change too.
            stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        stack.enter_context(patch.dict(os.environ, environment))
        afterwards = stack.enter_context(ExitStack())
        stack.callback(ray.shutdown)
        on_termination = signal.getsignal(signal.SIGTERM)
        with quiet_ray():
            _join(address, quiet) if address else _start(quiet)
        if not address:
            afterwards.enter_context(reaped(_agents()))
        if callable(on_termination) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_termination)  # Ray puts its own in its place.
        yield


def _only_on_loopback(address: str) -> bool:
    """Ray takes 127.0.0.1 to mean this machine's outer address, where such a cluster is deaf."""
    host, _, port = address.rpartition(":")
    if host not in ("127.0.0.1", "localhost") or not port.isdecimal():
        return False
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex(("127.0.0.2", int(port))) != 0


def _start(options: dict[str, Any]) -> None:
    here = this_machine()
    per_cpu = _from_slurm("MEM_PER_CPU")
    if megabytes := _from_slurm("MEM_PER_NODE") or (per_cpu and per_cpu * here.cpus):
        options = {**options, "object_store_memory": max(2**27, int(0.3 * megabytes * 2**20))}
    size: dict[str, Any] = {"num_cpus": int(here.cpus), "num_gpus": int(here.gpus)}
    # Without the dashboard's libraries, Ray starts light agents. Nor does a private Ray need the
    # autoscaler, the API server or the forwarding of logs. Together that saves seconds.
    starts = ("start_monitor", "start_api_server", "start_log_monitor")
    skipped: dict[str, Any] = dict.fromkeys(starts, lambda *_, **__: None)
    with (
        patch("ray._private.utils.get_dashboard_dependency_error", return_value=ImportError()),
        patch.multiple(Node, create=True, **skipped),
    ):
        ray.init("local", include_dashboard=False, **size, **options)


def _agents() -> list[int]:
    """The processes that this Ray's raylet has started."""
    node: Any = ray._private.worker._global_node
    return [
        child.pid
        for raylet in node.all_processes["raylet"]
        for child in psutil.Process(raylet.process.pid).children()
    ]


def _join(address: str, options: dict[str, Any]) -> None:
    if "://" in address:
        raise InputError(
            f"--address takes the HOST:PORT of a cluster that this machine is a node of, not "
            f"{address}. From outside it, use `rayx submit --address http://HOST:8265 -- …`."
        )
    host, _, port = address.rpartition(":")
    try:
        if port.isdecimal():  # Ray itself would go on trying for minutes.
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        with tempfile.TemporaryDirectory(prefix="rayx-") as folder:
            # Every node runs this very rayx. A submitted job has brought it along already.
            if "RAY_JOB_CONFIG_JSON_ENV_VAR" not in os.environ:
                options = {**options, "runtime_env": {"py_modules": [str(copy_rayx(Path(folder)))]}}
            ray.init(address, **options)
    except Exception as error:
        if "Version mismatch" in str(error):
            raise InputError(
                f"{' '.join(str(error).split())} Install the cluster's versions here."
            ) from None
        raise InputError(
            f"The Ray cluster at {address} cannot be joined ({describe(error)}). Check --address, "
            "that this machine is one of its nodes, and the token in RAY_AUTH_TOKEN_PATH."
        ) from error
