"""Models with nothing to modulate, against closed forms, SciPy and published figures."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from scipy.optimize import minimize
from scipy.special import expit, log_softmax
from torch import nn

import rayx
from rayx.commands.contest.witnesses import furthest
from support import blob_splits


def linear(coefficients):
    """From (outputs, features and then the bias)."""
    model = nn.Linear(coefficients.shape[1] - 1, len(coefficients))
    model.load_state_dict(
        {"weight": torch.tensor(coefficients[:, :-1]), "bias": torch.tensor(coefficients[:, -1])}
    )
    return model


def with_ones(x):
    return np.c_[x, np.ones(len(x))]


def in_sample(x, y):
    return dict.fromkeys(("train", "val", "test"), (x, y))


def test_least_squares_has_its_closed_form(tmp_path):
    """Moving a prediction by m costs m² / (n·leverage) in mean squared error."""
    random = np.random.default_rng(0)
    x = (random.normal(size=(200, 4)) * [1, 100, 0.01, 3] + 5).astype("f")
    y = (x @ [1, 0.01, 30, 0] + random.normal(size=200)).astype("f")
    design = with_ones(x)
    fit = np.linalg.lstsq(design, y)[0]
    found = rayx.contest(linear(fit[None]), in_sample(x, y), tmp_path, tolerance=0.5, limit=40)
    ease = 200 * np.diag(design @ np.linalg.pinv(design))[:40]
    loss, cases = np.mean((design @ fit - y) ** 2), rayx.open_run(tmp_path).cases
    assert found.exact
    assert cases["flip_cost"].to_numpy() == pytest.approx(0.5**2 / ease / loss, rel=3e-3)
    assert cases["viable_range"].to_numpy() == pytest.approx(
        2 * np.sqrt(0.05 * loss * ease), rel=4e-3
    )


def test_three_classes_agree_with_scipy(tmp_path):
    x, y = blob_splits()["train"]
    design = with_ones(x)

    def loss(flat):
        return -log_softmax(design @ flat.reshape(3, -1).T, 1)[range(len(y)), y].mean()

    fit = minimize(loss, np.zeros(21), tol=1e-9).x
    model = linear(fit.reshape(3, -1))
    assert rayx.contest(model, in_sample(x, y), tmp_path, limit=8).exact
    run = rayx.open_run(tmp_path)
    for case, row in zip(design, run.cases.itertuples(), strict=False):
        costs = []
        for rival in {0, 1, 2} - {row.prediction}:
            lead = np.outer(np.eye(3)[rival] - np.eye(3)[row.prediction], case).ravel()
            constraint = {"type": "ineq", "fun": lead.dot}
            costs.append(minimize(loss, fit, constraints=constraint, tol=1e-11).fun / loss(fit) - 1)
        assert row.flip_cost == pytest.approx(min(costs), rel=2e-3, abs=1e-5)
    rayx.export(tmp_path, tmp_path / "w.safetensors", member=row.member, model=model)
    model.load_state_dict(load_file(tmp_path / "w.safetensors"))
    assert model(torch.tensor(x))[7].argmax() == row.rival


@pytest.mark.slow
def test_compas_meets_the_exact_figures(outside_data, tmp_path):
    """Marx, Calmon and Ustun's coding, whose columns are collinear, by Newton's method."""
    file = outside_data / "tables/compas-arrest-marx.csv"
    table = pd.read_csv(file)
    design, y = with_ones(table.drop(columns="arrest").to_numpy()), table["arrest"].to_numpy() == 1
    fit = np.zeros(design.shape[1])
    for _ in range(25):
        p = expit(design @ fit)
        fit += np.linalg.lstsq(design.T * (p * (1 - p)) @ design, design.T @ (y - p), 1e-10)[0]
    options = {"val": file, "test": file, "label": "arrest", "epsilon": 0.01, "keep": 0}
    found = rayx.contest(linear(fit[None]), file, tmp_path, **options)
    curve = dict(zip(*found.curve.values(), strict=True))
    assert found.cases == 6172
    assert [curve[epsilon] for epsilon in (0.001, 0.005, 0.01, 0.05)] == pytest.approx(
        [0.2477, 0.4671, 0.5813, 0.9877], abs=0.003
    )
    assert found.vpr == pytest.approx(0.350, abs=0.005)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(2, 8, batch_first=True), nn.Linear(8, 3)

    def forward(self, x):
        return self.head(self.lstm(x.view(-1, 3, 2))[0][:, -1]).log_softmax(1)


@pytest.mark.slow
def test_an_lstm_is_contested_and_searched(ray_session, tmp_path):
    data = blob_splits()
    weights = rayx.train(Recurrent, data, tmp_path / "model", epochs=15, lr=0.03).out
    found = rayx.contest(Recurrent, data, tmp_path / "contest", weights=weights, limit=4)
    run, x = rayx.open_run(found.out), torch.tensor(data["test"][0])
    assert not found.exact
    for at, row in enumerate(run.cases.itertuples()):
        assert (
            run.members[row.member].load(Recurrent)(x)[at].argmax() == row.rival != row.prediction
        )
    searched = rayx.rashomon(Recurrent, data, tmp_path / "search", weights=weights, budget=10)
    member = rayx.open_run(searched.out).members[0]
    assert searched.ambiguity > 0
    assert member.load(Recurrent)(x).detach().numpy() == pytest.approx(member.log_probs(), abs=1e-4)


@given(st.floats(0.05, 20), st.floats(1, 4), st.floats(-0.5, 0.5))
def test_the_line_search_ends_just_inside_the_bound(scale, power, slope):
    def share(factor):
        return (scale * factor) ** (power + 0.5) + slope * scale * factor

    assert 0.995 <= share(furthest(share, np.nan, 12, 0.995)) <= 1
