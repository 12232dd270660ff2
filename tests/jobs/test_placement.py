"""Wherever the work is done, the result is the same."""

import os
import shutil
import sys
import time

import numpy as np
import pandas as pd
import pytest
import torch
from ray import cloudpickle
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from torch import nn

import rayx
from rayx.data.loans import synthetic_loans
from rayx.jobs.forecast import seconds_of

cloudpickle.register_pickle_by_value(sys.modules[__name__])
TIMES = ["eval_started", "eval_seconds", "evaluator", "time_total_s"]


def trials(summary):
    table = rayx.open_run(summary.out).trials.sort_values("trial", ignore_index=True)
    return table.drop(columns=TIMES, errors="ignore").sort_index(axis=1)


def test_a_small_search_needs_no_ray_and_finds_what_the_pool_does(searched, trained, tmp_path):
    here = rayx.rashomon("mlp", "digits", tmp_path, weights=trained, budget=80, sigma=0.05)
    assert (here.evaluators, here.ambiguity) == (0, searched.ambiguity)
    assert not (tmp_path / "tune").exists()
    pd.testing.assert_frame_equal(trials(here), trials(searched))


def test_small_trainings_end_as_on_the_pool(ray_session, tmp_path):
    x, y = load_digits(return_X_y=True)
    data = (x / 16).astype("f4"), y
    brief = {"budget": 6, "ensemble_size": 2, "proxy_epochs": 1, "final_epochs": 1}
    spec = {"model": "mlp", "data": data, "metric": "val_loss", "mode": "min", "k": 2, "r": 1}
    spec["contenders"] = {name: {"lr": {"uniform": [1e-3, 3e-3]}, "epochs": 2} for name in "ab"}
    for name, job in {
        "nes": lambda out, **more: rayx.nes(data, out, method="nes-re", **brief, **more),
        "sweep": lambda out, **more: rayx.sweep(spec, out, keep_weights=True, **more),
    }.items():
        here, there = job(tmp_path / name), job(tmp_path / f"{name}-pool", evaluators=2)
        assert rayx.open_run(here.out).summary.evaluators <= 1
        assert not list((tmp_path / name).glob("tune/*/experiment_state*"))
        pd.testing.assert_frame_equal(trials(here), trials(there))
        pd.testing.assert_frame_equal(*(rayx.predict(own.out, data) for own in (here, there)))
    early = [rayx.defend(own.out, compare=("a", "b"), at=1, kappa=2, r=1) for own in (here, there)]
    assert early[0].means == early[1].means


class Noting(nn.Module):
    """Notes the process that runs its first layers, and on how many samples."""

    def __init__(self, folder):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(1, 512, 3, padding=1), nn.ReLU(), nn.MaxPool2d(4))
        self.last, self._folder = nn.Linear(2048, 10), folder

    def forward(self, x):
        with open(f"{self._folder}/{os.getpid()}.count", "a") as file:  # noqa: PTH123
            file.write(f"{len(x)}\n")
        return self.last(self.first(x).flatten(1))


def test_fixed_layers_run_on_the_evaluators(ray_session, tmp_path):
    weights = rayx.train(Noting(tmp_path), "digits", tmp_path / "net", epochs=2, post_hoc=False).out

    def search(name, **options):
        for file in tmp_path.glob("*.count"):
            file.unlink()
        given = {"weights": weights, "depth": 0, "budget": 20, "post_hoc": False}
        found = rayx.rashomon(Noting(tmp_path), "digits", tmp_path / name, **given, **options)
        counts = {f.stem: sum(map(int, f.read_text().split())) for f in tmp_path.glob("*.count")}
        return found, counts.pop(str(os.getpid())), sum(counts.values())

    (here, alone, none), (there, left, spread) = search("here"), search("there", evaluators=2)
    assert none == 0 and spread >= 1300 and alone - left == spread
    pd.testing.assert_frame_equal(trials(here), trials(there))


LOANS = synthetic_loans()
NUMBERS = ["age", "income", "debt"]


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    known = LOANS[:3000].assign(split=["train", "val", "test"] * 1000)
    train = known.query("split == 'train'")
    forest = RandomForestClassifier(5, min_samples_leaf=20, random_state=0)
    forest.fit(train[NUMBERS], train["outcome"])
    columns = {"label": "outcome", "split_column": "split", "protected": "sex"}
    return forest, rayx.audit(forest, known, tmp_path_factory.mktemp("a"), refits=3, **columns).out


def test_parquet_on_ray_data_gives_the_rows_and_the_summary_of_a_laptop(
    audited, ray_session, tmp_path
):
    (forest, run), new = audited, pd.concat([LOANS[3000:]] * 3, ignore_index=True)
    new.to_parquet(tmp_path / "whole.parquet")
    (tmp_path / "parts").mkdir()
    for name, part in (("a", new[:40_000]), ("b", new[40_000:])):
        part.to_parquet(tmp_path / "parts" / f"{name}.parquet", row_group_size=9000)
    options = {"model": forest, "coverage": 0.9, "by": "sex", "max_error": 0.2}
    laptop = rayx.predict(run, tmp_path / "whole.parquet", **options)
    assert laptop["prediction"].tolist() == forest.predict(new[NUMBERS]).tolist()
    for more in ({}, {"evaluators": 2}):
        found = rayx.predict(run, tmp_path / "parts", tmp_path / "out.parquet", **options, **more)
        pd.testing.assert_frame_equal(pd.read_parquet(found.out), laptop)
        for key in ("samples", "flagged", "unfamiliar", "unstable", "drift", "review", "notices"):
            assert found[key] == laptop.attrs[key]
        assert found.coverage["classes"] == laptop.attrs["coverage"]["classes"]
        assert found.nll == pytest.approx(laptop.attrs["nll"])
    new.assign(income=np.where(new.index == 50_000, "n0ne", new["income"].astype(str))).to_parquet(
        tmp_path / "bad.parquet"
    )
    with pytest.raises(rayx.InputError, match="income"):
        rayx.predict(
            run, tmp_path / "bad.parquet", tmp_path / "no.parquet", model=forest, evaluators=2
        )
    assert not list(tmp_path.glob("*no.parquet*"))
    with pytest.raises(rayx.InputError, match="must be a Parquet"):
        rayx.predict(run, new, model=forest, evaluators=2)


def test_a_worker_of_predict_needs_no_file_of_the_run(tmp_path, monkeypatch):
    """The run is gone by the time that the work is unpacked, as on a node with another disk."""
    from rayx import deploying
    from rayx.trainables.shipping import Package

    given = {"label": "outcome", "id_column": "applicant", "epochs": 2, "budget": 20}
    run = rayx.rashomon("mlp", LOANS[:2000], tmp_path / "run", **given).out
    LOANS[2000:2500].to_parquet(file := tmp_path / "new.parquet")
    laptop = rayx.predict(run, file, coverage=0.9)

    def elsewhere(rows, groups):
        package = Package.of(rows)
        shutil.move(run, tmp_path / "away")
        with torch.no_grad():
            done = [package.open()(part) for part in groups[0].parts(200)]
        shutil.move(tmp_path / "away", run)
        return done

    monkeypatch.setattr(deploying, "_mapper", lambda *_: elsewhere)
    pd.testing.assert_frame_equal(rayx.predict(run, file, coverage=0.9), laptop)


def test_waiting_for_a_core_does_not_make_work_look_large():
    assert seconds_of(time.sleep, 0.5) < 0.25
