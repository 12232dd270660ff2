"""Exporting the trial, the checkpoint and the weights that a user chose, and one model for several.

The Tune folders are written as Tune writes them, so that the true weights are at hand.
"""

import json
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from ray import cloudpickle, tune
from safetensors.torch import load_file
from sklearn.datasets import load_breast_cancer, load_digits
from torch import nn
from typer.testing import CliRunner

import rayx
from rayx import InputError
from rayx.cli import app

cloudpickle.register_pickle_by_value(sys.modules[__name__])
IMAGES, LABELS = load_digits(return_X_y=True)
IMAGES = (15 * IMAGES).astype("u1").reshape(-1, 1, 8, 8)
ROWS = np.random.default_rng(0).permutation(1797).reshape(3, -1)
DATA = {
    name: (IMAGES[own], LABELS[own])
    for name, own in zip(("train", "val", "test"), ROWS, strict=True)
}
PREPARED = {"mean": 0.3, "std": 0.35}


def build(config):
    width = config["width"]
    return nn.Sequential(nn.Flatten(), nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 10))


def normalised(split):
    return (torch.tensor(DATA[split][0]) / 255 - 0.3) / 0.35


def loss_of(logits, split):
    return nn.functional.cross_entropy(torch.as_tensor(logits), torch.tensor(DATA[split][1])).item()


def write_trial(folder, config, states, losses):
    folder.mkdir(parents=True)
    reports = []
    for at, (state, loss) in enumerate(zip(states, losses, strict=True)):
        (checkpoint := folder / f"checkpoint_{at:06d}").mkdir()
        torch.save(state, checkpoint / "checkpoint.pt")
        about = {"trial_id": folder.name, "training_iteration": at + 1, "config": config}
        reports.append(about | {"loss": loss, "checkpoint_dir_name": checkpoint.name})
    (folder / "result.json").write_text("".join(json.dumps(own) + "\n" for own in reports))


def test_a_trial_its_best_epoch_and_its_average(tmp_path):
    curves, states = {"a": [0.5, 0.1, 0.4], "b": [0.6, 0.3, 0.2]}, {}
    for width, (name, losses) in enumerate(curves.items(), 5):
        config, averaged = {"width": width}, torch.optim.swa_utils.AveragedModel
        states[name] = [
            {"model": build(config).state_dict(), "ema": averaged(build(config)).state_dict()}
            for _ in losses
        ]
        write_trial(tmp_path / "exp" / name, config, states[name], losses)

    def exported(**options):
        file = tmp_path / "m.safetensors"
        rayx.export(tmp_path / "exp", file, model=build, overwrite=True, **options)
        return load_file(file)["1.weight"].tolist()

    assert exported(metric="loss") == states["b"][2]["model"]["1.weight"].tolist()
    assert exported(where="width=5") == states["a"][2]["model"]["1.weight"].tolist()
    assert exported(metric="loss", scope="best") == states["a"][1]["model"]["1.weight"].tolist()
    assert exported(where="trial=b", ema=True) == states["b"][2]["ema"]["module.1.weight"].tolist()
    (tmp_path / "exp/a/checkpoint_000001/checkpoint.pt").unlink()
    (tmp_path / "exp/a/checkpoint_000001").rmdir()
    assert exported(metric="loss", scope="best") == states["b"][2]["model"]["1.weight"].tolist()
    torch.save(states["b"][2]["model"], tmp_path / "exp/b/checkpoint_000002/checkpoint.pt")
    with pytest.raises(InputError, match="holds no moving average"):
        exported(where="trial=b", ema=True)


def trained(config, seed, start=None):
    torch.manual_seed(seed)
    model, labels = build(config), torch.tensor(DATA["train"][1])
    model.load_state_dict((start or model).state_dict())
    optimizer, inputs = torch.optim.Adam(model.parameters(), config["lr"]), normalised("train")
    for rows in torch.randint(len(labels), (250, 16)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs[rows]), labels[rows]).backward()
        optimizer.step()
    return model.requires_grad_(False)


def folder_of(models, configs, root):
    for at, (model, config) in enumerate(zip(models, configs, strict=True)):
        loss = loss_of(model(normalised("val")), "val")
        write_trial(root / f"t{at}", config, [model.state_dict()], [loss])
    return root


@pytest.fixture(scope="module")
def unlike(tmp_path_factory):
    configs = [{"width": width, "lr": 0.03} for width in (48, 56, 64, 72)]
    models = [trained(config, at) for at, config in enumerate(configs)]
    return models, folder_of(models, configs, tmp_path_factory.mktemp("unlike"))


