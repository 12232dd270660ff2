import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

from rayx.analysis.tasks import Classification
from rayx.commands.rashomon.calibration import calibrate_sigma
from rayx.commands.rashomon.goals import Disagreement
from rayx.commands.rashomon.objective import log_fitness
from rayx.commands.rashomon.settings import RashomonSettings
from rayx.core.task import CandidateMetrics


@given(st.integers(0, 10**6), st.sampled_from([(2, None), (2, 0.2), (7, None)]), st.booleans())
def test_the_torch_measures_equal_their_numpy_twins(seed, task, weighted):
    (classes, threshold), random = task, np.random.default_rng(seed)
    reference, candidate = log_softmax(random.normal(0, 30, (2, 50, classes)), axis=2)
    labels = random.integers(classes, size=50)
    weights = random.uniform(0.5, 2, classes) if weighted else None
    own = Classification((), threshold, tuple(weights) if weighted else None)
    comparison = own.comparison(torch.tensor(reference.T + 3), labels)
    found = comparison(torch.tensor(candidate.T - 5))
    assert found.loss == pytest.approx(own.loss(candidate, labels))
    assert found.tvd == pytest.approx(
        np.abs(np.exp(candidate) - np.exp(reference)).sum(1).mean() / 2
    )
    assert found.disagreement == pytest.approx(
        np.mean(own.decide(candidate) != own.decide(reference))
    )


def test_fitness_is_the_papers_and_still_ranks_far_candidates():
    goal = Disagreement(Classification(), None, [], RashomonSettings(lambda_=0.25))

    def fitness(loss):
        score = goal.score(None, CandidateMetrics(loss, tvd=0.2, disagreement=0.1), {})
        return log_fitness(score, (loss - 0.4) / goal.task.allowance(0.4, 0.05))

    assert math.exp(fitness(0.42)) == pytest.approx(0.125 * math.exp(-0.5))
    assert fitness(4) > fitness(5) > -math.inf
    assert log_fitness(0, 0) == -math.inf


@pytest.mark.parametrize("curvature", [0.5, 100, 1e6])
def test_calibration_lands_half_way_to_the_tighter_bound(curvature):
    def reach(probes):
        excess = curvature * (np.array(probes) ** 2).sum(1)
        return np.stack([excess / 7, excess], 1)

    assert calibrate_sigma(reach, 64, seed=0) == pytest.approx(
        math.sqrt(0.5 / curvature / 64), rel=0.06
    )
