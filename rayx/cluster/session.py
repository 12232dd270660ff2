"""Connecting to Ray, or starting a private one."""

import logging
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from contextvars import ContextVar
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray

import rayx
from rayx.cluster import internals
from rayx.cluster.private import start_private, this_machine
from rayx.core.device import release_gpu_memory
from rayx.core.errors import InputError, describe
from rayx.settings import PoolSettings
from rayx.trainables.resources import Allocation, allocate
from rayx.trainables.workers import allocate_on_cluster, once_there_is_room

_nodes_have_rayx = ContextVar("nodes_have_rayx", default=False)


def _address(settings: PoolSettings) -> str | None:
    address = settings.address or os.environ.get("RAY_ADDRESS")
    return None if address == "local" else address


@contextmanager
def allocated(settings: PoolSettings, useful: int) -> Iterator[Allocation]:
    """What a job will get, as far as can be told yet. A running cluster is joined for the block.
    Nothing is started or asked for until `workers_for`, once the job's inputs have been checked.
    """
    if not ray.is_initialized() and not _address(settings):
        yield allocate(settings, [this_machine()], useful)
        return
    with ray_session(settings):
        yield allocate_on_cluster(settings, useful)


@contextmanager
def workers_for(settings: PoolSettings, allocation: Allocation) -> Iterator[Allocation]:
    """Start or join Ray, wait until it has room for an evaluator, and yield what the job gets."""
    release_gpu_memory()
    with ray_session(settings):
        yield once_there_is_room(settings, allocation)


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

    >>> with rayx.ray_session():  # One start for several searches, or for your own Tuner.
    ...     rayx.rashomon("mlp", "digits", "runs/a")

    Only what was started here is shut down. A local Ray listens on loopback alone and reports no
    usage. Every node of a cluster runs this very rayx.
    """
    with ExitStack() as session:
        if not ray.is_initialized():
            _connect(session, _address(settings or PoolSettings()))
        elif not (_nodes_have_rayx.get() or internals.started_here()):
            with tempfile.TemporaryDirectory(prefix="rayx-") as folder:
                internals.send_with_actors(session, copy_rayx(Path(folder)))
        session.callback(_nodes_have_rayx.reset, _nodes_have_rayx.set(True))
        yield


def _connect(session: ExitStack, address: str | None) -> None:
    quiet: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
    session.enter_context(patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"))
    internals.ignore_uv(session)
    on_termination = signal.getsignal(signal.SIGTERM)
    with quiet_ray():
        _join(session, address, quiet) if address else start_private(session, quiet)
    if callable(on_termination) and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_termination)  # Ray puts its own in its place.


def _only_on_loopback(address: str) -> bool:
    """Ray takes 127.0.0.1 to mean this machine's outer address, where such a cluster is deaf."""
    host, _, port = address.rpartition(":")
    if host not in ("127.0.0.1", "localhost") or not port.isdecimal():
        return False
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex(("127.0.0.2", int(port))) != 0


def _join(session: ExitStack, address: str, options: dict[str, Any]) -> None:
    if "://" in address:
        raise InputError(
            f"--address takes the HOST:PORT of a cluster that this machine is a node of, not "
            f"{address}. From outside it, use `rayx submit --address http://HOST:8265 -- …`."
        )
    if _only_on_loopback(address):
        internals.stay_on_loopback(session)
    session.callback(ray.shutdown)
    host, _, port = address.rpartition(":")
    try:
        if port.isdecimal():  # Ray itself would go on trying for minutes.
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        with tempfile.TemporaryDirectory(prefix="rayx-") as folder:
            # A submitted job has brought rayx along, and Ray refuses a second set of modules.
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


def copy_rayx(parent: Path) -> Path:
    """As one folder: an editable install has the searchers and trainables elsewhere."""
    target, ignore = parent / "rayx", shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(rayx.__file__).parent, target, ignore=ignore)
    for name in ("searchers", "trainables"):
        spec = find_spec(f"rayx.{name}")
        if spec and spec.origin and not (target / name).exists():
            shutil.copytree(Path(spec.origin).parent, target / name, ignore=ignore)
    return target
