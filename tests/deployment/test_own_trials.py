"""From a user's own Tune trials to one model."""

import shutil
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
import pytest
import torch
from ray import cloudpickle, tune
from ray.tune.schedulers import ASHAScheduler
from sklearn.datasets import load_digits
from torch import nn

import rayx
from rayx import InputError

cloudpickle.register_pickle_by_value(sys.modules[__name__])
DIGITS = load_digits()
X, Y = (DIGITS.data / 16).astype("f4"), DIGITS.target
ROWS = dict(
    zip(
        ("train", "val", "test"),
        np.random.default_rng(0).permutation(1797).reshape(3, -1),
        strict=True,
    )
)
DATA = {name: (X[rows], Y[rows]) for name, rows in ROWS.items()}
SPACE = {"net": {"width": tune.choice([32, 64])}, "lr": tune.loguniform(3e-3, 1e-1)}


def build(config):
    width = config["net"]["width"]
    return nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 10))


def train(config):
    torch.manual_seed(config.get("seed", int(1e6 * config["lr"])))
    model, data = build(config), {name: tuple(map(torch.tensor, xy)) for name, xy in DATA.items()}
    optimizer = torch.optim.Adam(model.parameters(), config["lr"])
    for _ in range(4):
        for _ in range(25):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(data["train"][0]), data["train"][1]).backward()
            optimizer.step()
        for split in ("val", "test"):
            rayx.log_predictions(model(data[split][0]), data[split][1], split)
        loss = nn.functional.cross_entropy(model(data["val"][0]), data["val"][1]).item()
        with tempfile.TemporaryDirectory() as folder:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save(state, f"{folder}/checkpoint.pt")
            tune.report({"loss": loss}, checkpoint=tune.Checkpoint.from_directory(folder))


@pytest.fixture(scope="module")
def asha(ray_session, tmp_path_factory):
    rates = tune.grid_search([0.005, 0.01, 0.02, 0.04, 0.06, 1e-4, 2e-4, 3e-4])
    results = tune.Tuner(
        train,
        param_space={"net": {"width": 48}, "lr": rates},
        tune_config=tune.TuneConfig(
            scheduler=ASHAScheduler(metric="loss", mode="min", max_t=4, reduction_factor=2),
            reuse_actors=True,
            max_concurrent_trials=1,
        ),
        run_config=tune.RunConfig(storage_path=str(tmp_path_factory.mktemp("asha")), verbose=0),
    ).fit()
    return results.experiment_path


