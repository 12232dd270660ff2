import subprocess
import sys

import numpy as np
import pytest
import torch
from ray import tune
from scipy.special import log_softmax, softmax

import rayx
from rayx import InputError
from rayx.analysis.outputs import classified
from rayx.trainables.shipping import user_code_by_value

LABELS = np.arange(60) % 3
LOGITS = 2 * np.eye(3)[LABELS] + np.random.default_rng(0).normal(0, 2, (2, 4, 60, 3))


def as_function(config):
    i = config["i"]
    for split, logits in zip(("val", "test"), LOGITS[:, i], strict=True):
        rayx.log_predictions(np.zeros_like(logits), LABELS, split)
        rayx.log_predictions(torch.tensor(logits), LABELS if i < 3 else LABELS[::-1], split)
    tune.report({"loss": i})


class AsClass(tune.Trainable):
    def reset_config(self, config):
        return True

    def step(self):
        for split, logits in zip(("val", "test"), LOGITS[:, self.config["i"]], strict=True):
            rayx.log_predictions(
                softmax(logits, 1), LABELS if self.config["i"] < 3 else LABELS[::-1], split
            )
        return {"loss": self.config["i"], "done": True}


@pytest.mark.parametrize("trainable", [as_function, pytest.param(AsClass, marks=pytest.mark.slow)])
def test_a_users_trials_become_an_ensemble(ray_session, tmp_path, trainable):
    with user_code_by_value():
        tune.Tuner(
            trainable,
            param_space={"i": tune.grid_search(range(4))},
            tune_config=tune.TuneConfig(reuse_actors=True, max_concurrent_trials=1),
            run_config=tune.RunConfig(
                storage_path=str(tmp_path),
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    found = rayx.analyze(tmp_path, export_samples=tmp_path / "samples.csv")
    splits = [(log_softmax(logits[:3], 2), LABELS) for logits in LOGITS]
    expected = rayx.analyze_ensemble(*splits, selected=True)
    assert (found.ensemble.members, found.ensemble.r) == (3, expected.r)
    assert found.ensemble.test["ensemble"] == pytest.approx(expected.test["ensemble"], abs=1e-5)
    assert any("1 trial logged val predictions for other samples" in n for n in found.notices)
    assert len((tmp_path / "samples.csv").read_text().splitlines()) == 61
    assert rayx.analyze(tmp_path, where="i<2").ensemble.members == 2


def test_forms_of_outputs():
    assert np.exp(classified(np.log([3.0, 0.25]))["log_probs"]) == pytest.approx(
        np.array([[0.25, 0.75], [0.8, 0.2]])
    )
    for outputs, message in (
        (np.array([0.2, 0.9]), "logits or probabilities"),
        (np.array([0, 1]), "not the predicted labels"),
    ):
        with pytest.raises(InputError, match=message):
            classified(outputs)
    with pytest.raises(InputError, match="inside a Tune trial"):
        rayx.log_predictions(LOGITS[0, 0], LABELS)


TWO_NODES = """
import sys
import numpy as np, ray, rayx
from ray import tune
from ray.cluster_utils import Cluster

cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
ray.init(cluster.address)  # First, or Ray may attach the driver to the other node.
cluster.add_node(num_cpus=2, num_gpus=1, resources={"far": 2})

def f(config):
    # The nodes share a disk, so this process is stopped from writing to it.
    from rayx.core.location import Location
    Location.write = None
    rayx.log_predictions(np.random.default_rng(config["i"]).normal(size=(9, 3)), np.arange(9) % 3)
    tune.report({"loss": 1})

class Objective:
    def __init__(self, device):
        self.device = device

    def __call__(self, config):
        return {"value": config["x"], "device": self.device, "row": np.ones(10**5)}

try:
    run = tune.RunConfig(storage_path=sys.argv[1], verbose=0)
    far = tune.with_resources(f, {"CPU": 1, "far": 1})
    tune.Tuner(far, param_space={"i": tune.grid_search([0, 1])}, run_config=run).fit()
    ray.shutdown()
    pool = {"address": cluster.address, "gpus_per_evaluator": 0.5}
    rayx.optimize(Objective, {"x": tune.uniform(0, 1)}, sys.argv[2], budget=12, **pool)
finally:
    ray.shutdown()
    cluster.shutdown()
"""


@pytest.mark.slow
def test_arrays_come_home_from_another_node(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    subprocess.run(
        [sys.executable, "-c", TWO_NODES, tmp_path / "tune", tmp_path / "pool"],
        check=True,
        timeout=300,
    )
    assert rayx.analyze(tmp_path / "tune").ensemble.members == 2
    trials = rayx.open_run(tmp_path / "pool").trials
    assert (set(trials["evaluator"]), set(trials["device"])) == ({0, 1}, {"cuda"})
    assert rayx.open_run(tmp_path / "pool").record.stack("row")[:].sum() == 12 * 10**5
