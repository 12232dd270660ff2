import os
from pathlib import Path

import pytest
from ray import tune

from rayx.cluster.supervision import TrialCallback
from rayx.cluster.tuning import run_tuner
from rayx.core.location import Location
from rayx.searchers.listed import ListSearcher


class Endings(TrialCallback):
    def __init__(self):
        super().__init__()
        self.failed = {}

    def ended(self, trial, failure):
        self.failed[trial.config["number"]] = bool(failure)


@pytest.mark.parametrize("retries", [0, 1])
def test_a_worker_that_dies_between_two_trials_costs_the_second_one_retry(
    ray_session, tmp_path, retries
):
    class DiesOnce(tune.Trainable):
        def step(self):
            return {"done": True}

        def reset_config(self, config):
            if not (mark := Path(config["mark"])).exists():
                mark.touch()
                os._exit(1)
            return True

    configs = [{"number": number, "mark": str(tmp_path / "died")} for number in range(3)]
    run_tuner(
        DiesOnce,
        Location.of(tmp_path / "run"),
        endings := Endings(),
        fail_fast=False,
        retries=retries,
        loggers=False,
        search_alg=ListSearcher(configs),
        max_concurrent_trials=1,
    )
    assert (tmp_path / "died").exists()
    assert endings.failed == {0: False, 1: not retries, 2: False}
