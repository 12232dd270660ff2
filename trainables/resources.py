"""How many evaluators to start, and what each one gets."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import ray

from rayx.core.errors import InputError
from rayx.core.feedback import notice
from rayx.settings import PoolSettings

_MOST_NODES = 1000
_PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Machine:
    cpus: float
    gpus: float


@dataclass(frozen=True)
class Allocation:
    evaluators: int
    """Those that fit the cluster, with the nodes that its autoscaler can add."""
    cpus: float
    gpus: float
    most: int = field(default=0, compare=False)
    """Those that would be used if further nodes joined."""
    room: int = field(default=0, compare=False)
    """Those that the cluster could hold, if there were work for them."""

    @property
    def at_once(self) -> int:
        """Tune trials to keep started. Those that have to wait are what an autoscaler sees."""
        return max(self.evaluators, min(self.most, 2 * self.evaluators + 16))


def cluster_machines() -> list[Machine]:
    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Machine(node.get("CPU", 0), node.get("GPU", 0)) for node in alive]


def _possible_machines() -> list[Machine]:
    """All that an autoscaler may start. Ray has no public way to ask."""
    config = ray._private.state.state.get_cluster_config()
    return [
        Machine(group.resources.get("CPU", 0), group.resources.get("GPU", 0))
        for group in (config.node_group_configs if config else ())
        for _ in range(group.max_count if 0 <= group.max_count < _MOST_NODES else _MOST_NODES)
    ]


def allocate_on_cluster(settings: PoolSettings, useful: int) -> Allocation:
    """On the Ray that is running. Unless this process started it, nodes may join."""
    if getattr(ray._private.worker._global_node, "head", False):
        return allocate(settings, cluster_machines(), useful)
    if not _size(_machines_in_sight()):
        notice("The cluster has no worker yet. Waiting a minute for one to join.")
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not _size(_machines_in_sight()) and time.monotonic() < deadline:
            time.sleep(0.5)
    return allocate(settings, _machines_in_sight(), useful, may_grow=True)


def _size(machines: Sequence[Machine]) -> float:
    return sum(machine.cpus + machine.gpus for machine in machines)


def _machines_in_sight() -> list[Machine]:
    return max(cluster_machines(), _possible_machines(), key=_size)


def allocate(
    settings: PoolSettings, machines: Sequence[Machine], useful: int, *, may_grow: bool = False
) -> Allocation:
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
    most, fitting = (settings.evaluators or useful) if may_grow else evaluators, room(cpus)
    if may_grow and evaluators > fitting > 0:
        notice(
            f"There is room for {fitting} of the {evaluators} evaluators; the rest start if "
            "nodes join."
        )
        evaluators = fitting
    if evaluators > fitting:
        each = f"{cpus:g} CPU" + (f" and {gpus:g} GPU" if gpus else "")
        raise InputError(
            f"{evaluators} evaluator(s) of {each} each were asked for, but there is room for "
            f"{room(cpus)}: the cluster has {all_cpus:g} CPUs and {all_gpus:g} GPUs on "
            f"{len(machines)} node(s). Lower --evaluators, --cpus-per-evaluator or "
            "--gpus-per-evaluator."
        )
    while settings.cpus_per_evaluator is None and room(cpus + 1) >= evaluators:
        cpus += 1
    return Allocation(evaluators, cpus, gpus, most, fitting)
