"""Temperature scaling (Guo et al. 2017)."""

import math

import numpy as np
import scipy  # Its subpackages are imported on first use.

from rayx.core.task import Task

_FURTHEST = math.log(20)


def best_temperature(task: Task, outputs: np.ndarray, targets: np.ndarray) -> float:
    """The one of least NLL for one model's outputs. Above 1, the model was overconfident."""

    def loss(log_temperature: float) -> float:
        tempered = task.tempered(outputs, math.exp(log_temperature))
        return -float(task.log_likelihood(tempered, targets).clip(-1e4, None).mean(dtype=float))

    found = scipy.optimize.minimize_scalar(
        loss, bounds=(-_FURTHEST, _FURTHEST), options={"xatol": 1e-3}
    )
    return round(math.exp(found.x), 3)
