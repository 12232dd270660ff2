"""Whether a classifier is no better than guessing, as one is that was loaded or fed wrongly.

Decisions alone cannot tell. A sound model of a rare outcome may decide no better than a constant,
and class weights raise its loss. But it still ranks the samples of each class above the rest.
Log-probabilities here are (samples, problems, classes): several labels are so many problems.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, rel_entr

from rayx.analysis.quality import auroc
from rayx.core.outcomes import Outcomes

_STANDARD_ERRORS = 2
_FALSE_ALARMS = 0.002
"""How often a class that is not ranked at all would seem to be ranked backwards."""
_MOST_SKEW = 0.3
"""In nats."""
_LEAST_SLOPE, _MOST_SLOPE, _MOST_SLOPE_IF_EVEN = 1 / 100, 30, 1.6


class Ranking(NamedTuple):
    auc: float
    """The mean over the classes, each against the rest. NaN if there is only one."""
    beats_chance: bool
    """Whether that is clearly above ½, and no class is clearly ranked backwards."""


def ranking(log_probs: np.ndarray, outcomes: Outcomes) -> Ranking:
    """The errors are those of the Mann–Whitney test, for the effective numbers of samples."""
    labels, areas, errors = outcomes.labels.reshape(len(outcomes), -1), [], []
    for own, truth in zip(log_probs.swapaxes(0, 1), labels.T, strict=True):
        two = own.shape[1] == 2
        for label in [1] if two else np.unique(truth):
            is_it = truth == label
            sizes = [outcomes.take(side).effective_size for side in (is_it, ~is_it)]
            if min(sizes):
                scores = own[:, 1] - own[:, 0] if two else own[:, label]
                areas.append(auroc(scores, is_it, outcomes.weights))
                errors.append(math.sqrt((sum(sizes) + 1) / (12 * math.prod(sizes))))
    if not areas:
        return Ranking(math.nan, False)
    leads = (np.array(areas) - 0.5) / errors
    forwards = leads.sum() / math.sqrt(len(leads)) > _STANDARD_ERRORS
    backwards = leads.min() < ndtri(_FALSE_ALARMS / len(leads))
    return Ranking(float(np.mean(areas)), bool(forwards and not backwards))


def looks_fitted(log_probs: np.ndarray, outcomes: Outcomes, class_weights: object = None) -> bool:
    """Inputs of the wrong scale may leave some ranking intact. They show in two other ways.

    A fitted model's mean probabilities are near the shares of the classes: as they are, balanced,
    or under its `class_weights`. And the factor on its logits that would suit the labels best, by
    one Newton step from a model that only knows those shares, is not far from 1.

    An untrained network also has even probabilities, which hardly vary and may rank by luck. So
    unless class weights explain that, a model with even probabilities must have a factor near 1.
    """
    logits = log_probs.astype(float).clip(-1e4)
    truth = outcomes.labels.reshape(len(outcomes), -1, 1) == np.arange(logits.shape[-1])
    shares, said = outcomes.mean(truth), outcomes.mean(np.exp(logits))
    priors = (shares, shares > 0, shares * np.asarray(class_weights or 1))
    plain, even, weighted = (
        rel_entr(own / own.sum(-1, keepdims=True), said).sum(-1).mean() for own in priors
    )
    most = _MOST_SLOPE if class_weights or plain < even / 4 else _MOST_SLOPE_IF_EVEN
    logits -= outcomes.mean(logits)
    logits -= (logits * shares).sum(-1, keepdims=True)
    gain, curvature = outcomes.mean(logits * truth).sum(), (outcomes.mean(logits**2) * shares).sum()
    suits = _LEAST_SLOPE * curvature < gain < most * curvature
    return bool(suits and min(plain, even, weighted) < _MOST_SKEW)


def rank_correlation(predictions: np.ndarray, outcomes: Outcomes) -> float:
    """Spearman's ρ of (samples, targets) predictions, as a mean over the targets. 0 if constant."""

    def centred_ranks(values: np.ndarray) -> np.ndarray:
        place = np.unique(values, return_inverse=True)[1]
        shares = np.bincount(place, outcomes.shares)
        return (shares.cumsum() - shares / 2)[place] - 0.5

    each = []
    for pair in zip(predictions.T, outcomes.labels.T, strict=True):
        own, true = map(centred_ranks, pair)
        spread = math.sqrt(outcomes.mean(own**2) * outcomes.mean(true**2))
        each.append(outcomes.mean(own * true) / spread if spread > 1e-9 else 0)
    return float(np.mean(each))