def test_onnx_with_normalisation_and_a_frame_give_the_users_own_outputs(unlike, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    (models, folder), options = unlike, {"model": build, "where": "trial=t2", **PREPARED}
    rayx.export(folder, tmp_path / "m.onnx", val=DATA["val"], **options)
    own, session = models[2](normalised("test")), runtime.InferenceSession(tmp_path / "m.onnx")
    (found,) = session.run(None, {"inputs": (DATA["test"][0] / 255).astype("f4")})
    assert np.allclose(found, own, atol=1e-3)
    assert b"site-packages" not in (tmp_path / "m.onnx").read_bytes()
    table = rayx.predict(folder, DATA["test"], require="samples==599", **options)
    assert isinstance(table, pd.DataFrame) and table.attrs["passed"]
    assert np.allclose(table.filter(like="p_"), own.softmax(1), atol=1e-5)
    assert [file.name for file in tmp_path.iterdir()] == ["m.onnx"]
    with pytest.raises(InputError, match="apply to N × C × H × W images"):
        rayx.predict(folder, DATA["test"][0].reshape(-1, 64) / 255, **options)


def test_a_student_keeps_half_of_the_gain_of_unlike_trials(unlike, tmp_path):
    models, folder = unlike
    file, options = tmp_path / "m.pt2", {"model": build, "single": True, **PREPARED}
    found = rayx.export(folder, file, data=DATA, steps=500, **options).single
    program = torch.export.load(file).module()
    single = loss_of(program(torch.tensor(DATA["test"][0]) / 255), "test")
    best = min(models, key=lambda model: loss_of(model(normalised("val")), "val"))
    assert found["method"] == "student" and found["test"]["single"] == pytest.approx(single, 1e-3)
    assert found["test"]["best_member"] == pytest.approx(
        loss_of(best(normalised("test")), "test"), 1e-3
    )
    assert found["test"]["kept"] > 0.5
    assert [own.shape for own in program.parameters()] == [own.shape for own in best.parameters()]
    with pytest.raises(InputError, match="trains a student"):
        rayx.export(folder, tmp_path / "n.pt2", val=DATA["val"], **options)
    # On blank images it learns nothing of use.
    blank = DATA | {"train": (0 * DATA["train"][0] + 255, DATA["train"][1])}
    kept = rayx.export(folder, tmp_path / "k.safetensors", data=blank, steps=3, **options).single
    same = torch.equal(load_file(tmp_path / "k.safetensors")["1.weight"], best[1].weight)
    assert same == (kept["method"] == "best member")
    assert kept["val"]["single"] <= kept["val"]["best_member"]


def test_trials_from_one_start_make_a_soup(tmp_path):
    configs = [{"width": 64, "lr": 0.01}] * 4
    start = trained(configs[0] | {"lr": 0.003}, 0)
    models = {f"t{at}": trained(config, at, start) for at, config in enumerate(configs)}
    folder, file = folder_of(models.values(), configs, tmp_path / "exp"), tmp_path / "m.safetensors"
    found = rayx.export(folder, file, model=build, single=True, val=DATA["val"], **PREPARED).single
    assert found["method"] == "soup" and len(found["trials"]) > 1 and found["test"] is None
    mean = torch.stack([models[name][1].weight for name in found["trials"]]).mean(0)
    assert torch.allclose(load_file(file)["1.weight"], mean, atol=1e-6)


X, Y = load_breast_cancer(return_X_y=True)


def boosted(config, rounds=12, report=True):
    """A high rate overfits within a few rounds."""
    own = {"learning_rate": config["rate"], "verbosity": -1 if config["light"] else 0, "nthread": 1}
    if config["light"]:
        import lightgbm
        from ray.tune.integration.lightgbm import TuneReportCheckpointCallback

        callback = TuneReportCheckpointCallback({"loss": "valid_0-binary_logloss"})
        train, val = (lightgbm.Dataset(X[at::2], Y[at::2]) for at in (0, 1))
        own |= {"objective": "binary"}
        return lightgbm.train(own, train, rounds, [val], callbacks=[callback] * report)
    import xgboost
    from ray.tune.integration.xgboost import TuneReportCheckpointCallback

    callback = TuneReportCheckpointCallback({"loss": "val-logloss"})
    train, val = (xgboost.DMatrix(X[at::2], Y[at::2]) for at in (0, 1))
    own |= {"objective": "binary:logistic"}
    evaluated = {"evals": [(val, "val")], "verbose_eval": False}
    return xgboost.train(own, train, rounds, **evaluated, callbacks=[callback] * report)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_a_booster_of_tunes_own_callback_at_its_best_round(library, ray_session, tmp_path):
    module, light = pytest.importorskip(library), library == "lightgbm"
    results = tune.Tuner(
        lambda config: boosted(config) and None,
        param_space={"rate": tune.grid_search([0.01, 1.0]), "light": light},
        tune_config=tune.TuneConfig(reuse_actors=True, max_concurrent_trials=1),
        run_config=tune.RunConfig("exp", str(tmp_path), verbose=0),
    ).fit()
    best = results.get_best_result("loss", "min", "all")
    rounds = int(best.metrics_dataframe["loss"].argmin()) + 1
    file, inputs = tmp_path / ("m.txt" if light else "m.json"), X if light else module.DMatrix(X)
    for scope, count in (("best", rounds), ("last", 12)):
        words = ["--metric", "loss", "--scope", scope, "--out", str(file), "--overwrite"]
        said = CliRunner().invoke(app, ["export", str(tmp_path / "exp"), *words]).output
        assert f"after {count} rounds" in said and rounds < 12
        own = boosted(best.config, count, report=False).predict(inputs)
        assert np.allclose(module.Booster(model_file=str(file)).predict(inputs), own, atol=1e-6)
    with pytest.raises(InputError, match="are boosted trees"):
        rayx.export(tmp_path / "exp", tmp_path / "m.pt2", metric="loss")
