import numpy as np
import pytest

from rayx.cluster.evaluations import Startup
from rayx.core.location import Location
from rayx.jobs.runner import Runner
from rayx.settings import PoolSettings


def objective():
    """Defined here so that it reaches the evaluators by value."""

    class Scaled:
        def __init__(self, problem, device):
            self.values = problem

        def reference(self):
            return Startup({"val_values": self.values}, [], {"device": "cpu"})

        def __call__(self, config):
            return {"loss": 1 / config["seed"], "values": config["seed"] * self.values}

    return Scaled


def evaluated(folder, settings, **options):
    configs, found = [{"seed": seed} for seed in (1, 0, 2)], []
    runner = Runner(objective(), np.ones(2), configs, settings, "loss", **options)
    with runner.started() as workers:
        usage = workers.run(Location.of(folder), found.extend)
    assert workers.outputs["val_values"].tolist() == [1, 1]
    assert usage["evaluators"] == workers.about["evaluators"] == (settings.evaluators or 0)
    return found


@pytest.mark.parametrize("evaluators", [None, 1])
def test_a_failure_is_recorded_alike_here_and_on_the_pool(request, tmp_path, evaluators):
    if evaluators:
        request.getfixturevalue("ray_session")
    first, failed, last = evaluated(
        tmp_path, PoolSettings(evaluators=evaluators), records_failures=True
    )
    assert (first.number, first.scores["loss"], last.scores["loss"]) == (0, 1, 0.5)
    assert last.arrays["values"].tolist() == [2, 2] and last.scores["eval_seconds"] >= 0
    assert "ZeroDivisionError" in failed.scores["failure"] and not failed.arrays


def test_an_error_in_this_process_is_otherwise_raised(tmp_path):
    with pytest.raises(ZeroDivisionError):
        evaluated(tmp_path, PoolSettings())
