"""Whether a model that meets the bounds on validation data is likely to meet them on new data."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from rayx.analysis.bounds.accuracy import Accuracy
from rayx.core.bound import Bound, Estimate
from rayx.core.outcomes import Outcomes

_MARGIN = 1.645
"""In standard errors. It is a one-sided 95%, since choosing among many models costs some of it."""
_MISFIT = 0.05
"""About how far the regression's chances may be off, on average, where two models disagree."""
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
    labels on both models' log-odds. So neither model has to be calibrated. The regression may
    still be wrong, so the count corrects it as data does a normal prior: the more samples, the more
    the count decides.
    """
    odds = [(own[:, 1] - own[:, 0]).clip(-_MOST_LOGIT, _MOST_LOGIT) for own in (reference, outputs)]
    bend = np.tanh(odds[0] - bound.task.rule.cut)  # The slope may differ near the threshold.
    x = np.column_stack([np.ones(len(outputs)), *odds, bend])
    labels, shares, coefficients = outcomes.labels, outcomes.shares, np.zeros(4)
    for _ in range(_NEWTON_STEPS):
        chance = expit(x @ coefficients)
        slopes = x.T * (shares * chance * (1 - chance))
        inverse = np.linalg.pinv(slopes @ x, 1e-10)
        coefficients += inverse @ x.T @ (shares * (labels - chance))
    lowered = bound.task.decide(reference).astype(int) - bound.task.decide(outputs)
    costs = bound.costs / outcomes.mean(bound.costs[labels]) / bound.allowance
    fitted, counted = (lowered * (own * costs.sum() - costs[0]) for own in (chance, labels))
    # The delta method: how each label moves the mean of `fitted` through the coefficients.
    influence = x @ (inverse @ slopes @ lowered) * costs.sum() * (labels - chance)
    variance = outcomes.error(fitted + influence) ** 2
    noise = max(0.0, outcomes.error(counted) ** 2 - variance)
    misfit = (_MISFIT * costs.sum() * outcomes.mean(abs(lowered))) ** 2
    trust = misfit / (misfit + noise) if misfit else 0.0
    share = outcomes.mean(fitted + trust * (counted - fitted))
    return Estimate(float(share), float(np.sqrt(variance + trust * noise)))
