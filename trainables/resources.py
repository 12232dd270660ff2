"""How many evaluators to start, and what each one gets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import ray

from rayx.errors import InputError
from rayx.settings import PoolSettings


@dataclass(frozen=True)
class Machine:
    cpus: float
    gpus: float


@dataclass(frozen=True)
class Allocation:
    evaluators: int
    cpus: float
    gpus: float


def cluster_machines() -> list[Machine]:
    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Machine(node.get("CPU", 0), node.get("GPU", 0)) for node in alive]


def allocate(settings: PoolSettings, machines: Sequence[Machine], useful: int) -> Allocation:
    """Fill in what `settings` leaves open, so as to use `machines` with at most `useful`
    evaluators. A request that cannot be met is refused here; Ray would wait for ever.
    """
    all_cpus, all_gpus = sum(m.cpus for m in machines), sum(m.gpus for m in machines)
    gpus = settings.gpus_per_evaluator
    if gpus is None and all_gpus:
        sharing = math.ceil((settings.evaluators or 1) / all_gpus)
        gpus = math.floor(1e4 / sharing) / 1e4  # Ray counts in ten-thousandths.
    gpus = gpus or 0

    def room(cpus: float) -> int:
        per_gpu = math.floor(1 / gpus + 1e-9) if gpus else None
        by_cpu = [math.floor(machine.cpus / cpus + 1e-9) for machine in machines]
        if per_gpu is None:
            return sum(by_cpu)
        return sum(min(n, int(m.gpus) * per_gpu) for n, m in zip(by_cpu, machines, strict=True))

    cpus = settings.cpus_per_evaluator or 1
    evaluators = settings.evaluators or max(1, min(room(cpus), useful))
    if evaluators > room(cpus):
        each = f"{cpus:g} CPU" + (f" and {gpus:g} GPU" if gpus else "")
        raise InputError(
            f"{evaluators} evaluator(s) of {each} each were asked for, but there is room for "
            f"{room(cpus)}: the cluster has {all_cpus:g} CPUs and {all_gpus:g} GPUs on "
            f"{len(machines)} node(s). Lower --evaluators, --cpus-per-evaluator or "
            "--gpus-per-evaluator."
        )
    while settings.cpus_per_evaluator is None and room(cpus + 1) >= evaluators:
        cpus += 1
    return Allocation(evaluators, cpus, gpus)
