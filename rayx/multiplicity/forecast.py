"""`--check`: what a Rashomon search would cost, from a short trial in this process."""

import math
import time
from dataclasses import replace
from typing import Any

from rayx.core.feedback import notice
from rayx.data.split import count_of, parts_of
from rayx.data.splitting import cut
from rayx.film.evaluator import CACHE_BYTES
from rayx.models.inference import default_device, torch_threads
from rayx.multiplicity.methods import Method
from rayx.multiplicity.objective import Problem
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
    splits, task = problem.splits, problem.predictor.task
    few, held_out = splits.train, sum(map(count_of, splits.held_out.values()))
    if len(few) > _TIMED_SAMPLES:
        few, _ = cut(replace(few, groups=None), _TIMED_SAMPLES, 0)
    scale = (len(splits.train) + held_out) / (len(few) + held_out)
    with torch_threads(allocation.cpus):
        device = str(default_device()) if allocation.gpus else "cpu"
        objective = method.objective(replace(problem, splits=replace(splits, train=few)), device)
        start = time.perf_counter()
        objective(method.example)
        seconds = (time.perf_counter() - start) * scale
    found, reference = objective.reference(), dict[str, float]()
    for message in found["notices"]:
        notice(message)
    for name in ("val", "test"):
        reference |= task.judge(found["outputs"][f"{name}_{task.array}"], splits[name].labels, name)
    waves = math.ceil(method.round_size / allocation.evaluators)
    rounds = math.ceil(total / method.round_size)
    data = sum(
        part.nbytes
        for inputs in (splits.train.inputs, *splits.held_out.values())
        for part in parts_of(inputs)
    )
    weights = sum(parameter.nbytes for parameter in problem.predictor.model.parameters())
    cache = min(CACHE_BYTES, objective.cached_bytes * scale)
    each = _PROCESS_BYTES + 6 * weights + cache
    return {
        "task": task.name,
        "reference": reference,
        "sites": len(problem.projection.sites),
        "evaluations": total,
        "evaluators": allocation.evaluators,
        "seconds_per_evaluation": seconds,
        "estimated_seconds": rounds * (waves * seconds + _ROUND_SECONDS),
        "estimated_memory_bytes": int(_RAY_BYTES + 3 * data + allocation.evaluators * each),
        "estimated_disk_bytes": disk_bytes + weights,
    }
