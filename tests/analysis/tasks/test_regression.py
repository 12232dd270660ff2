"""Regression from a file to predictions, against plain computations."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from ray import tune
from scipy.stats import norm, spearmanr
from torch import nn

import rayx
from rayx.models.builtin import MLP
from rayx.runs import RunWriter


def houses(count, seed=0):
    """Prices whose noise grows with the size."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"size": random.uniform(30, 200, count), "age": random.uniform(0, 80, count)}
    )
    table["town"] = random.choice(["a", "b"], count)
    worth = 3000 * table["size"] - 20 * (table["age"] - 40) ** 2 + 50_000 * (table["town"] == "b")
    return table.assign(price=(worth + random.normal(0, 200 * table["size"])).round(-2))


HOUSES, NEW = houses(900), houses(1000, seed=1)
TRUE_RMSE = np.sqrt(np.mean((200 * NEW["size"]) ** 2))
ONE = {"evaluators": 1}


def predicted(run, data, folder, **options):
    summary = rayx.predict(run, data, folder / "p.csv", **options)
    return pd.read_csv(folder / "p.csv"), summary


def held_out(run, split="test"):
    return HOUSES.iloc[rayx.open_run(run).record.samples(split)["row"]]


@pytest.fixture(scope="module")
def priced(tmp_path_factory):
    folder = tmp_path_factory.mktemp("priced")
    HOUSES.to_csv(folder / "houses.csv", index=False)
    return rayx.train("mlp", folder / "houses.csv", folder / "run", label="price")


def test_the_default_model_finds_the_price_and_its_noise(priced, tmp_path):
    assert priced.task == "regression" and "taken to be regression" in priced.notices[0]
    table, summary = predicted(priced.out, NEW, tmp_path)
    errors = table["prediction"] - NEW["price"]
    assert summary.rmse == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-4)
    assert summary.rmse < 1.15 * TRUE_RMSE and summary.accuracy is None
    assert summary.nll == pytest.approx(-norm.logpdf(errors, 0, table["sigma"]).mean(), rel=1e-4)
    assert np.mean(errors.abs() < 2 * table["sigma"]) == pytest.approx(0.954, abs=0.04)
    assert spearmanr(table["sigma"], NEW["size"]).statistic > 0.8
    assert table["label"].tolist() == NEW["price"].tolist() and summary.score == "sigma"
    assert "label" not in predicted(priced.out, NEW.drop(columns="price"), tmp_path)[0]


