"""A tiny run of each kind, written once in format 1 and never again, must stay readable."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import rayx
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


@pytest.mark.parametrize(("kind", "budget"), [("coverage", 18), ("nes", 6)])
@pytest.mark.slow
def test_it_is_extended_and_keeps_what_it_had(kind, budget, ray_session, tmp_path):
    run = shutil.copytree(RUNS / kind, tmp_path / "run")
    images = {name: (x.reshape(-1, 1, 2, 3), y) for name, (x, y) in DATA.items()}
    given = {"data": images} if kind == "nes" else {"data": DATA, "model": build}
    rayx.resume(run, budget=budget, evaluators=1, **given)
    before, after = (rayx.open_run(each).trials["val_loss"] for each in (RUNS / kind, run))
    assert len(after) >= budget and after[: len(before)].equals(before)


def test_an_early_search_is_extended_and_given_a_head(ray_session, tmp_path):
    run = shutil.copytree(RUNS / "rashomon", tmp_path / "run")
    assert rayx.resume(run, model=build, data=DATA, budget=12, evaluators=1).evaluations == 12
    assert rayx.uncertainty(run, DATA, model=build).heads == 1
    assert "hcm" in rayx.analyze(run).uncertainty["scores"]
