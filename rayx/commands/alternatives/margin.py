"""Whether a model that meets the bounds on validation data is likely to meet them on new data."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from rayx.analysis.bounds.accuracy import Accuracy
from rayx.core.bound import Bound, Estimate
from rayx.core.outcomes import Outcomes

_MARGIN = 1.645
"""In standard errors. It is a one-sided 95%, since choosing among many models costs some of it."""
_NEWTON_STEPS, _MOST_LOGIT = 12, 15


def is_clear(
    bounds: Sequence[Bound], outputs: np.ndarray, reference: np.ndarray, outcomes: Outcomes
) -> bool:
    """Whether a model's (samples, 2) log-probabilities meet every bound with a margin for noise."""
    used = (
        smoothed_use(bound, outputs, reference, outcomes)
        if isinstance(bound, Accuracy)
        else bound.used(outputs, reference, outcomes)
        for bound in bounds
    )
    return all(share + _MARGIN * error <= 1 for share, error in used)


def smoothed_use(
    bound: Accuracy, outputs: np.ndarray, reference: np.ndarray, outcomes: Outcomes
) -> Estimate:
    """The share of a bound on accuracy that a model uses, with less noise than counting gives.

    A count rests on the labels of the few samples that the two models decide differently. Here
    each of those counts by its chance of being of class 1, from a logistic regression of all the
    labels on both models' log-odds. So neither model has to be calibrated. The standard error is
    the delta method's, and includes that of the regression.
    """
    odds = [(own[:, 1] - own[:, 0]).clip(-_MOST_LOGIT, _MOST_LOGIT) for own in (reference, outputs)]
    x = np.column_stack([np.ones(len(outputs)), *odds])
    labels, shares, coefficients = outcomes.labels, outcomes.shares, np.zeros(3)
    for _ in range(_NEWTON_STEPS):
        chance = expit(x @ coefficients)
        slopes = x.T * (shares * chance * (1 - chance))
        inverse = np.linalg.pinv(slopes @ x, 1e-10)
        coefficients += inverse @ x.T @ (shares * (labels - chance))
    lowered = bound.task.decide(reference).astype(int) - bound.task.decide(outputs)
    costs = bound.costs / outcomes.mean(bound.costs[labels]) / bound.allowance
    lost = lowered * (chance * costs.sum() - costs[0])
    influence = x @ (inverse @ slopes @ lowered) * costs.sum() * (labels - chance)
    return Estimate(float(outcomes.mean(lost)), outcomes.error(lost + influence))