@pytest.mark.parametrize("head", ["auto", "squared", "hcm"])
def test_each_head_is_trained_analyzed_and_exported_in_the_targets_unit(head, priced, tmp_path):
    trained = (
        priced
        if head == "auto"
        else rayx.train("mlp", HOUSES, tmp_path / "run", label="price", head=head)
    )
    test, run = held_out(trained.out), rayx.open_run(trained.out)
    table, _ = predicted(trained.out, test, tmp_path)
    assert np.allclose(table[["prediction", "sigma"]], run.reference.outputs()[:, 0], rtol=1e-3)
    assert trained.test_rmse < 1.3 * TRUE_RMSE
    if head == "squared":
        assert trained.val_loss == pytest.approx(trained.val_rmse**2)
        assert np.allclose(table["sigma"], trained.val_rmse, rtol=1e-4)
    scores = rayx.analyze(trained.out, report=tmp_path / "r.html").uncertainty["scores"]
    errors = (table["prediction"] - test["price"].to_numpy()).abs()
    assert scores["hcm"]["spearman"] == pytest.approx(
        spearmanr(table["u"], errors).statistic, abs=0.01
    )
    rayx.export(trained.out, tmp_path / "m.pt2")
    towns = run.manifest["model"]["schema"]["categories"]["town"]
    rows = torch.tensor(test.assign(town=test["town"].map(towns.index)).to_numpy(np.float32)[:, :3])
    returned = torch.export.load(tmp_path / "m.pt2").module()(rows)
    assert np.allclose(returned[:, 0], table["prediction"], rtol=1e-3)
    assert head == "squared" or np.allclose((returned[:, 1] / 2).exp(), table["sigma"], rtol=1e-2)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "coverage", "budget": 30},
        {"method": "diverse", "budget": 10, "threshold": 400_000},
        {"method": "gaussian-dropout", "budget": 8, "tolerance": 2000},
        {"method": "awp", "budget": 2, "tolerance": 2000},
        {"method": "retrain", "budget": 2, "tolerance": 2000, "epsilon": 1, "epochs": 40},
    ],
    ids=lambda options: options["method"],
)
@pytest.mark.slow
def test_every_rashomon_method(options, priced, ray_session, tmp_path):
    found = rayx.rashomon("mlp", HOUSES, tmp_path / "run", weights=priced.out, **ONE, **options)
    run = rayx.open_run(found.out)
    own, val = run.reference.outputs()[:, 0, 0], held_out(found.out, "val")["price"]
    members = np.array([member.outputs()[:, 0, 0] for member in run.members])
    if "threshold" in options:
        changed = (members > 400_000) != (own > 400_000)
    else:
        changed = np.abs(members - own) > options.get("tolerance", priced.val_rmse)
    assert (found.ambiguity, found.discrepancy) == (changed.any(0).mean(), changed.mean(1).max())
    assert found.ambiguity > 0 and found.capacity is None
    assert found.vpr == pytest.approx(np.ptp([own, *members], axis=0).mean(), rel=1e-4)
    limit = priced.val_loss + np.log(1 + options.get("epsilon", 0.05)) / 2
    assert found.val_loss_limit == pytest.approx(limit)
    assert (
        max(-norm.logpdf(val, *m.outputs("val")[:, 0].T).mean() for m in run.members) < limit + 1e-5
    )
    table, _ = predicted(found.out, held_out(found.out), tmp_path, member=0)
    assert np.allclose(table["prediction"], members[0], rtol=1e-3)
    rayx.analyze(found.out, report=tmp_path / "r.html", export_samples=tmp_path / "s.csv")
    assert pd.read_csv(tmp_path / "s.csv")["disagreeing"].tolist() == changed.sum(0).tolist()


def two_targets(count, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 3)).astype(np.float32)
    y = np.stack([1000 + 200 * x[:, 0], 0.01 * x[:, 1] ** 2], 1)
    return x, y + random.normal(0, [20, 0.002], y.shape)


def own_model():
    return nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 2))


TWO = {name: two_targets(300, seed) for seed, name in enumerate(("train", "val", "test"))}


