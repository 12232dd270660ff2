"""How many evaluators to start, and what each one gets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from rayx.core.device import chosen_device
from rayx.core.errors import InputError, plural
from rayx.core.feedback import notice
from rayx.settings import PoolSettings

PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class Machine:
    cpus: float
    gpus: float

    def __str__(self) -> str:
        return f"{self.cpus:g} CPU" + (f" and {self.gpus:g} GPU" if self.gpus else "")

    @property
    def bundle(self) -> dict[str, float]:
        return {"CPU": self.cpus} | ({"GPU": self.gpus} if self.gpus else {})


@dataclass(frozen=True)
class Allocation:
    evaluators: int
    """How many fit the cluster as it is."""
    cpus: float
    gpus: float
    most: int = field(default=0, compare=False)
    """How many would be used if further nodes joined."""
    room: int = field(default=0, compare=False)
    """How many the cluster could hold, if there were work. 0 until it has a worker."""
    reserved: float | None = field(default=None, compare=False)
    """The CPUs that each takes from Ray, if that is fewer than it uses."""
    patience: float | None = field(default=PATIENCE_SECONDS, compare=False)
    """Seconds to wait while none has a place."""

    @property
    def place(self) -> Machine:
        """What each takes from Ray."""
        return Machine(self.reserved or self.cpus, self.gpus)

    @property
    def at_once(self) -> int:
        """Tune trials to keep started. Those that have to wait are what an autoscaler sees."""
        return max(self.evaluators, min(self.most, 2 * self.evaluators + 16))


def asked_gpus(settings: PoolSettings) -> float | None:
    """An evaluator's share, as far as `settings` fix it."""
    on_cpu = (settings.device or chosen_device().name) == "cpu"
    return 0 if on_cpu and settings.gpus_per_evaluator is None else settings.gpus_per_evaluator


def least(settings: PoolSettings) -> Machine:
    """The smallest machine on which an evaluator fits."""
    gpus = asked_gpus(settings)
    gpus = bool(settings.device) * 1 if gpus is None else gpus
    return Machine(settings.cpus_per_evaluator or 1, gpus)


def allocate(
    settings: PoolSettings, machines: Sequence[Machine], useful: int, *, may_grow: bool = False
) -> Allocation:
    """Fill in what `settings` leaves open, so as to use `machines` with at most `useful`
    evaluators. A request that cannot be met is refused here; Ray would wait for ever.
    """
    all_cpus, all_gpus = sum(m.cpus for m in machines), sum(m.gpus for m in machines)
    gpus = asked_gpus(settings)
    if gpus is None and all_gpus:
        sharing = math.ceil((settings.evaluators or 1) / all_gpus)
        gpus = math.floor(1e4 / sharing) / 1e4  # Ray counts in ten-thousandths.
    gpus = gpus or least(settings).gpus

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
        each = Machine(cpus, gpus)
        raise InputError(
            f"You asked for {plural(evaluators, 'evaluator')} of {each} each, but there is room "
            f"for {room(cpus)}: the cluster has {all_cpus:g} CPUs and {all_gpus:g} GPUs on "
            f"{plural(len(machines), 'node')}. Lower --evaluators, --cpus-per-evaluator or "
            "--gpus-per-evaluator" + (", or say --device cpu." if gpus and not all_gpus else ".")
        )
    while settings.cpus_per_evaluator is None and room(cpus + 1) >= evaluators:
        cpus += 1
    patience = settings.wait or PATIENCE_SECONDS
    return Allocation(evaluators, cpus, gpus, most, fitting, patience=patience)
