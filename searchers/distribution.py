"""What CMA-ES adapts: a Gaussian over the ranges, and the probabilities of each choice.

Equations are those of Hansen's tutorial (arXiv 1604.00772). Choices follow CatCMA and steps follow
CMA-ES with margin (Hamano et al. 2024, 2022).
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from rayx.searchers.encoding import Encoding

_CHOICE_RATE = 0.1
_WIDEST_MARGIN = 0.25


@dataclass
class Distribution:
    encoding: Encoding
    mean: np.ndarray
    sigma: float
    covariance: np.ndarray
    sigma_path: np.ndarray
    covariance_path: np.ndarray
    probabilities: list[np.ndarray]
    generation: int = 0

    def __post_init__(self) -> None:
        variances, axes = np.linalg.eigh(self.covariance)
        roots = np.sqrt(np.maximum(variances, 1e-14 * variances.max(initial=0)))
        self._root, self._inverse_root = (axes * roots) @ axes.T, (axes / roots) @ axes.T
        self.spread = self.sigma * np.sqrt(np.diag(self.covariance))
        """The standard deviation along each axis, before the margin."""
        self._scale = self.sigma * np.maximum(1, self._margins() / self.spread)

    @classmethod
    def around(cls, encoding: Encoding, mean: np.ndarray, sigma: float) -> "Distribution":
        even = [np.full(count, 1 / count) for count in encoding.options]
        return cls(encoding, mean, sigma, np.eye(len(mean)), 0 * mean, 0 * mean, even)

    @classmethod
    def of(cls, encoding: Encoding, points: np.ndarray) -> "Distribution":
        """Fitted to good points of an earlier search and widened, as in Nomura et al. 2021."""
        places = points[:, : len(encoding.axes)]
        offsets = places - places.mean(0)
        covariance = offsets.T @ offsets / len(points) + 0.1**2 * np.eye(places.shape[1])
        sigma = math.sqrt(np.diag(covariance).mean()) if places.size else 1.0
        fitted = cls.around(encoding, places.mean(0), sigma)
        fitted.covariance = covariance / sigma**2
        fitted.favour_choices_of(points)
        fitted.__post_init__()
        return fitted

    def state(self) -> dict[str, Any]:
        names = ("mean", "covariance", "sigma_path", "covariance_path")
        return {name: getattr(self, name).tolist() for name in names} | {
            "sigma": self.sigma,
            "probabilities": [each.tolist() for each in self.probabilities],
            "generation": self.generation,
        }

    @classmethod
    def restored(cls, encoding: Encoding, state: dict[str, Any]) -> "Distribution":
        size = len(encoding.axes)
        return cls(
            encoding,
            np.array(state["mean"]),
            state["sigma"],
            np.reshape(state["covariance"], (size, size)),
            np.array(state["sigma_path"]),
            np.array(state["covariance_path"]),
            [np.array(each) for each in state["probabilities"]],
            state["generation"],
        )

    def favour_choices_of(self, points: np.ndarray) -> None:
        """Move the probabilities halfway to the shares of the options among these."""
        self._adapt_choices(points, np.full(len(points), 1 / len(points)), rate=0.5)

    def move_to(self, point: np.ndarray) -> None:
        self.mean = point[: len(self.mean)]
        self.__post_init__()

    def sample(self, count: int, random: np.random.Generator) -> np.ndarray:
        """(count, width). A sample beyond a bound lands on it, where optima often lie."""
        steps = random.standard_normal((count, len(self.mean))) @ self._root
        options = [random.choice(len(p), count, p=p) for p in self.probabilities]
        return np.column_stack([np.clip(self.mean + self._scale * steps, 0, 1), *options])

    def whitened(self, points: np.ndarray) -> np.ndarray:
        """(n, axes): samples of this distribution become standard normal, and NaN the mean."""
        return np.nan_to_num(self._steps(points)) @ self._inverse_root

    def _steps(self, points: np.ndarray) -> np.ndarray:
        return (points[:, : len(self.mean)] - self.mean) / self._scale

    def _margins(self) -> np.ndarray:
        """The least spread with which a rounded value still changes now and then."""
        chance = _chance_to_leave(self.encoding) / 2
        quantile = NormalDist().inv_cdf(1 - chance)
        pairs = zip(self.encoding.axes, self.mean.tolist(), strict=True)
        return np.array([axis.to_next_value(unit) / quantile for axis, unit in pairs])

    def update(self, ranked: np.ndarray) -> None:
        """Move toward the better half of (n, width) points, which come best first."""
        parents = len(ranked) // 2
        weights = np.log(parents + 0.5) - np.log(np.arange(1, parents + 1))
        weights /= weights.sum()
        if len(self.mean):
            self._adapt_gaussian(ranked[:parents], weights)
        self._adapt_choices(ranked[:parents], weights, _CHOICE_RATE)
        self.generation += 1
        self.__post_init__()

    def _adapt_choices(self, points: np.ndarray, weights: np.ndarray, rate: float) -> None:
        taken = self.encoding.effective(points)[:, len(self.mean) :]
        for column, old in zip(taken.T, self.probabilities, strict=True):
            counted = ~np.isnan(column)
            votes = np.bincount(column[counted].astype(int), weights[counted], len(old))
            old += rate * (votes - votes.sum() * old)
            least = _chance_to_leave(self.encoding) / max(1, len(old) - 1)
            excess = np.maximum(old - least, 0)
            old[:] = least + (1 - least * len(old)) * excess / excess.sum()

    def _adapt_gaussian(self, points: np.ndarray, weights: np.ndarray) -> None:
        n, mu = len(self.mean), 1 / np.sum(weights**2)
        c_sigma = (mu + 2) / (n + mu + 5)  # (55)
        d_sigma = 1 + 2 * max(0, math.sqrt((mu - 1) / (n + 1)) - 1) + c_sigma
        c_c = (4 + mu / n) / (n + 4 + 2 * mu / n)  # (56)
        c_1 = min(0.4, 2 / ((n + 1.3) ** 2 + mu))  # (57)
        c_mu = min(0.9 - c_1, 2 * (mu - 1.75 + 1 / mu) / ((n + 2) ** 2 + mu))  # (58)
        expected_length = math.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n**2))

        # A slow trial was drawn from an older distribution, and a given point from none. Their
        # steps are shortened to what this one could have drawn (Hansen, arXiv 1110.4181).
        steps = self._steps(points)
        lengths = np.linalg.norm(steps @ self._inverse_root, axis=1)
        steps /= np.maximum(1, lengths / (math.sqrt(n) + 2 * n / (n + 2)))[:, None]
        step = weights @ steps

        self.mean = self.mean + self._scale * step  # (42)
        gain, whitened = math.sqrt(c_sigma * (2 - c_sigma) * mu), step @ self._inverse_root
        self.sigma_path = (1 - c_sigma) * self.sigma_path + gain * whitened  # (43)
        length = np.linalg.norm(self.sigma_path) / expected_length
        warmed_up = math.sqrt(1 - (1 - c_sigma) ** (2 * self.generation + 2))
        settled = length / warmed_up < 1.4 + 2 / (n + 1)
        gain = settled * math.sqrt(c_c * (2 - c_c) * mu)
        self.covariance_path = (1 - c_c) * self.covariance_path + gain * step  # (45)
        kept = 1 - c_1 - c_mu + (not settled) * c_1 * c_c * (2 - c_c)
        self.covariance = (
            kept * self.covariance
            + c_1 * np.outer(self.covariance_path, self.covariance_path)
            + c_mu * (steps.T * weights) @ steps
        )  # (47)
        self.sigma *= math.exp(min(1, c_sigma / d_sigma * (length - 1)))  # (44)
        self.sigma = min(self.sigma, 1 / math.sqrt(np.diag(self.covariance).max()))


def _chance_to_leave(encoding: Encoding) -> float:
    """For a rounded value or a choice, the least chance that a sample is not the likeliest."""
    discrete = len(encoding.options) + sum(bool(axis.step) for axis in encoding.axes)
    return min(_WIDEST_MARGIN, 1 / max(1, discrete))