@pytest.mark.slow
def test_a_users_own_model_of_two_targets_is_searched_resumed_and_exported(ray_session, tmp_path):
    trained = rayx.train(own_model, TWO, tmp_path / "t", lr=0.01)
    assert trained.test_rmse_0 < 30 and trained.test_rmse_1 < 0.004
    model, (x, y) = own_model(), TWO["val"]
    model.load_state_dict(safetensors.torch.load_file(trained.weights))
    found = rayx.rashomon(model, TWO, tmp_path / "r", budget=20, **ONE)

    def loss(network):
        return np.mean(
            (network(torch.tensor(x)).detach().numpy() - y) ** 2 / TWO["train"][1].var(0)
        )

    assert found.val_loss_limit == pytest.approx(1.05 * loss(model), rel=1e-4)
    rayx.export(found.out, tmp_path / "m.safetensors", member=3, model=own_model)
    member = own_model()
    member.load_state_dict(safetensors.torch.load_file(tmp_path / "m.safetensors"))
    assert loss(member) == pytest.approx(rayx.open_run(found.out).members[3].val_loss, rel=1e-3)
    table, _ = predicted(found.out, x, tmp_path, model=own_model, member=3)
    expected = member(torch.tensor(x)).detach()
    assert np.allclose(table[["prediction_0", "prediction_1"]], expected, rtol=1e-3, atol=1e-5)
    assert np.allclose(table["prediction"].map(json.loads).tolist(), expected, rtol=1e-3, atol=1e-5)
    shutil.copytree(
        found.out, tmp_path / "cut", ignore=shutil.ignore_patterns("summary.json", "000001")
    )
    assert rayx.resume(tmp_path / "cut", model=model, data=TWO, **ONE).vpr == found.vpr


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda: MLP((3,), 3), {}, r"3 outputs for 2 targets"),
        (lambda: MLP((3,), 4), {}, "with --head gaussian"),
        (own_model, {}, r"chance level.*RMSE"),
        ("mlp", {"threshold": 3}, "needs a single target"),
        ("mlp", {"tolerance": 3}, "for each target, and the data has 2"),
        ("mlp", {"class_weight": "balanced"}, "are for classes"),
        ("mlp", {"within": "accuracy=0.01"}, "has no accuracy"),
    ],
)
def test_what_does_not_suit_regression_is_refused(model, options, message, tmp_path):
    with pytest.raises(rayx.InputError, match=message):
        rayx.rashomon(model, TWO, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_sweep_of_heads_forms_an_ensemble(ray_session, tmp_path):
    spec = {"model": "mlp", "data": HOUSES, "train": {"label": "price"}, "k": 1, "r": 2}
    spec |= {"metric": "test_rmse", "mode": "min", "config": {"epochs": 15}}
    rayx.sweep(
        spec | {"contenders": {h: {"head": h} for h in ("squared", "gaussian")}}, tmp_path, **ONE
    )
    record, found = rayx.open_run(tmp_path).record, rayx.analyze(tmp_path, order=1).ensemble
    mean, sigma = np.moveaxis(record.outputs("test")[:][:, :, 0], 2, 0)
    y = held_out(tmp_path)["price"].to_numpy()
    assert record.trials["test_rmse"].tolist() == pytest.approx(np.sqrt(((mean - y) ** 2).mean(1)))
    assert found.test["mixture"]["nll"] == pytest.approx(
        -np.log(norm.pdf(y, mean, sigma).mean(0)).mean()
    )


@pytest.mark.slow
def test_nes_searches_mlps_on_a_table(ray_session, tmp_path):
    sizes = {"budget": 6, "ensemble_size": 2, "proxy_epochs": 5, "final_epochs": 30}
    found = rayx.nes(HOUSES, tmp_path / "run", label="price", **sizes, **ONE)
    assert found.space == "mlp" and found.test_rmse < 1.3 * TRUE_RMSE
    _, summary = predicted(found.out, held_out(found.out), tmp_path)
    assert summary.rmse == pytest.approx(found.test_rmse, rel=1e-3)
    assert rayx.analyze(found.out, report=tmp_path / "r.html").nes["r"] == found.r


def logs_a_sigma(config):
    y = np.linspace(0, 9, 50)
    for split in ("val", "test"):
        rayx.log_predictions(y + config["bias"], y, split, sigma=2)
    tune.report({"loss": 0})


def test_a_users_own_trials_log_predictions_with_a_sigma(ray_session, tmp_path):
    spec = {"trainable": logs_a_sigma, "metric": "loss", "mode": "min", "k": 1, "r": 1}
    rayx.sweep(spec | {"contenders": {"a": {"bias": -1}, "b": {"bias": 3}}}, tmp_path, **ONE)
    found = rayx.analyze(tmp_path, order=0).ensemble.test["ensemble"]
    assert (found["rmse"], found["nll"]) == pytest.approx((1, -norm.logpdf(1, 0, 2)), rel=1e-5)


def test_regression_trials_as_the_first_release_stored_them_are_read(tmp_path):
    y = np.random.default_rng(0).normal(size=(200, 1)).astype(np.float32)
    arrays = {
        "targets": y,
        "prediction": 0 * y,
        "sigma": 0 * y + 1,
        "hcm": np.c_[0 * y + 1, 1 + abs(y)],
    }
    with RunWriter(tmp_path) as writer:
        writer.begin("sweep", {"settings": {"compare": []}})
        stored = {
            f"{s}_{name}": {0: values} for s in ("val", "test") for name, values in arrays.items()
        }
        writer.add_shard([{"trial": 0}], stored)
    found = rayx.analyze(tmp_path).uncertainty
    assert (found["recommended"], found["scores"]["hcm"]["spearman"]) == ("hcm", pytest.approx(1))
    assert found["within_1_sigma"] == np.mean(abs(y) <= 1) and found["flagged"] == 0.05
    assert found["trials"][0]["rmse"] == pytest.approx(np.sqrt(np.mean(y**2)))
