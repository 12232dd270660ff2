import json

import numpy as np
import pytest
import torch
from torch import nn

import rayx
from rayx.data import read_data
from rayx.nas import Graph
from support import blob_splits

BRIEF = {
    "budget": 6,
    "ensemble_size": 2,
    "proxy_epochs": 1,
    "final_epochs": 2,
    "final_width": 8,
    "evaluators": 1,
}


@pytest.fixture(scope="module")
def found(ray_session, tmp_path_factory):
    return rayx.nes(
        "digits", tmp_path_factory.mktemp("nes"), **BRIEF | {"budget": 12, "stop_early": False}
    )


def test_the_loaded_ensemble_gives_the_reported_figures(found):
    run, test = rayx.open_run(found.out), read_data("digits").splits["test"]
    inputs = run.preprocess(test.inputs)
    with torch.no_grad():
        log_probs = run.ensemble()(inputs)
        each = np.stack([member.load()(inputs).softmax(1) for member in run.members])
        assert np.allclose(run.ensemble(r=1)(inputs).exp(), each.mean(0), atol=1e-5)
    assert np.allclose(each[0], np.exp(run.members[0].log_probs()), atol=1e-4)
    assert float(nn.functional.nll_loss(log_probs, torch.tensor(test.labels))) == pytest.approx(
        found.test_nll, rel=1e-3
    )
    assert found.test_accuracy == np.mean(log_probs.argmax(1).numpy() == test.labels) > 0.8
    assert found.disagreement == pytest.approx(np.mean(each[0].argmax(1) != each[1].argmax(1)))
    true = each[:, np.arange(len(test)), test.labels]
    assert found.oracle_nll == pytest.approx(-np.log(true.max(0)).mean(), rel=1e-3)
    assert run.trials["stage"].tolist() == ["proxy"] * 10 + ["final"] * 2


def test_each_epoch_is_reported_and_tune_holds_no_arrays(found):
    folder = rayx.open_run(found.out).record.root.path + "/tune/attempt-1/trial-000011"
    with open(f"{folder}/result.json") as file:  # noqa: PTH123
        results = [json.loads(line) for line in file]
    assert [result["training_iteration"] for result in results] == [1, 2]
    assert results[1]["train_loss"] < results[0]["train_loss"]


