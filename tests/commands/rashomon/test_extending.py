"""The bound and the goal that CONTRIBUTING.md shows, each named by one line."""

import numpy as np
import pytest

import rayx
from rayx.analysis.bounds import BOUNDS
from rayx.commands.rashomon.goals import GOALS
from rayx.commands.rashomon.goals.goal import Goal
from rayx.commands.rashomon.objective import RashomonObjective
from rayx.commands.rashomon.settings import RashomonSettings
from rayx.core.bound import Bound
from rayx.data import read_data
from rayx.film.modulation import Direct
from rayx.film.sites import find_sites
from rayx.jobs.objective import Problem
from rayx.models.reference import example_inputs, fit, prepare
from support import blob_splits


class Brier(Bound):
    name = "brier"

    def each(self, outputs, targets):
        return ((np.exp(outputs) - np.eye(outputs.shape[1])[targets]) ** 2).sum(1)


class Lenient(Goal):
    def score(self, raw, measures, config):
        return float(raw.softmax(1)[:, 1].mean())


def test_a_new_bound_and_goal_judge_a_candidate(monkeypatch):
    monkeypatch.setitem(BOUNDS, "brier", Brier)
    monkeypatch.setitem(GOALS, "lenient", Lenient)
    settings = RashomonSettings.parse(within="brier=0.01", goal="lenient", epochs=5)
    reference = fit(prepare("mlp", read_data(blob_splits()), settings), settings, progress=False)
    splits, predictor = reference.splits, reference.predictor
    film = Direct(find_sites(predictor.model, example_inputs(splits.train, predictor.preprocess)))
    objective = RashomonObjective(Problem(predictor, film, splits, settings))
    own, far = (objective({"z": np.full(film.dim, size)}) for size in (0.0, -1.0))
    share = np.exp(predictor.outputs(splits.train.inputs))[:, 1].mean()
    assert np.isclose(own["log_fitness"], np.log(share), atol=1e-4)
    assert own["member"] and not far["member"] and far["val_brier"] > own["val_brier"] + 0.01


@pytest.mark.slow
def test_a_search_takes_the_other_ones_goal(ray_session, trained, tmp_path):
    options = {"weights": trained, "goal": "disagreement", "budget": 10, "evaluators": 1}
    assert rayx.rashomon("mlp", "digits", tmp_path, **options).members
    assert rayx.open_run(tmp_path).trials["goal_score"].gt(0).all()