def test_the_ensemble_of_an_asha_run_is_analyzed_predicted_and_exported(asha, tmp_path):
    trials, found = rayx.read_trials(asha), rayx.analyze(asha).ensemble
    finished = set(trials["trial"][trials["training_iteration"] == 4])
    assert found.members == len(finished) < 8 and set(found.selection) <= finished
    assert len(found.selection) > 1 and min(found.curve["val_nll"]) < trials["loss"].min()
    summary = rayx.predict(asha, DATA["test"], tmp_path / "p.csv", model=build)
    assert summary.members == len(found.selection)
    assert summary.nll == pytest.approx(found.test["ensemble"]["nll"], rel=1e-4)
    rayx.export(asha, tmp_path / "m.pt2", model=build)
    np.save(tmp_path / "x.npy", DATA["test"][0])
    script = (
        "import sys; sys.modules['rayx'] = None; import numpy as np, torch;"
        "x = torch.tensor(np.load('x.npy'));"
        "np.save('p.npy', torch.export.load('m.pt2').module()(x).exp())"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    probs = pd.read_csv(tmp_path / "p.csv").filter(like="p_")
    assert np.allclose(np.load(tmp_path / "p.npy"), probs, atol=1e-5)


def test_the_best_trial_alone_is_said_to_be_no_ensemble(asha, tmp_path):
    assert rayx.analyze(asha, top=2).ensemble.members == 2
    summary = rayx.predict(asha, DATA["val"], tmp_path / "p.csv", model=build, top=1)
    assert summary.nll == pytest.approx(rayx.read_trials(asha)["loss"].min(), rel=1e-4)


def test_trials_that_only_saved_checkpoints(asha, tmp_path):
    bare = shutil.copytree(asha, tmp_path / "bare", ignore=shutil.ignore_patterns("rayx_*"))

    def predict(**options):
        return rayx.predict(bare, DATA["test"], tmp_path / "p.csv", **{"model": build} | options)

    expected = rayx.analyze(asha).ensemble.test
    assert predict(val=DATA["val"]).nll == pytest.approx(expected["ensemble"]["nll"], rel=1e-4)
    assert predict(metric="loss").nll == pytest.approx(expected["best_member"]["nll"], rel=1e-4)
    with pytest.raises(InputError, match="logged no predictions"):
        predict()
    with pytest.raises(InputError, match="from a trial's config to its model"):
        predict(model=None)
    with pytest.raises(InputError, match="do not fit the model"):
        predict(metric="loss", model=lambda _: build({"net": {"width": 5}}))
    rayx.uncertainty(bare, DATA, model=build, ood=np.random.default_rng(0).random((99, 64), "f4"))
    assert rayx.analyze(bare).uncertainty["scores"]["mahalanobis"]["ood_auroc"] > 0.9
    assert predict(score="u", coverage=0.9).unfamiliar_score == "mahalanobis"


def test_one_call_searches_with_seeds_and_goes_on(ray_session, tmp_path):
    found = rayx.search(train, SPACE, tmp_path, budget=2, seeds=2)
    trials = rayx.read_trials(tmp_path)
    assert trials["config/seed"].tolist() == [0, 1, 0, 1]
    assert found.best["value"] == pytest.approx(trials.groupby("config/lr")["loss"].mean().min())
    x, y = map(torch.tensor, DATA["test"])
    loss = nn.functional.nll_loss(found.model(build)(x), y).item()
    assert loss == pytest.approx(found.ensemble.test["ensemble"]["nll"], rel=1e-4)
    assert rayx.search(train, SPACE, tmp_path, budget=3, seeds=2, resume_if_exists=True).trials == 6
    assert rayx.read_trials(tmp_path)["loss"][:4].tolist() == trials["loss"].tolist()
    with pytest.raises(InputError, match="was started with seeds 2"):
        rayx.search(train, SPACE, tmp_path, budget=9, resume_if_exists=True)
    with pytest.raises(InputError, match="was started with space"):
        rayx.search(train, SPACE | {"epochs": 9}, tmp_path, seeds=2, resume_if_exists=True)
    assert build(found.best["config"])(x).shape == (len(x), 10)


def test_a_search_is_not_steered_by_a_metric_that_is_never_reported(ray_session, tmp_path):
    with pytest.raises(InputError, match="Name it val/loss"):
        rayx.search(lambda config: {"val/loss": config["lr"]}, SPACE, tmp_path, budget=2)


@pytest.mark.slow
def test_a_sweep_keeps_its_weights(ray_session, tmp_path):
    spec = {"model": "mlp", "data": "digits", "metric": "val_loss", "mode": "min", "k": 1, "r": 2}
    spec |= {"config": {"epochs": 2}, "contenders": {"a": {"lr": 0.01}, "b": {"lr": 0.02}}}
    rayx.sweep(spec, tmp_path / "s", keep_weights=True)
    summary = rayx.predict(tmp_path / "s", "digits", tmp_path / "p.csv", score="u")
    expected = rayx.analyze(tmp_path / "s").ensemble
    assert summary.nll == pytest.approx(expected.test["ensemble"]["nll"], rel=1e-4)
    assert rayx.export(tmp_path / "s", tmp_path / "m.pt2").members == len(expected.selection)
    with pytest.raises(InputError, match="chosen by test_accuracy"):
        rayx.export(tmp_path / "s", tmp_path / "c.pt2", top=1, metric="test_accuracy", coverage=0.9)
