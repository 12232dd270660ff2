"""Whole searches with four evaluators on one GPU, against the CPU."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from torch import nn

import rayx

pytestmark = pytest.mark.gpu

SHARED = {"evaluators": 4, "gpus_per_evaluator": 0.25, "cpus_per_evaluator": 0.5}


def losses(summary):
    return rayx.open_run(summary.out).trials.sort_values("trial")["val_loss"].to_numpy()


@pytest.mark.parametrize(("model", "method"), [("mlp", "diverse"), ("cnn", "coverage")])
def test_a_search_agrees_with_the_cpu_and_resumes_exactly(ray_session, tmp_path, model, method):
    weights = rayx.train(model, "digits", tmp_path / "model", epochs=8).out

    def search(name, **options):
        return rayx.rashomon(
            model, "digits", tmp_path / name, weights=weights, method=method, **options
        )

    on_gpu, on_cpu = search("gpu", budget=60, **SHARED), search("cpu", budget=60, device="cpu")
    assert rayx.open_run(on_gpu.out).manifest["pool"]["device"] != "cpu"
    assert losses(on_gpu)[:10] == pytest.approx(losses(on_cpu)[:10], rel=2e-3)
    assert on_gpu.ambiguity == pytest.approx(on_cpu.ambiguity, abs=0.03)
    again = rayx.resume(search("cut", budget=30, **SHARED).out, budget=60, **SHARED)
    assert np.array_equal(losses(again), losses(on_gpu))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows, self.rnn = nn.Linear(8, 16), nn.LSTM(16, 32, batch_first=True)
        self.head = nn.Linear(32, 10)

    def forward(self, x):
        return self.head(self.rnn(self.rows(x[:, 0]).relu())[0][:, -1])


def test_an_rnn_is_contested_as_on_the_cpu(ray_session, tmp_path):
    weights = rayx.train(Recurrent, "digits", tmp_path / "model", lr=0.01, epochs=20).out
    on_gpu, on_cpu = (
        rayx.contest(Recurrent, "digits", tmp_path / name, weights=weights, limit=32, **options)
        for name, options in (("gpu", SHARED), ("cpu", {"device": "cpu"}))
    )
    assert not any("no gradients" in notice for notice in on_gpu.notices)
    assert on_gpu.ambiguity == pytest.approx(on_cpu.ambiguity, abs=0.1)


def test_an_ensemble_search_and_a_sweep_agree_with_the_cpu(ray_session, tmp_path):
    brief = {"budget": 6, "ensemble_size": 2, "proxy_epochs": 1, "final_epochs": 5}
    found = rayx.nes("digits", tmp_path / "nes", **brief, **SHARED)
    again = rayx.predict(found.out, "digits", tmp_path / "p.csv", device="cpu")
    assert found.failed == 0 and again.nll == pytest.approx(found.test_nll, rel=1e-2)
    spec = {"model": "mlp", "data": "digits", "metric": "val_loss", "mode": "min", "k": 2, "r": 1}
    spec["contenders"] = {name: {"lr": {"loguniform": [1e-3, 3e-3]}, "epochs": 2} for name in "ab"}
    on_gpu = rayx.sweep(spec, tmp_path / "gpu", **SHARED)
    on_cpu = rayx.sweep(spec, tmp_path / "cpu", device="cpu")
    assert losses(on_gpu) == pytest.approx(losses(on_cpu), rel=1e-2)


def test_alternatives_agree_with_the_cpu(ray_session, tmp_path):
    x, y = load_breast_cancer(return_X_y=True)
    run = rayx.train("mlp", data := ((x - x.mean(0)) / x.std(0), y), tmp_path / "mlp").out
    options = {"weights": run, "protected": x[:, 1] > np.median(x[:, 1]), "within": "accuracy=0.05"}
    cpu, gpu = (
        rayx.alternatives("mlp", data, tmp_path / name, device=name, **options)
        for name in ("cpu", "cuda")
    )
    assert gpu.reference == cpu.reference
    assert gpu.alternative["val_gap"] == pytest.approx(cpu.alternative["val_gap"], abs=0.05)
