"""What evaluators hand back. It needs no Ray, so work done in the driver has the same types."""

from typing import Any, NamedTuple

import numpy as np


class Startup(NamedTuple):
    """What an objective's method `reference()` returns, before any config is evaluated."""

    outputs: dict[str, np.ndarray]
    """The reference's arrays, by names such as 'val_log_probs'."""
    notices: list[str]
    evaluator: dict[str, Any]
    """How the evaluator runs, for the manifest."""


class Evaluation(NamedTuple):
    """A config and the objective's result. One that failed has a `failure` among its scores."""

    number: int
    config: dict[str, Any]
    scores: dict[str, Any]
    arrays: dict[str, np.ndarray]
