"""A contest is exact only for a linear model whose problems were solved."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import rayx
import stored
from rayx.commands.contest import solver

RUNS = Path(__file__).parents[2] / "runs" / "format-1"
DATA = stored.arrays("classification")


class Behind(nn.Module):
    """A dense layer behind a step that has no parameters."""

    def __init__(self, step, bias=True):
        super().__init__()
        self.step, self.layer = step, nn.Linear(3, 1, bias)
        self.layer.weight.data = torch.tensor([[3.0, 0.2, -0.1]])
        if bias:
            self.layer.bias.data.zero_()

    def forward(self, x):
        return self.layer(self.step(x))


def contest(model, out, data=DATA, **options):
    return rayx.contest(model, data, out, limit=2, ranges=False, **options)


@pytest.mark.parametrize(
    ("step", "linear"),
    [(lambda x: (x - 0.1) / 2, True), (torch.tanh, False)],
    ids=["scaled", "tanh"],
)
def test_a_step_without_parameters_may_scale_but_not_bend(step, linear, tmp_path):
    assert contest(Behind(step), tmp_path).exact is linear
    assert ("is linear" in " ".join(rayx.analyze(tmp_path).findings)) is linear


def test_the_last_layer_of_a_network_is_not_exact(tmp_path):
    weights = RUNS / "contest-last-layer" / "weights.safetensors"
    assert contest(stored.network, tmp_path, weights=weights, depth=0).exact is False
    assert "is linear" not in " ".join(rayx.analyze(tmp_path).findings)


def test_a_solver_that_is_cut_short_is_not_exact(tmp_path, monkeypatch):
    monkeypatch.setattr(solver, "_MOST_ITERATIONS", 0)
    found = contest(Behind(nn.Identity()), tmp_path)
    assert (found.no_witness, found.exact) == (0, False)


def test_a_case_without_a_witness_is_not_exact(tmp_path):
    """Without a bias, no weights move the output at the origin."""
    found = contest(Behind(nn.Identity(), bias=False), tmp_path, cases=np.zeros((1, 3), "f4"))
    assert (found.no_witness, found.exact) == (1, False)


def test_a_stored_run_keeps_the_claim_only_if_it_is_true(tmp_path):
    assert rayx.analyze(RUNS / "contest-pipeline").contest["exact"] is True
    run = shutil.copytree(RUNS / "contest-last-layer", tmp_path / "run")
    assert rayx.analyze(run).contest["exact"] is rayx.open_run(run).summary.exact is False
    for more in ({}, {"limit": 3}):
        assert rayx.resume(run, model=stored.network, data=DATA, **more).exact is False
