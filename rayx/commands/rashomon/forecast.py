"""`--check`: what a Rashomon search would cost, from a short trial in this process."""

import math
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
from rayx.jobs.forecast import Forecast, as_evaluator, held_out_metrics, probe, seconds_of
from rayx.jobs.objective import Problem
from rayx.jobs.runner import announced
from rayx.models.predictor import Predictor
from rayx.models.reference import Reference
from rayx.trainables.resources import Allocation

_TIMED_SAMPLES, _PROBE_SECONDS, _MORE_VAL_PASSES = 2048, 1.0, 1.5
# Measured on Linux: Ray's daemons with the driver, a process that has imported torch, and Tune's
# time for one trial.
_RAY_BYTES = 1.2e9
_PROCESS_BYTES = 0.35e9
_ROUND_SECONDS = 0.03


def _cut_down(problem: Problem) -> tuple[Problem, float]:
    """With few enough samples of train to be timed, and how much longer the whole takes."""
    splits = problem.splits
    few, held_out = splits.train, sum(map(count_of, splits.held_out.values()))
    if len(few) > _TIMED_SAMPLES:
        few, _ = cut(replace(few, groups=None), _TIMED_SAMPLES, 0)
    scale = (len(splits.train) + held_out) / (len(few) + held_out)
    return replace(problem, splits=replace(splits, train=few)), scale


def timed(problem: Problem, method: Method, allocation: Allocation) -> tuple[float, Any]:
    """A candidate's seconds once warm, and the objective if it is of the whole problem."""
    smaller, scale = _cut_down(problem)
    objective, seconds = probe(method.objective, smaller, method.example, allocation)
    if seconds < 1:  # A first call is slow.
        with as_evaluator(allocation):
            seconds = min(seconds, seconds_of(objective, method.example))
    return seconds * scale, objective if scale == 1 else None


def forecast(problem: Problem, method: Method, keep: int, allocation: Allocation) -> Forecast:
    """Upper estimates, from timing one candidate. All count as members, and `keep` are stored."""
    splits, task = problem.splits, problem.predictor.task
    total = method.evaluations(task)
    smaller, scale = _cut_down(problem)
    objective, seconds = probe(method.objective, smaller, method.example, allocation)
    inputs = (splits.train.inputs, *splits.held_out.values())
    data = sum(part.nbytes for own in inputs for part in parts_of(own))
    weights = _bytes_of(problem.predictor)
    each = _PROCESS_BYTES + 6 * weights + min(CACHE_BYTES, objective.cached_bytes * scale)
    return Forecast(
        {"sites": len(problem.projection.sites), "evaluations": total},
        _search_seconds(method, total, allocation, seconds * scale),
        {"evaluation": seconds * scale},
        allocation.evaluators,
        task,
        held_out_metrics(task, announced(objective.reference()).outputs, splits),
        memory_bytes=int(_RAY_BYTES + 3 * data + allocation.evaluators * each),
        disk_bytes=weights + problem.output_bytes * min(keep, total),
    )


def forecast_of_large(
    reference: Reference, depth: Depth, train: Split, method: Method, allocation: Allocation
) -> Forecast:
    """Estimates for a model too large to set up, and its metrics, all from a few batches."""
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
    each = pace.tail * slower * (samples + _MORE_VAL_PASSES * len(splits.val))
    seconds = samples * pace.whole + _search_seconds(method, total, allocation, each)
    if minutes := method.settings.minutes:
        seconds, left = 60 * minutes, max(0, 60 * minutes - samples * pace.whole)
        total = min(total, method.round_size + int(left * allocation.evaluators / max(each, 0.05)))
    weights = moving = _bytes_of(predictor)
    if shortcut := depth.shortcut:
        data, moving = samples * shortcut.size, _bytes_of(shortcut.tail)
    else:
        data = samples * sum(np.asarray(part[:1]).nbytes for part in parts_of(train.inputs))
    evaluators = allocation.evaluators * (_PROCESS_BYTES + 6 * moving)
    return Forecast(
        {"sites": len(depth.sites), "evaluations": total},
        seconds,
        {"evaluation": each},
        allocation.evaluators,
        task,
        metrics,
        memory_bytes=int(_RAY_BYTES + 3 * (data + weights) + evaluators),
        disk_bytes=weights + min(2**30, 4 * (task.width + 3) * held_out * total),
    )


def _search_seconds(method: Method, total: int, allocation: Allocation, each: float) -> float:
    in_turn = math.ceil(method.round_size / allocation.evaluators)
    return math.ceil(total / method.round_size) * (in_turn * each + _ROUND_SECONDS)


def _bytes_of(predictor: Predictor) -> int:
    return sum(parameter.nbytes for parameter in predictor.model.parameters())
