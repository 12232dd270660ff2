"""NLL, accuracy, Brier score and calibration, as sums that add up over blocks of samples."""

import math
from dataclasses import dataclass
from operator import add
from typing import Self

import numpy as np

from rayx.analysis.predictions import of_true_class
from rayx.core.outcomes import Outcomes
from rayx.core.rule import DecisionRule

BINS = 15
"""Equal bins of confidence, for ECE."""
_WIDTHS = (0.125, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3)


@dataclass(frozen=True)
class Sums:
    def __add__(self, other: Self) -> Self:
        return type(self)(*map(add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Tally(Sums):
    """Sums over samples, for each of several predictors."""

    log_loss: np.ndarray
    squared_error: np.ndarray
    bins: np.ndarray
    """(predictors, 3, BINS): samples, their summed confidence, and how many were right."""

    @classmethod
    def of(cls, log_probs: np.ndarray, outcomes: Outcomes, rule: DecisionRule) -> "Tally":
        """From (predictors, samples, classes). Each sample is counted as often as its weight."""
        labels, amounts = outcomes.labels, outcomes.amounts
        probs, true = np.exp(log_probs), of_true_class(log_probs, labels).astype(np.float64)
        predicted = rule.decide(log_probs)
        confidence = np.take_along_axis(probs, predicted[..., None], 2)[..., 0]
        # Bins are closed on the right, so that a confidence of 1 is in the last.
        place = np.clip(np.ceil(confidence * BINS).astype(int) - 1, 0, BINS - 1)
        place += BINS * np.arange(len(probs))[:, None]
        bins = [
            np.bincount(place.ravel(), (values * amounts).ravel(), BINS * len(probs))
            for values in (np.ones(place.shape), confidence, predicted == labels)
        ]
        squares = np.einsum("psc,psc->ps", probs, probs) - 2 * np.exp(true) + 1
        binned = np.stack([own.reshape(-1, BINS) for own in bins], 1)
        return cls(-outcomes.total(true), outcomes.total(squares), binned)

    @property
    def samples(self) -> float:
        return float(self.bins[0, 0].sum())

    def measures(self) -> dict[str, np.ndarray]:
        """Each is (predictors,). The Brier score is summed over classes, so it lies in [0, 2]."""
        _, confidence, right = self.bins.transpose(1, 0, 2)
        return {
            "nll": self.log_loss / self.samples,
            "accuracy": right.sum(1) / self.samples,
            "brier": self.squared_error / self.samples,
            "ece": np.abs(confidence - right).sum(1) / self.samples,
        }

    def reliability(self, predictor: int) -> dict[str, list[float]]:
        """The mean confidence and the accuracy in each bin that has samples."""
        samples, confidence, right = self.bins[predictor][:, self.bins[predictor, 0] > 0]
        return {
            "samples": samples.tolist(),
            "confidence": (confidence / samples).tolist(),
            "accuracy": (right / samples).tolist(),
        }


@dataclass(frozen=True)
class ErrorTally(Sums):
    """Sums of errors over samples, for each of several predictors of numbers."""

    sums: np.ndarray
    """(predictors, 4): targets, and their summed NLL, squared error and absolute error."""
    covered: np.ndarray
    """(predictors, len(_WIDTHS)): the targets that lie within so many σ."""

    @classmethod
    def of(
        cls, gaussians: np.ndarray, log_likelihood: np.ndarray, outcomes: Outcomes
    ) -> "ErrorTally":
        """(predictors, samples, k, 2), (predictors, samples, k)."""
        errors = np.abs(gaussians[..., 0] - outcomes.labels)
        terms = (np.ones_like(errors), -log_likelihood, errors**2, errors)
        covered = [errors <= width * gaussians[..., 1] for width in _WIDTHS]
        return cls(*(np.stack([*map(outcomes.total, own)], 1) for own in (terms, covered)))

    def measures(self) -> dict[str, np.ndarray]:
        count = self.sums[:, 0]
        nll, squares, absolute = self.sums.T[1:] / count
        within = self.covered[:, _WIDTHS.index(2)] / count
        return {"nll": nll, "rmse": np.sqrt(squares), "mae": absolute, "within_2_sigma": within}

    def reliability(self, predictor: int) -> dict[str, list[float]]:
        """For intervals around the prediction: how often they should hold the target, and do."""
        count = self.sums[predictor, 0]
        return {
            "samples": [count] * len(_WIDTHS),
            "confidence": [math.erf(width / math.sqrt(2)) for width in _WIDTHS],
            "accuracy": (self.covered[predictor] / count).tolist(),
        }


def share_below(scores: np.ndarray, others: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """For each score, the share of the `others` below it, by their `weights`. Ties count half."""
    if weights is None:
        ordered, passed = np.sort(others), np.arange(len(others) + 1)
    else:
        order = others.argsort()
        ordered, passed = others[order], np.append(0, weights[order].cumsum(dtype=float))
    below = passed[ordered.searchsorted(scores, "left")]
    up_to = passed[ordered.searchsorted(scores, "right")]
    return (below + up_to) / 2 / passed[-1]


def auroc(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The chance that a positive scores above a negative, ties counting half. (samples,) each."""
    positives, negatives = (Outcomes(scores, weights).take(own) for own in (positive, ~positive))
    if not (positives.rows and negatives.rows):
        return np.nan
    return float(positives.mean(share_below(positives.labels, negatives.labels, negatives.weights)))
