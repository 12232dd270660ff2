import importlib
import os
import time

import numpy as np
import pytest
import ray
from ray import tune

import rayx
from rayx import InputError
from rayx.searchers import CMAESSearcher, Rounds
from rayx.settings import PoolSettings
from rayx.trainables import Channel, EvaluatorPool, RoundTrainable
from rayx.trainables.resources import Allocation, Machine, allocate

LAPTOP, GPU_NODES = [Machine(8, 0)], [Machine(2, 0), Machine(8, 1), Machine(8, 1)]


@pytest.mark.parametrize(
    ("machines", "asked", "useful", "expected"),
    [
        (LAPTOP, {}, 10, (8, 1, 0)),
        (LAPTOP, {}, 4, (4, 2, 0)),
        (LAPTOP, {"evaluators": 3}, 10, (3, 2, 0)),
        (LAPTOP, {"cpus_per_evaluator": 0.5}, 99, (16, 0.5, 0)),
        (GPU_NODES, {}, 10, (2, 8, 1)),
        (GPU_NODES, {"gpus_per_evaluator": 0.25}, 10, (8, 2, 0.25)),
        (GPU_NODES, {"evaluators": 6}, 10, (6, 2, 0.3333)),
        (GPU_NODES, {"gpus_per_evaluator": 0}, 99, (18, 1, 0)),
    ],
)
def test_defaults_fill_what_is_at_hand(machines, asked, useful, expected):
    assert allocate(PoolSettings(**asked), machines, useful) == Allocation(*expected)


@pytest.mark.parametrize(
    ("machines", "asked"),
    [
        (LAPTOP, {"evaluators": 9}),
        (LAPTOP, {"gpus_per_evaluator": 0.5}),
        (GPU_NODES, {"cpus_per_evaluator": 10}),
        (GPU_NODES, {"evaluators": 5, "gpus_per_evaluator": 0.4}),
    ],
)
def test_more_than_the_cluster_has_is_refused(machines, asked):
    with pytest.raises(InputError, match="there is room for"):
        allocate(PoolSettings(**asked), machines, 10)


class Objective:
    def __init__(self, table, device):
        self.table, self.device, self.calls = table, device, 0

    def __call__(self, config):
        self.calls += 1
        if config.get("raise"):
            raise ValueError("no good")
        if "die_once" in config and not config["die_once"].exists():
            config["die_once"].touch()
            os._exit(1)
        if config.get("always_die"):
            os._exit(1)
        time.sleep(config.get("sleep", 0))
        return {
            "sum": self.table.sum(),
            "calls": self.calls,
            "device": self.device,
            "row": self.table,
        }


def test_evaluators_stay_warm_share_the_work_and_return_arrays(ray_session):
    with EvaluatorPool(
        Objective, {"table": np.arange(4)}, evaluators=2, gpus_per_evaluator=0
    ) as pool:
        pool.wait()
        slow, *quick, failed = pool.map([{"sleep": 2}, {}, {}, {}, {"raise": True}])
    assert [outcome.scores["calls"] for outcome in quick] == [1, 2, 3]
    assert {slow.scores["evaluator"], quick[0].scores["evaluator"]} == {0, 1}
    assert (slow.scores["sum"], slow.scores["device"]) == (6, "cpu")
    assert slow.arrays["row"].tolist() == [0, 1, 2, 3]
    assert failed.scores["failure"] == "ValueError: no good"


def test_a_death_is_retried_and_a_candidate_that_always_kills_fails(ray_session, tmp_path):
    with EvaluatorPool(Objective, {"table": np.arange(4)}, evaluators=2) as pool:
        once, always, fine = pool.map([{"die_once": tmp_path / "died"}, {"always_die": True}, {}])
    assert once.scores["sum"] == fine.scores["sum"] == 6
    assert "crashed" in always.scores["failure"]


def test_an_objective_that_cannot_start_says_why(ray_session):
    with EvaluatorPool(Objective, evaluators=1) as pool, pytest.raises(InputError, match="'table'"):
        pool.map([{}])


def test_a_users_objective_is_optimised_on_the_pool(ray_session, tmp_path):
    def objective(config, target):
        point = np.array([config["x"], config["inner"]["y"]])
        if point[0] < -3:
            raise ValueError("off the map")
        return {"score": -np.sum((point - target) ** 2), "point": point}

    space = {"x": tune.uniform(-5, 5), "inner": {"y": tune.uniform(-5, 5)}}
    summary = rayx.optimize(
        objective,
        space,
        tmp_path,
        arguments={"target": [1, 2]},
        metric="score",
        mode="max",
        budget=130,
    )
    assert summary.evaluations == 130
    assert summary.best["config"]["inner"]["y"] == pytest.approx(2, abs=0.1)
    run = rayx.open_run(tmp_path)
    points = run.record.stack("point")
    assert points[:][:, 0].tolist() == run.trials["config/x"][points.ids].tolist()


def test_a_misspelt_metric_stops_the_search(ray_session, tmp_path):
    with pytest.raises(InputError, match="Did you mean loss"):
        rayx.optimize(lambda c: {"loss": c["x"]}, {"x": tune.uniform(0, 1)}, tmp_path, metric="los")


def test_the_parts_work_in_a_users_own_tuner(ray_session, tmp_path):
    def objective(config):
        return {"loss": config["x"] ** 2, "twice": np.full(2, config["x"])}

    searcher, channel = CMAESSearcher({"x": tune.uniform(-1, 1)}, "loss", "min", seed=0), Channel()
    with EvaluatorPool(objective, evaluators=1) as pool:
        results = tune.Tuner(
            RoundTrainable.on(pool, channel),
            tune_config=tune.TuneConfig(
                search_alg=Rounds(searcher, budget=12), num_samples=-1, reuse_actors=True
            ),
            run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0),
        ).fit()
        assert len(results) == 2
        for result in results:
            xs = [candidate["x"] for candidate in result.config["candidates"]]
            assert [score["loss"] for score in result.metrics["scores"]] == [x**2 for x in xs]
            assert result.metrics["loss"] == min(x**2 for x in xs)
            outcomes = ray.get(channel.receive(result.config["round"]))
            assert [outcome.arrays["twice"][0] for outcome in outcomes] == xs


def test_a_library_in_an_unusual_place_travels_by_name(ray_session, tmp_path, monkeypatch):
    (tmp_path / "locked_library.py").write_text(
        "import threading\nLOCK = threading.Lock()\ndef square(config):\n"
        "    with LOCK:\n        return config['x'] ** 2\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with EvaluatorPool(importlib.import_module("locked_library").square, evaluators=1) as pool:
        assert pool.map([{"x": 3}])[0].scores["value"] == 9
