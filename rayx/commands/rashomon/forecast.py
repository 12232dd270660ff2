"""`--check`: what a Rashomon search would cost, from a short trial in this process."""

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from rayx.commands.rashomon.methods import Method
from rayx.core.feedback import notice
from rayx.data import Split
from rayx.data.split import count_of, parts_of
from rayx.data.splitting import cut, stratified_order
from rayx.film.evaluator import CACHE_BYTES
from rayx.jobs.depth import Depth
from rayx.jobs.objective import Problem
from rayx.models.inference import default_device, torch_threads
from rayx.models.reference import Reference
from rayx.trainables.resources import Allocation

_TIMED_SAMPLES, _PROBE_SECONDS, _MORE_VAL_PASSES = 2048, 1.0, 1.5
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
        reference |= task.judge(found["outputs"][f"{name}_{task.array}"], splits[name], name)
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


def from_a_probe(
    reference: Reference, depth: Depth, train: Split, method: Method, allocation: Allocation
) -> dict[str, Any]:
    """The same for a large model, from a few batches. So are the reference's metrics."""
    splits, predictor, task = reference.splits, reference.predictor, reference.predictor.task
    pace, metrics = depth.pace(predictor, splits.val), dict[str, float]()
    count = max(16, int(_PROBE_SECONDS / pace.whole))
    for name in ("val", "test"):
        few = splits[name].take(stratified_order(splits[name].labels, seed=0)[:count])
        metrics |= task.judge(predictor.outputs(few.inputs, 16), few, name)
    if count < max(len(splits.val), len(splits.test)):
        notice(f"To be quick, --check judges the model on {count:,} samples of each split.")
    held_out, total = sum(map(count_of, splits.held_out.values())), method.evaluations(task)
    samples, slower = len(train) + held_out, max(1, torch.get_num_threads() / allocation.cpus)
    seconds = pace.tail * slower * (samples + _MORE_VAL_PASSES * len(splits.val))
    if minutes := method.settings.minutes:
        left = max(0, 60 * minutes - samples * pace.whole)
        total = min(
            total, method.round_size + int(left * allocation.evaluators / max(seconds, 0.05))
        )
    rounds = math.ceil(total / method.round_size)
    search = rounds * math.ceil(method.round_size / allocation.evaluators) * seconds
    weights = sum(parameter.nbytes for parameter in predictor.model.parameters())
    if shortcut := depth.shortcut:
        data, own = samples * shortcut.size, sum(p.nbytes for p in shortcut.tail.model.parameters())
    else:
        data, own = samples * sum(np.asarray(p[:1]).nbytes for p in parts_of(train.inputs)), weights
    each = _PROCESS_BYTES + 6 * own
    return {
        "task": task.name,
        "reference": metrics,
        "sites": len(depth.sites),
        "evaluations": total,
        "evaluators": allocation.evaluators,
        "seconds_per_evaluation": seconds,
        "estimated_seconds": 60 * minutes if minutes else samples * pace.whole + search,
        "estimated_memory_bytes": int(
            _RAY_BYTES + 3 * (data + weights) + allocation.evaluators * each
        ),
        "estimated_disk_bytes": weights + min(2**30, 4 * (task.width + 3) * held_out * total),
    }
