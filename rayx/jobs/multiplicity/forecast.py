"""`--check`: what a Rashomon search would cost, from a short trial in this process."""

import math
import time
from dataclasses import replace
from typing import Any

from rayx.analysis.predictions import judge
from rayx.data.split import parts_of
from rayx.data.splitting import cut
from rayx.feedback import notice
from rayx.film.evaluator import CACHE_BYTES
from rayx.film.objective import Problem
from rayx.jobs.multiplicity.methods import Method
from rayx.models.inference import default_device, torch_threads
from rayx.trainables.resources import Allocation

_TIMED_SAMPLES = 2048
# Measured on Linux: Ray's daemons with the driver, a process that has imported torch, and Tune's
# time for one trial.
_RAY_BYTES = 1.2e9
_PROCESS_BYTES = 0.35e9
_ROUND_SECONDS = 0.03


def forecast(
    problem: Problem, method: Method, total: int, allocation: Allocation, disk_bytes: int
) -> dict[str, Any]:
    """The reference's metrics, and upper estimates that take every candidate for a member."""
    settings, splits = problem.settings, dict(problem.splits)
    samples = sum(map(len, splits.values()))
    if len(splits["train"]) > _TIMED_SAMPLES:
        splits["train"], _ = cut(replace(splits["train"], groups=None), _TIMED_SAMPLES, 0)
    with torch_threads(allocation.cpus):
        device = str(default_device()) if allocation.gpus else "cpu"
        objective = method.objective(replace(problem, splits=splits), device)
        start = time.perf_counter()
        objective(method.example)
        seconds = (time.perf_counter() - start) * samples / sum(map(len, splits.values()))
    found = objective.reference()
    for message in found["notices"]:
        notice(message)
    reference: dict[str, float] = {}
    for name in ("val", "test"):
        log_probs = found["outputs"][f"{name}_log_probs"]
        reference |= judge(
            log_probs, splits[name].labels, problem.class_weights, settings.threshold, name
        )
    waves = math.ceil(method.round_size / allocation.evaluators)
    rounds = math.ceil(total / method.round_size)
    data = sum(part.nbytes for split in problem.splits.values() for part in parts_of(split.inputs))
    weights = sum(parameter.nbytes for parameter in problem.model.parameters())
    cache = min(CACHE_BYTES, objective.cached_bytes * samples / sum(map(len, splits.values())))
    each = _PROCESS_BYTES + 6 * weights + cache
    return {
        "reference": reference,
        "sites": len(problem.projection.sites),
        "evaluations": total,
        "evaluators": allocation.evaluators,
        "seconds_per_evaluation": seconds,
        "estimated_seconds": rounds * (waves * seconds + _ROUND_SECONDS),
        "estimated_memory_bytes": int(_RAY_BYTES + 3 * data + allocation.evaluators * each),
        "estimated_disk_bytes": disk_bytes + weights,
    }
