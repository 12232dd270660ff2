import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import binomtest
from torch import nn

import rayx
from rayx.analysis.multiplicity import witnesses
from rayx.analysis.proportions import wilson_interval
from rayx.analysis.tasks import Classification
from rayx.commands.rashomon.sensitivity import most_sensitive
from rayx.commands.rashomon.settings import RashomonSettings
from rayx.core.task import TEMPERATURE
from rayx.data import Preprocess, Split, read_data
from rayx.film import find_sites
from rayx.film.gradients import Curvature, Gradients
from rayx.film.modulation import Direct, Modulated
from rayx.models.predictor import Predictor
from support import blobs

TEST = read_data("digits").splits["test"]


@pytest.fixture(scope="module")
def covered(ray_session, trained, tmp_path_factory):
    return rayx.rashomon(
        "mlp",
        "digits",
        tmp_path_factory.mktemp("covered"),
        weights=trained,
        budget=80,
        evaluators=2,
    )


def test_coverage_is_the_default_and_finds_more_than_the_papers_search(covered, searched):
    assert (covered.method, searched.method) == ("coverage", "diverse")
    assert covered.ambiguity > 1.4 * searched.ambiguity and covered.members > 70
    run = rayx.open_run(covered.out)
    assert run.trials["val_loss"][run.trials["member"]].max() <= covered.val_loss_limit
    aimed = run.trials.dropna(subset="aim")
    flips = np.unpackbits(run.record.stack("train_flips").of(aimed["trial"])[:], axis=1)
    assert flips[np.arange(len(aimed)), aimed["aim"].astype(int)].mean() > 3 * flips[:, :200].mean()


def test_test_data_plays_no_part_and_a_resumed_search_is_the_same(covered, trained, tmp_path):
    other = (TEST.inputs[:50], TEST.labels[:50])
    rayx.rashomon(
        "mlp",
        "digits",
        tmp_path / "a",
        weights=trained,
        test=other,
        budget=20,
        cpus_per_evaluator=1,
        evaluators=1,
    )
    latents = rayx.open_run(covered.out).record.stack("z")[:]
    assert np.allclose(rayx.open_run(tmp_path / "a").record.stack("z")[:], latents[:20], atol=1e-4)
    shutil.copytree(
        covered.out, tmp_path / "b", ignore=shutil.ignore_patterns("summary.json", "00000[4-7]")
    )
    rayx.resume(tmp_path / "b", evaluators=1, cpus_per_evaluator=1)
    assert np.array_equal(rayx.open_run(tmp_path / "b").record.stack("z")[:], latents)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "gaussian-dropout"},
        {"method": "bernoulli-dropout", "dropout_on": "weights", "rate": "0.001,0.02"},
        {"method": "awp"},
        {"method": "retrain", "epsilon": 2, "epochs": 10},
    ],
)
def test_a_baselines_members_load_as_they_were_logged(options, ray_session, trained, tmp_path):
    found = rayx.rashomon(
        "mlp", "digits", tmp_path / "run", weights=trained, budget=6, evaluators=1, **options
    )
    run = rayx.open_run(found.out)
    member = run.members[-1]
    assert found.evaluations == 6 and not np.allclose(
        member.log_probs(), run.reference.log_probs(), atol=0.01
    )
    assert np.allclose(
        member.load()(torch.tensor(TEST.inputs)).log_softmax(1).detach(),
        member.log_probs(),
        atol=1e-3,
    )
    if options["method"] == "awp":
        place = int(member.sample), int(member.metrics["class"])
        assert member.log_probs()[place] > run.reference.log_probs()[place] + 0.1
    assert rayx.predict(found.out, "digits", tmp_path / "p.csv").contested == round(
        found.ambiguity * len(TEST)
    )
    assert (
        rayx.analyze(found.out, report=tmp_path / "r.html", ensemble=False).rashomon["members"]
        == found.members
    )


@pytest.mark.slow
def test_a_grid_runs_as_islands(ray_session, trained, tmp_path):
    grid = ["dim=2,5", "epsilon=0.02, 0.1"]
    found = rayx.rashomon(
        "mlp", "digits", tmp_path, weights=trained, grid=grid, budget=48, top_sites=2, evaluators=1
    )
    run = rayx.open_run(tmp_path)
    assert (found.method, found.epsilon, found.sites) == ("diverse", 0.1, 2)
    assert run.trials.groupby("island").size().tolist() == [12, 12, 16, 16]
    used = (run.record.stack("z")[:] != 0).sum(1)
    assert list(used) == [2 if variant < 2 else 5 for variant in run.trials["variant"]]
    (table,) = (
        section.parts[0]
        for section in rayx.analyze(tmp_path, ensemble=False).sections
        if section.title == "The grid"
    )
    assert [row[:2] for row in table.rows] == [(0.02, 2), (0.1, 2), (0.02, 5), (0.1, 5)]
    with pytest.raises(rayx.InputError, match="must read NAME=A,B"):
        RashomonSettings.parse(grid="speed=1")


