"""Holding a worker to the CPUs and the share of a GPU that it was given."""

import sys

# CUDA's own context takes memory that torch does not count.
_USABLE_SHARE = 0.9


def keep_within(cpus: float, gpus: float) -> str:
    """Returns the device to use. Ray itself isolates neither threads nor GPU memory."""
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
    return "cuda"
