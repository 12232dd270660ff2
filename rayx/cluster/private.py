"""The Ray that rayx starts for itself: on loopback, within what this process may use, and gone
without a trace afterwards.
"""

import os
import secrets
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
import ray

from rayx.cluster import internals
from rayx.cluster.reaper import reaped
from rayx.core.device import chosen_device, note_unusable_gpu
from rayx.trainables.resources import Machine

_LONGEST_PARENT = 26
"""The longest path of Ray's folder, in bytes: those of the sockets in it are limited to 107."""
_ENVIRONMENT = {
    # ray.init waits for ever if a worker that was started in advance dies.
    "RAY_enable_worker_prestart": "false",
    "RAY_prestart_worker_first_driver": "false",
    # If /dev/shm is too small for the object store, Ray puts it on disk, and does not refuse.
    "RAY_OBJECT_STORE_ALLOW_SLOW_STORAGE": "1",
}


def _from_slurm(*names: str) -> float | None:
    values = (os.environ.get(f"SLURM_{name}", "") for name in names)
    return next((int(value) for value in values if value.isdecimal() and int(value)), None)


def this_machine() -> Machine:
    """The CPUs and GPUs that this process may use: a container's, or a Slurm allocation's."""
    cpus = internals.cpus_here()
    if hasattr(os, "sched_getaffinity"):
        cpus = min(cpus, len(os.sched_getaffinity(0)))
    cpus = min(cpus, _from_slurm("CPUS_PER_TASK", "CPUS_ON_NODE") or cpus)
    if torch := sys.modules.get("torch"):  # It knows whether the driver and its build agree.
        gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
        if not gpus:
            note_unusable_gpu()
    else:
        gpus = internals.gpus_here()
    index = chosen_device().index
    return Machine(cpus, gpus if index is None else int(index < gpus))


def start_private(session: ExitStack, options: dict[str, Any]) -> None:
    """Start a local Ray with these further `options` of `ray.init`. It ends with `session`."""
    parent = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    short = len(os.fsencode(parent)) <= _LONGEST_PARENT
    folder = tempfile.mkdtemp(prefix="rayx-", dir=parent if short else "/tmp")
    marks = session.enter_context(reaped(folder))
    (token := Path(folder, "token")).write_text(secrets.token_hex(32))
    session.callback(internals.forget_token)
    session.enter_context(patch.dict(os.environ, RAY_AUTH_TOKEN_PATH=str(token)))
    internals.forget_token()
    internals.stay_on_loopback(session)
    session.callback(ray.shutdown)
    here = this_machine()
    with ExitStack() as start:
        start.enter_context(patch.dict(os.environ, _ENVIRONMENT | marks | _visible_gpu()))
        internals.skip_api_server(start)
        internals.skip_extras(start)
        ray.init(
            "local",
            include_dashboard=False,
            num_cpus=int(here.cpus),
            num_gpus=int(here.gpus),
            object_store_memory=_store_bytes(here),
            _temp_dir=folder,
            **options,
        )


def _visible_gpu() -> dict[str, str]:
    """With --device cuda:N, Ray sees that one alone."""
    index, visible = chosen_device().index, os.environ.get("CUDA_VISIBLE_DEVICES")
    if index is None:
        return {}
    return {"CUDA_VISIBLE_DEVICES": visible.split(",")[index] if visible else str(index)}


def _store_bytes(here: Machine) -> int | None:
    """The object store's size within Slurm's memory limit, which Ray's own default ignores."""
    per_cpu = _from_slurm("MEM_PER_CPU")
    if not (megabytes := _from_slurm("MEM_PER_NODE") or (per_cpu and per_cpu * here.cpus)):
        return None
    return max(2**27, int(0.3 * min(megabytes * 2**20, psutil.virtual_memory().available)))