def test_the_report_draws_the_cells_and_the_surrogates(found, tmp_path):
    analysis = rayx.analyze(found.out, report=tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert all(
        text in page for text in ("The cell of member", "diversity embedding", "accuracy surrogate")
    )
    assert analysis.ensemble.test["ensemble"]["nll"] == pytest.approx(found.test_nll)
    assert analysis.trials == 12


@pytest.mark.slow
def test_a_pool_is_not_trained_again(found, tmp_path):
    again = rayx.nes(
        "digits", tmp_path / "again", pool=found.out, method="nes-rs", seed=3, budget=10
    )
    trials = rayx.open_run(again.out).trials
    assert trials["reused"][trials["stage"] == "proxy"].all()
    assert "flatters a baseline" in again.notices[0]
    third = rayx.nes("digits", tmp_path / "third", pool=again.out, method="nes-rs")
    assert (third.reused, third.test_nll) == (10, pytest.approx(again.test_nll))
    assert not (tmp_path / "third" / "tune").exists()
    assert rayx.open_run(third.out).ensemble()(torch.rand(2, 1, 8, 8)).shape == (2, 10)
    with pytest.raises(rayx.InputError, match="epochs = 1, not 3"):
        rayx.nes("digits", tmp_path / "other", pool=found.out, proxy_epochs=3)
    with pytest.raises(rayx.InputError, match="other train data"):
        rayx.nes("digits", tmp_path / "other", pool=found.out, split_seed=1)


@pytest.mark.slow
def test_the_papers_preset_at_a_reduced_size(ray_session, tmp_path):
    small = {"proxy_width": 4, "proxy_depth": 1, "final_width": 8, "final_depth": 1}
    brief = {"proxy_epochs": 2, "final_epochs": 6, "budget": 15, "candidates": 500}
    found = rayx.nes("digits", tmp_path / "paper", preset="paper", **small, **brief)
    run = rayx.open_run(found.out)
    proxies, members = (run.trials[run.trials["stage"] == name] for name in ("proxy", "final"))
    assert (len(proxies), members["key"].nunique()) == (12, 3)
    assert not set(members["key"]) & set(proxies["key"])
    test = read_data("digits").splits["test"]
    with torch.no_grad():
        decided = run.ensemble()(run.preprocess(test.inputs)).argmax(1).numpy()
    assert np.mean(decided == test.labels) == found.test_accuracy > 0.3


class Stacks:
    """MLPs, written as their activations. Two of those never train."""

    NAMES = ("relu", "tanh", "gelu", "diverges", "huge")

    def sample(self, random):
        return " ".join(random.choice(self.NAMES, 2))

    def mutate(self, cell, random):
        return f"{cell.split()[0]} {random.choice(self.NAMES)}"

    def graph(self, cell):
        return Graph.of(["input", *cell.split(), "output"], [(0, 1), (1, 2), (2, 3)])

    def build(self, cell, shape, classes, size):
        first, second = map(Activation, cell.split())
        return nn.Sequential(
            nn.Linear(shape[0], size.width), first, second, nn.Linear(size.width, classes)
        )


class Activation(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.name = name

    def forward(self, x):
        if self.training and self.name == "huge":
            return torch.empty(2**60, dtype=torch.uint8)
        if self.training and self.name == "diverges":
            return x * torch.nan
        return getattr(nn.functional, self.name, torch.clone)(x)


def test_a_users_space_whose_failures_are_recorded(ray_session, tmp_path):
    found = rayx.nes(
        blob_splits(), tmp_path, space=Stacks, method="nes-rs", **BRIEF | {"budget": 40}
    )
    run = rayx.open_run(tmp_path)
    trials = run.trials[run.trials["stage"] == "proxy"]
    assert len(trials) == 25  # The space is used up.
    assert (trials["failure"].notna() == trials["cell"].str.contains("huge|diverges")).all()
    failures = trials.set_index("cell")["failure"]
    assert failures["relu diverges"] == "it diverged in epoch 1"
    assert "allocate" in failures["huge relu"]
    assert found.failed == 16
    assert run.ensemble(Stacks)(torch.rand(4, 6)).shape == (4, 3)
    with pytest.raises(rayx.InputError, match="your own space"):
        run.ensemble()


class Widths:
    """MLPs, written as their width."""

    CELLS = tuple(str(2**power) for power in range(1, 9))

    def sample(self, random):
        return str(random.choice(self.CELLS))

    def mutate(self, cell, random):
        return self.sample(random)

    def graph(self, cell):
        return Graph.of(["input", cell, "output"], [(0, 1), (1, 2)])

    def build(self, cell, shape, classes, size):
        return nn.Sequential(
            nn.Linear(shape[0], int(cell)), nn.ReLU(), nn.Linear(int(cell), classes)
        )


@pytest.mark.parametrize("zero_cost", [True, False])
def test_zero_cost_scores_start_the_search_at_the_larger_networks(zero_cost, ray_session, tmp_path):
    """The first four proxies are the better half of eight cells, which here are all that exist."""
    rayx.nes(blob_splits(), tmp_path, space=Widths, zero_cost=zero_cost, **BRIEF)
    first = set(rayx.open_run(tmp_path).trials["cell"][:4])
    assert len(first) == 4 and (first == {"32", "64", "128", "256"}) == zero_cost


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("digits", {"space": "dart"}, "Did you mean darts"),
        ("digits", {"budget": 4}, "needs at least 5"),
        ("digits", {"space": object}, "lacks the method sample"),
        (blob_splits(), {"space": "nb201"}, "take images"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(data, options, message, tmp_path):
    with pytest.raises(rayx.InputError, match=message):
        rayx.nes(data, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
