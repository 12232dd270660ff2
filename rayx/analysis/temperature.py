"""Temperature scaling (Guo et al. 2017)."""

import math

import numpy as np
import scipy  # Its subpackages are imported on first use.

from rayx.core.outcomes import Outcomes, Truth
from rayx.core.task import Task

_FURTHEST = math.log(20)


def best_temperature(task: Task, outputs: np.ndarray, truth: Truth) -> float:
    """The temperature of least NLL for a model's outputs. Above 1, it was overconfident."""
    outcomes = Outcomes.of(truth)

    def loss(log_temperature: float) -> float:
        tempered = task.tempered(outputs, math.exp(log_temperature))
        likelihood = task.log_likelihood(tempered, outcomes.labels).clip(-1e4, None)
        return -float(outcomes.mean(likelihood).mean())

    found = scipy.optimize.minimize_scalar(
        loss, bounds=(-_FURTHEST, _FURTHEST), options={"xatol": 1e-3}
    )
    return round(math.exp(found.x), 3)
