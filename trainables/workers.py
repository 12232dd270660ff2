"""Finding room on a running Ray, which others may share and an autoscaler may enlarge."""

import time
from dataclasses import replace

import ray
from ray.util import placement_group, remove_placement_group

from rayx.cluster import internals
from rayx.core.device import chosen_device
from rayx.core.errors import InputError
from rayx.core.feedback import Waiting, notice
from rayx.settings import PoolSettings
from rayx.trainables.resources import (
    PATIENCE_SECONDS,
    Allocation,
    Machine,
    allocate,
    asked_gpus,
    least,
)

_RESERVED_SHARE = 0.75


def cluster_machines() -> list[Machine]:
    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Machine(node.get("CPU", 0), node.get("GPU", 0)) for node in alive]


def allocate_on_cluster(settings: PoolSettings, useful: int) -> Allocation:
    """If no node has room yet but one may come, this is a guess for `once_there_is_room`."""
    machines, smallest = cluster_machines(), least(settings)
    if internals.started_here():
        return _leaving_some(settings, allocate(settings, machines, useful))
    if chosen_device().index is not None:
        raise InputError("On a cluster Ray chooses the GPUs. Say --device cuda, without a number.")
    scales = internals.autoscales()
    fits = any(m.cpus >= smallest.cpus and m.gpus >= smallest.gpus for m in machines)
    if not fits and (scales is not False or not any(machine.cpus for machine in machines)):
        return Allocation(1, smallest.cpus, smallest.gpus, most=useful)
    if scales and asked_gpus(settings) is None:
        if any(machine.gpus for machine in machines):  # More evaluators call for more GPUs.
            settings = settings.model_copy(update={"gpus_per_evaluator": 1})
        else:
            notice("No node has a GPU now. --device cuda would ask the autoscaler for some.")
    allocation = allocate(settings, machines, useful, may_grow=True)
    patience = settings.wait if scales else allocation.patience
    return _leaving_some(settings, replace(allocation, patience=patience))


def once_there_is_room(settings: PoolSettings, allocation: Allocation) -> Allocation:
    """Ask for one evaluator's place, and let an autoscaler answer: Ray does not tell what kinds of
    node it could start.
    """
    if allocation.room:
        return allocation
    waiting, demand = Waiting(first=0), placement_group([allocation.place.bundle])
    try:
        while not (found := allocate_on_cluster(settings, allocation.most)).room:
            limit = settings.wait or (None if internals.autoscales() else PATIENCE_SECONDS)
            if waiting.on(f"a node with {allocation.place}") > (limit or float("inf")):
                raise InputError(no_place(allocation.place, limit or 0))
            time.sleep(0.5)
        return found
    finally:
        remove_placement_group(demand)


def no_place(place: object, seconds: float) -> str:
    return (
        f"No node has had {place} free for {seconds:g} s. `ray status` shows what the cluster has, "
        "and what is in use. Ask for less, or give it longer with --wait."
    )


def _leaving_some(settings: PoolSettings, allocation: Allocation) -> Allocation:
    """An evaluator that reserved every CPU of its share would be locked out by any other user of
    one. So it takes no more than is free now, and leaves a margin.
    """
    if settings.cpus_per_evaluator or allocation.cpus == 1:
        return allocation
    free = ray.available_resources().get("CPU", 0) / allocation.evaluators
    return replace(allocation, reserved=max(1, int(min(free, _RESERVED_SHARE * allocation.cpus))))
