"""No wait is silent or endless."""

import time
from contextlib import contextmanager

import pytest
import ray
from ray import tune
from ray.util import placement_group, remove_placement_group

import rayx
from nodes import until
from rayx import InputError
from rayx.core import feedback
from rayx.trainables import EvaluatorPool
from rayx.trainables.resources import Allocation


@pytest.fixture
def cpus(ray_session):
    total = ray.cluster_resources()["CPU"]
    until(lambda: ray.available_resources().get("CPU") == total, 60)
    return total


@contextmanager
def held(count):
    before, group = ray.available_resources()["CPU"], placement_group([{"CPU": count}])
    until(lambda: ray.available_resources().get("CPU", 0) == before - count, 60)
    yield
    remove_placement_group(group)


def test_one_evaluator_shares_the_machine_and_may_start_tasks(cpus):
    if cpus < 2:
        pytest.skip("it needs two CPUs")

    def objective(config):
        return ray.get(ray.remote(lambda x: 2 * x).remote(config["x"]))

    with held(1), EvaluatorPool(objective, evaluators=1) as pool:
        assert pool.allocation.cpus == cpus
        assert pool.map([{"x": 4}])[0].scores["value"] == 8


def test_a_full_cluster_is_given_up_on(cpus, tmp_path):
    space = {"x": {"uniform": [0, 1]}}
    spec = {
        "trainable": lambda config: {"loss": 0},
        "metric": "loss",
        "mode": "min",
        "k": 2,
        "r": 1,
    }
    with held(cpus):
        with pytest.raises(InputError, match="No node has had 1 CPU free for 1 s"):
            rayx.optimize(lambda config: 0, {"x": tune.uniform(0, 1)}, tmp_path / "a", wait=1)
        with pytest.raises(InputError, match="No node has had 1 CPU free for 1 s"):
            rayx.sweep(spec | {"contenders": {"a": space, "b": space}}, tmp_path / "b", wait=1)


def test_a_fault_in_the_dispatcher_is_raised(ray_session):
    pool = EvaluatorPool(abs, allocation=Allocation(1, 0, 0))  # Ray refuses an empty place.
    with pool, pytest.raises(InputError, match="dispatcher failed with ValueError"):
        pool.map([{}])


def test_the_cpus_of_a_dead_dispatcher_are_freed(cpus):
    with EvaluatorPool(len, evaluators=1) as pool:
        pool.wait()
        until(lambda: ray.available_resources().get("CPU", 0) < cpus, 60)
        ray.kill(pool._dispatcher)
        with pytest.raises(ray.exceptions.RayActorError):  # The kill takes a moment to arrive.
            while True:
                ray.get(pool._dispatcher.__ray_ready__.remote())
        with pytest.raises(InputError, match="dispatcher died"):
            pool.map([{}])
    until(lambda: ray.available_resources().get("CPU") == cpus, 60)


def test_a_wait_is_announced_ever_more_seldom(monkeypatch, caplog):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    waiting = feedback.Waiting()
    for clock[0] in range(300):
        waited = waiting.on("a node")
    assert waited == 299
    assert caplog.messages == [f"Waiting for a node ({s} s so far)." for s in (15, 60, 120, 240)]
    assert (waiting.on(None), waiting.on("a node")) == (0, 0)