def test_a_validation_set_that_is_too_small_is_pointed_out(covered, searched):
    for found in (covered, searched):
        run = rayx.open_run(found.out)
        member, labels = run.members[-1], run.record.labels("val")
        excess = (run.reference.log_probs("val") - member.log_probs("val"))[
            np.arange(len(labels)), labels
        ]
        assert member.val_excess_error == pytest.approx(excess.std() / len(labels) ** 0.5, rel=1e-3)
        error = np.median([member.val_excess_error for member in run.members])
        small = 2 * error > 0.05 * found.reference["val_loss"]
        assert any("validation set is small" in notice for notice in found.notices) == small


def test_groups_by_array_or_by_column(covered, tmp_path):
    parity = np.where(TEST.labels % 2, "odd", "=even")
    groups = rayx.analyze(
        covered.out, by=parity, ensemble=False, report=tmp_path / "r.html"
    ).rashomon["groups"]
    run = rayx.open_run(covered.out)
    contested = (run.record.stack("test_predicted")[:] != run.reference.log_probs().argmax(1)).any(
        0
    )
    assert {g["group"]: g["ambiguity"] for g in groups} == pd.Series(contested).groupby(
        parity
    ).mean().to_dict()
    every = pd.DataFrame({"x": 0, "Kind": "other"}, index=range(1797))
    every.loc[TEST.rows, "Kind"] = parity
    every.to_csv(tmp_path / "all.csv", sep=";", index=False)
    assert (
        rayx.analyze(covered.out, by=f"{tmp_path}/all.csv:kind", ensemble=False).rashomon["groups"]
        == groups
    )
    for count in (3, 2000):
        with pytest.raises(rayx.InputError, match=f"--by has {count:,} values"):
            rayx.analyze(covered.out, by=np.arange(count) % 2)


def test_intervals_and_witnesses_on_known_cases():
    assert wilson_interval(7, 40) == pytest.approx(
        tuple(binomtest(7, 40).proportion_ci(method="wilson")), abs=1e-6
    )
    changed = np.array(
        [[1, 1, 0, 0, 0, 0], [0, 1, 1, 1, 0, 0], [1, 0, 0, 0, 1, 0], [0, 0, 1, 0, 0, 0]], bool
    )
    assert witnesses(changed, 0.8, 9) == ([1, 2], [0.6, 1.0])


def small_problem():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 4), nn.Tanh(), nn.Linear(4, 3))
    split = Split.checked(*blobs(200), "train")
    return model, split, Direct(find_sites(model, torch.tensor(split.inputs)))


def test_the_curvature_is_the_gauss_newton_matrix():
    model, split, projection = small_problem()
    modulated, x = Modulated(model, projection.sites), torch.tensor(split.inputs)
    jacobian = torch.autograd.functional.jacobian(
        lambda z: modulated.follow(projection.film_of(z))(x), torch.zeros(8)
    )
    probs = (model(x) / TEMPERATURE).softmax(1).detach()
    exact = (
        torch.einsum(
            "sci,scd,sdj->ij",
            jacobian,
            probs.diag_embed() - probs[:, :, None] * probs[:, None],
            jacobian,
        )
        / 200
    )
    curvature = Curvature.estimate(
        Gradients(
            Predictor(model, Preprocess(), Classification()), projection, split, torch.device("cpu")
        ),
        8,
        0,
    )
    wanted = torch.linalg.solve(exact + 0.5 * exact.trace() / 8 * torch.eye(8), torch.ones(8))
    assert (curvature.solve(torch.ones(8), 0.5) - wanted).norm() < 0.15 * wanted.norm()


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.faint, self.loud, self.head = nn.Linear(6, 8), nn.Linear(6, 8), nn.Linear(8, 3)

    def forward(self, x):
        return self.head(0.01 * self.faint(x).relu() + self.loud(x).relu())


def test_the_site_that_matters_is_found(covered):
    model, split = Branches().eval(), small_problem()[1]
    sites = find_sites(model, torch.tensor(split.inputs))
    assert [
        site.name
        for site in most_sensitive(
            Predictor(model, Preprocess(), Classification()), sites, split, 1, 0
        )
    ] == ["loud"]
    assert [site["site"] for site in covered.sensitivity] == ["fc1", "fc2", "fc3"]
