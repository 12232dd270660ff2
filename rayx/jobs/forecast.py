"""`--check`: what a job would cost, from a little of its work timed in this process."""

import time
import timeit
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch

from rayx.core.summary import Summary
from rayx.core.task import Task
from rayx.data import Splits
from rayx.models.inference import default_device, torch_threads
from rayx.settings import PoolSettings
from rayx.trainables.resources import Allocation


@dataclass(frozen=True)
class Forecast:
    """What `--check` reports. Whatever is None is left out of its summary."""

    counts: Mapping[str, int]
    """How much there is to do, such as {'cases': 100}."""
    seconds: float
    seconds_per: Mapping[str, float] = field(default_factory=dict)
    """For one piece of work on one evaluator, such as {'case': 0.2}."""
    evaluators: int | None = None
    task: Task | None = None
    reference: Mapping[str, float] | None = None
    """The reference's metrics."""
    memory_bytes: int | None = None
    disk_bytes: int | None = None

    def summary(self, notices: list[str]) -> Summary:
        entries = {
            "task": self.task and self.task.name,
            "reference": self.reference,
            **self.counts,
            "evaluators": self.evaluators,
            **{f"seconds_per_{piece}": seconds for piece, seconds in self.seconds_per.items()},
            "estimated_seconds": self.seconds,
            "estimated_memory_bytes": self.memory_bytes,
            "estimated_disk_bytes": self.disk_bytes,
        }
        return Summary({k: own for k, own in entries.items() if own is not None}, notices=notices)


def allocation_here(settings: PoolSettings) -> Allocation:
    """This process as the one evaluator, with its GPU unless `settings` rule that out."""
    return Allocation(1, torch.get_num_threads(), int(settings.gpus_per_evaluator != 0))


def device_of(allocation: Allocation) -> str:
    """The device in this process that stands for an evaluator's."""
    return str(default_device()) if allocation.gpus else "cpu"


@contextmanager
def as_evaluator(allocation: Allocation) -> Iterator[str]:
    """Have this process compute as an evaluator does, and yield the device to use."""
    device, strict = device_of(allocation), torch.are_deterministic_algorithms_enabled()
    with torch_threads(allocation.cpus), ExitStack() as afterwards:
        torch.set_flush_denormal(True)
        afterwards.callback(torch.set_flush_denormal, False)
        if device != "cpu" and not strict:
            torch.use_deterministic_algorithms(True, warn_only=True)
            afterwards.callback(torch.use_deterministic_algorithms, False)
        yield device


def seconds_of(function: Callable[..., object], *arguments: Any) -> float:
    """The time of a call on an otherwise idle machine. Waiting for a core is left out, or a busy
    machine would make a small job start Ray, which it delays even more. So is the collection of
    garbage, which may take longer than all that is timed.
    """
    began = time.process_time()
    passed = timeit.timeit(partial(function, *arguments), number=1)
    return min(passed, time.process_time() - began or passed)  # That clock may be coarse.


def probe(
    objective: Callable[..., Any], problem: Any, config: Any, allocation: Allocation
) -> tuple[Any, float]:
    """The objective, built here as on an evaluator, and its seconds for `config` (0 for None)."""
    with as_evaluator(allocation) as device:
        built = objective(problem, device)
        return built, 0.0 if config is None else seconds_of(built, config)


def held_out_metrics(
    task: Task, outputs: Mapping[str, np.ndarray], splits: Splits
) -> dict[str, float]:
    """A model's metrics on val and test, from its arrays by names such as 'val_log_probs'."""
    val, test = (task.judge(outputs[f"{s}_{task.array}"], splits[s], s) for s in ("val", "test"))
    return val | test
