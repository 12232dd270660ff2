"""A tiny run of each kind, written once in format 1 and never again, must open and resume."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from ray import tune
from torch import nn

import rayx
import stored
from support import blobs

RUNS = Path(__file__).with_name("format-1")
DATA = {
    name: blobs(count, seed=seed)
    for seed, (name, count) in enumerate([("train", 300), ("val", 40), ("test", 40)])
}


def build():
    return nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3))


@pytest.mark.parametrize(
    ("kind", "trials"),
    {"train": 1, "rashomon": 6, "coverage": 12, "nes": 3, "sweep": 4, "optimize": 6}.items(),
)
def test_it_is_analyzed_to_what_it_recorded(kind, trials, tmp_path):
    found = rayx.analyze(RUNS / kind, report=tmp_path / "r.html")
    summary = rayx.open_run(RUNS / kind).summary
    assert found.trials == trials
    again = found.rashomon or found.nes or {}
    assert all(
        again[key] == pytest.approx(summary[key])
        for key in again.keys()
        & {"members" if found.rashomon else "r", "vpr", "capacity", "test_nll"}
    )
    assert [each.verdict for each in found.defenses] == [
        each["verdict"] for each in summary.get("defenses", [])
    ]


@pytest.mark.parametrize("kind", ["train", "rashomon", "coverage", "nes"])
def test_its_members_load_and_predict(kind, tmp_path):
    inputs, model = (
        (DATA["test"][0].reshape(-1, 1, 2, 3), None) if kind == "nes" else (DATA["test"][0], build)
    )
    member = rayx.open_run(RUNS / kind).members[0]
    assert np.allclose(
        member.load(model)(torch.tensor(inputs)).log_softmax(1).detach(),
        member.log_probs(),
        atol=1e-4,
    )
    assert rayx.predict(RUNS / kind, inputs, tmp_path / "p.csv", model=model).samples == 40


def test_an_early_search_is_extended_and_given_a_head(ray_session, tmp_path):
    run = shutil.copytree(RUNS / "rashomon", tmp_path / "run")
    assert rayx.resume(run, model=build, data=DATA, budget=12, evaluators=1).evaluations == 12
    assert rayx.uncertainty(run, DATA, model=build).heads == 1
    assert "hcm" in rayx.analyze(run).uncertainty["scores"]


TABLE = stored.loans()
ON_ARRAYS = {
    "contest-network": "classification",
    "contest-last-layer": "classification",
    "regression": "regression",
    "multilabel": "multilabel",
    "search": "classification",
}
ON_THE_TABLE = ["contest-trees", "contest-pipeline", "alternatives", "reliance"]


def inputs_of(kind):
    """The model as `predict` needs it again, and the data."""
    if kind in ON_ARRAYS:
        return stored.network, stored.arrays(ON_ARRAYS[kind])
    if kind == "contest-trees":
        pytest.importorskip("lightgbm")
    return None if kind == "contest-trees" else stored.pipeline(), TABLE


@pytest.mark.parametrize("kind", [*ON_ARRAYS, *ON_THE_TABLE])
def test_a_member_predicts_again_what_the_run_recorded(kind, tmp_path):
    (model, data), run = inputs_of(kind), rayx.open_run(RUNS / kind)
    assert rayx.analyze(RUNS / kind, report=tmp_path / "r.html").trials == len(run.trials)
    rayx.predict(RUNS / kind, data, tmp_path / "p.csv", model=model, member=0)
    written, recorded = pd.read_csv(tmp_path / "p.csv"), run.members[0].outputs("test")
    if kind == "regression":
        np.testing.assert_allclose(written["prediction"], recorded[:, 0, 0], atol=1e-4)
    else:
        probability = np.exp(recorded[..., 1]).reshape(len(written), -1)[:, -1]
        np.testing.assert_allclose(written["p_1"], probability, atol=1e-4)


@pytest.mark.parametrize(
    "kind", [kind for kind in [*ON_ARRAYS, *ON_THE_TABLE] if "contest" in kind]
)
def test_a_contest_gives_the_cases_that_it_wrote(kind):
    written, again = pd.read_csv(RUNS / kind / "cases.csv"), rayx.open_run(RUNS / kind).cases
    np.testing.assert_allclose(again["flip_cost"], written["flip_cost"], atol=1e-6)
    assert list(again["contested"]) == list(written["contested"])


@pytest.mark.parametrize("kind", ["contest-network", "contest-last-layer"])
def test_a_contest_takes_more_cases(kind, tmp_path):
    run, (model, data) = shutil.copytree(RUNS / kind, tmp_path / "run"), inputs_of(kind)
    assert rayx.resume(run, model=model, data=data, limit=5).cases == 5


@pytest.mark.parametrize("kind", ["contest-trees", "contest-pipeline"])
def test_members_that_ignored_the_models_constraints_are_not_handed_out(kind, tmp_path):
    """The trees are monotone, and the pipeline has no intercept."""
    run, (model, data) = shutil.copytree(RUNS / kind, tmp_path / "run"), inputs_of(kind)
    with pytest.raises(rayx.InputError, match="Run it again"):
        rayx.export(run, tmp_path / "member.joblib", model=model, member=0)
    with pytest.raises(rayx.InputError, match="Run it again"):
        rayx.resume(run, model=model, data=data, limit=5)


SWEEP = {
    "model": "mlp",
    "data": DATA,
    "metric": "val_loss",
    "mode": "min",
    "k": 1,
    "r": 2,
    "kappa": 2,
    "contenders": {"a": {"lr": 0.01, "epochs": 2}, "b": {"lr": 0.001, "epochs": 1}},
    "train": {"weight_decay": 1e-4, "class_weight": "none"},
}
BUDGETS = {"coverage": 18, "regression": 12, "multilabel": 12, "nes": 6, "sweep": 6, "search": 4}
NEVER_RESUMED = {"train", "optimize", "contest-trees", "contest-pipeline"}
RESUMED = sorted({run.name for run in RUNS.iterdir()} - NEVER_RESUMED)


def resume(run, **options):
    """With the code and the data that a run cannot hold."""
    if run.name == "sweep":
        return rayx.sweep(SWEEP, run, resume_if_exists=True, **options)
    if run.name == "search":
        space, options = (
            {"lr": tune.loguniform(1e-3, 0.1)},
            {"metric": "val_loss", "budget": 3} | options,
        )
        return rayx.search(stored.trainable, space, run, resume_if_exists=True, **options)
    if run.name == "nes":
        images = {name: (x.reshape(-1, 1, 2, 3), y) for name, (x, y) in DATA.items()}
        return rayx.resume(run, data=images, **options)
    model, data = (build, DATA) if run.name in ("rashomon", "coverage") else inputs_of(run.name)
    return rayx.resume(run, model=model, data=data, **options)


@pytest.mark.parametrize("kind", [kind for kind in RESUMED if kind != "alternatives"])
def test_a_finished_run_gives_its_summary_again(kind, tmp_path):
    run = shutil.copytree(RUNS / kind, tmp_path / kind)
    expected = json.loads((run / "summary.json").read_text())
    if "contest" in kind:  # Its notices are this call's, and a network's last layer is not exact.
        expected |= {"notices": [], "exact": False}
    again = json.loads(json.dumps(resume(run)))
    for before, now in zip(expected.pop("answers", ()), again.get("answers", ()), strict=True):
        assert now["divergence"] <= before.pop("divergence") and before.items() <= now.items()
    assert {key: again[key] for key in expected} == expected
    assert not (run / "attempts").exists()


def test_gaps_that_were_recorded_at_the_wrong_threshold_are_measured_again(tmp_path):
    """The run has a threshold of 0.3, and wrote its gaps at 0.5."""
    again = resume(shutil.copytree(RUNS / "alternatives", tmp_path / "alternatives"))
    test = TABLE[TABLE.split == "test"]
    selected = stored.pipeline().predict_proba(test[stored.INPUTS])[:, 1] > 0.3
    gap = abs(selected[test.young].mean() - selected[~test.young].mean())
    assert again.reference["parity_gap"] == pytest.approx(gap)
    assert again.outdated


@pytest.mark.parametrize("kind", BUDGETS)
def test_it_is_extended_and_keeps_what_it_had(kind, ray_session, tmp_path):
    run = shutil.copytree(RUNS / kind, tmp_path / kind)
    resume(run, budget=BUDGETS[kind], evaluators=1, cpus_per_evaluator=1)
    before, after = (rayx.open_run(each).trials["val_loss"] for each in (RUNS / kind, run))
    assert len(after) >= BUDGETS[kind] > len(before) and after[: len(before)].equals(before)
    assert after.notna().all()


def test_a_search_that_died_before_its_summary_ends_with_the_same_table(tmp_path):
    unfinished = shutil.ignore_patterns("summary.json", "reliance.csv")
    resume(run := shutil.copytree(RUNS / "reliance", tmp_path / "reliance", ignore=unfinished))
    again, written = (pd.read_csv(each / "reliance.csv") for each in (run, RUNS / "reliance"))
    pd.testing.assert_frame_equal(again[written.columns], written, atol=1e-5)


def test_a_stored_head_gives_the_u_that_its_run_recorded(tmp_path):
    (model, data), run = inputs_of("regression"), RUNS / "regression"
    rayx.predict(run, data, tmp_path / "p.csv", model=model, member=0)
    magnitude, length = np.load(run / "shards/000000/test_hcm.npy")[0].T
    u = pd.read_csv(tmp_path / "p.csv")["u"]
    np.testing.assert_allclose(u, magnitude * abs(length - 1), atol=1e-6)


@pytest.mark.parametrize("kind", ["contest-trees", "contest-pipeline"])
def test_its_stored_test_rows_say_what_is_unfamiliar(kind, tmp_path):
    run, (model, data) = shutil.copytree(RUNS / kind, tmp_path / "run"), inputs_of(kind)
    rows, out = data[data.split == "train"].drop(columns="split"), tmp_path / "p.csv"
    assert rayx.predict(run, rows, out, model=model).unfamiliar < 0.1 * len(rows)
    absurd = rayx.predict(run, rows.assign(debt=9e9), out, model=model)
    assert absurd.unfamiliar_columns == {"debt": len(rows)}
    assert [own["column"] for own in absurd.drift["columns"]] == ["debt"]

    (run / "samples/test_cells.parquet").unlink()
    blind = rayx.predict(run, rows, out, model=model)
    assert "unfamiliar" not in pd.read_csv(out)
    assert any("no row is judged as unfamiliar" in notice for notice in blind.notices)
    rayx.uncertainty(run, data, model=model)
    assert rayx.predict(run, rows.assign(debt=9e9), out, model=model).unfamiliar == len(rows)
