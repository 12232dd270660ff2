"""`rayx search` with several objectives, any scheduler, and Tune's callbacks."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from ray import cloudpickle, tune
from ray.tune import schedulers
from torch import nn

import rayx
from rayx import InputError

cloudpickle.register_pickle_by_value(sys.modules[__name__])
SPACE = {"width": tune.randint(1, 30), "lr": tune.loguniform(1e-3, 1)}
pytestmark = pytest.mark.usefixtures("ray_session")


def build(config):
    return nn.Sequential(nn.Linear(4, config["width"]), nn.Linear(config["width"], 2))


def scores(config):
    loss = 1 / config["width"] + abs(np.log10(config["lr"]) + 1) / 10
    return {"loss": loss, "size": 7 * config["width"] + 2}


def train(config):
    print("training a width of", config["width"])
    rayx.log_weights(build(config))
    tune.report(scores(config))


def curves_in(folder):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    read = events.EventAccumulator(str(folder)).Reload()
    return {tag: {e.step: e.value for e in read.Scalars(tag)} for tag in read.Tags()["scalars"]}


def test_the_front_is_searched_extended_and_chosen_from(tmp_path, capsys):
    options = {"metric": ["loss", "size"], "mode": "min,min", "constraints": ["size <= 150"]}
    rayx.search(train, SPACE, tmp_path / "s", budget=7, **options)
    found = rayx.search(
        train, SPACE, tmp_path / "s", budget=13, resume_if_exists=True, progress=True, **options
    )
    configs = rayx.read_trials(found.out).filter(like="config/").rename(columns=lambda c: c[7:])
    true = pd.DataFrame(map(scores, configs.to_dict("records"))).query("size <= 150")
    beaten = [((true <= own).all(axis=1) & (true < own).any(axis=1)).any() for own in true.values]
    wanted = true[~np.array(beaten)].sort_values("loss").index.tolist()
    assert [own["trial"] for own in found.front] == wanted and found.feasible == len(true)
    again = rayx.analyze(found.out)
    assert [own["trial"] for own in again.front] == wanted and again.ensemble is None
    assert [1, 29] in [own["range"] for own in again.importance]
    said = capsys.readouterr().err
    assert f"best loss {true['loss'].min():.4g}, size" in said
    assert all(f"training a width of {width}" in said for width in configs["width"])
    for name, where, trial in (
        ("best", None, wanted[0]),
        ("small", f"trial={wanted[-1]}", wanted[-1]),
    ):
        rayx.export(found.out, file := tmp_path / f"{name}.pt2", model=build, where=where)
        weights = torch.export.load(file).module().parameters()
        assert sum(own.numel() for own in weights) == true["size"][trial]
    curves = curves_in(tmp_path / "s" / "curves")
    assert list(curves["best/loss"]) == list(range(1, 14))
    assert curves["best/loss"][13] == pytest.approx(rayx.read_trials(found.out)["loss"].min())


def test_no_feasible_trial_and_a_missing_metric_are_said(tmp_path):
    found = rayx.search(train, SPACE, tmp_path / "a", constraints="size<5", budget=3)
    assert (found.best, found.feasible) == (None, 0)
    assert found.nearest["values"]["size"] == rayx.read_trials(found.out)["size"].min()
    with pytest.raises(InputError, match="no metric 'latency' in the trainable's reports"):
        rayx.search(train, SPACE, tmp_path / "b", constraints="latency<5", budget=40)
    assert len(rayx.read_trials(tmp_path / "b")) < 4
    with pytest.raises(InputError, match="one of Tune's, not a str"):
        rayx.search(train, SPACE, tmp_path / "c", scheduler="asha")


def stepwise(config):
    """It goes on from a checkpoint. Its score rises by `lr` at each step."""
    step, score = 0, 0.0
    if checkpoint := tune.get_checkpoint():
        step, score = map(float, Path(checkpoint.path, "state").read_text().split())
    while step < 4:
        step, score = step + 1, score + config["lr"]
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "state").write_text(f"{step} {score}")
            report = {"reward": score, "used": config["lr"], "step": step}
            tune.report(report, checkpoint=tune.Checkpoint.from_directory(folder))


def test_a_scheduler_that_pauses_trials(tmp_path):
    band = schedulers.HyperBandScheduler(max_t=4, reduction_factor=2)
    rayx.search(stepwise, SPACE, tmp_path, metric="reward", budget=6, scheduler=band)
    trials = rayx.read_trials(tmp_path)
    assert np.allclose(trials["reward"], trials["step"] * trials["config/lr"])
    assert trials["step"].min() < 4 == trials["step"][trials["config/lr"].idxmax()]


def test_the_best_config_under_pbt_is_the_one_that_the_trial_ended_with(tmp_path):
    pbt = schedulers.PopulationBasedTraining(
        "training_iteration",
        perturbation_interval=2,
        hyperparam_mutations={"lr": lambda: 5.0},
        resample_probability=1,
        quantile_fraction=0.5,
        synch=True,
    )
    found = rayx.search(stepwise, SPACE, tmp_path, metric="reward", budget=2, scheduler=pbt)
    trials = rayx.read_trials(tmp_path)
    assert (
        trials["config/lr"].tolist() == trials["used"].tolist() and found.best["config"]["lr"] == 5
    )


def test_mlflow_and_tensorboard_get_every_trial_and_no_token(tmp_path, monkeypatch):
    pytest.importorskip("mlflow")
    from ray.air.integrations.mlflow import MLflowLoggerCallback

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    callback = MLflowLoggerCallback(f"file://{tmp_path}/mlruns", experiment_name="mine")
    space = SPACE | {"token": "s3cr3t"}
    found = rayx.search(scores, space, "run", budget=3, callbacks=[callback])
    logged = rayx.analyze("mlruns", metric="loss")
    assert (logged.trials, logged.best["value"]) == (3, found.best["value"])
    assert logged.best["trial"] == f"trial-{found.best['trial']:06d}"
    (folder,) = tmp_path.glob(f"run/tune/*/{logged.best['trial']}")
    assert curves_in(folder)["ray/tune/loss"] == {1: pytest.approx(found.best["value"])}
    files = filter(Path.is_file, tmp_path.glob("run/**/*"))
    assert not [file for file in files if b"s3cr3t" in file.read_bytes()]


def test_a_search_in_rounds_has_one_curve(searched):
    trials, curves = rayx.read_trials(searched.out), curves_in(Path(searched.out, "curves"))
    assert len(steps := list(curves["best/val_loss"])) > 3 and steps[-1] == len(trials)
    assert curves["best/val_loss"][steps[-1]] == pytest.approx(trials["val_loss"].min())
    assert not list(Path(searched.out).glob("tune/**/events.*"))
