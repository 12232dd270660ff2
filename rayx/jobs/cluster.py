"""Connecting to Ray, or starting a private one."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any
from unittest.mock import patch

import ray
from ray._private import ray_constants
from ray._private.accelerators import NvidiaGPUAcceleratorManager
from ray._private.utils import get_num_cpus

from rayx.errors import InputError, describe
from rayx.settings import PoolSettings
from rayx.trainables.resources import Machine, cluster_machines


def _address(settings: PoolSettings) -> str | None:
    address = settings.address or os.environ.get("RAY_ADDRESS")
    return None if address == "local" else address


def this_machine() -> Machine:
    """The CPUs and GPUs that this process may use."""
    cpus = get_num_cpus(override_docker_cpu_warning=True)
    if hasattr(os, "sched_getaffinity"):
        cpus = min(cpus, len(os.sched_getaffinity(0)))
    if torch := sys.modules.get("torch"):  # It knows whether the driver and its build agree.
        return Machine(cpus, torch.cuda.device_count() if torch.cuda.is_available() else 0)
    gpus = NvidiaGPUAcceleratorManager.get_current_node_num_accelerators()
    visible = NvidiaGPUAcceleratorManager.get_current_process_visible_accelerator_ids()
    return Machine(cpus, gpus if visible is None else min(gpus, len(visible)))


def machines_at_hand(settings: PoolSettings) -> list[Machine]:
    """The machines that a job would run on. No cluster is started to find out."""
    if not ray.is_initialized() and not _address(settings):
        return [this_machine()]
    with ray_session(settings):
        return cluster_machines()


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
        if not address:
            environment[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
            # Ray read that variable when it was imported, so its copy has to change too.
            stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        stack.enter_context(patch.dict(os.environ, environment))
        stack.callback(ray.shutdown)
        with quiet_ray():
            if address:
                try:
                    ray.init(address, **quiet)
                except Exception as error:
                    raise InputError(
                        f"The Ray cluster at {address} cannot be joined ({describe(error)}). "
                        "Check --address, and the token in RAY_AUTH_TOKEN_PATH."
                    ) from error
            else:
                here = this_machine()
                size: dict[str, Any] = {"num_cpus": int(here.cpus), "num_gpus": int(here.gpus)}
                ray.init("local", include_dashboard=False, **size, **quiet)
        yield
