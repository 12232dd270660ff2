"""Holding a worker to the CPUs and the share of a GPU that it was given."""

import os
import sys

from threadpoolctl import threadpool_limits

# CUDA's own context takes memory that torch does not count.
_USABLE_SHARE = 0.9
ON_CPU_INSTEAD = "on_cpu_instead"
"""In the results of a trial that was given a GPU, and could not use it."""


def keep_within(cpus: float, gpus: float) -> str:
    """Returns the device to use. Ray itself isolates neither threads nor GPU memory."""
    if cpus >= 2:
        threadpool_limits(int(cpus))
    torch = sys.modules.get("torch")
    if torch is None:
        return "cuda" if gpus else "cpu"
    torch.set_num_threads(max(1, int(cpus)))
    # Weight decay leaves denormal weights, which many processors multiply very slowly.
    torch.set_flush_denormal(True)
    if not gpus or not torch.cuda.is_available():  # Ray can be told of GPUs that do not exist.
        return "cpu"
    if gpus < 1:
        torch.cuda.set_per_process_memory_fraction(gpus * _USABLE_SHARE)
    # Work that is done again, after a fault or a resume, should give the same numbers.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    return "cuda"


def device_note(device: str, gpus: float) -> dict[str, bool]:
    return {ON_CPU_INSTEAD: True} if gpus and device == "cpu" else {}
