"""The surrogate that screens samples: a Gaussian process with a Matérn 5/2 kernel."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

_STEPS = 8
_LOG_NOISE, _LOG_NOISE_SPREAD = -3, 2


class GaussianProcess:
    """`parameters` holds logarithms: a length for each group of columns, then the variances of the
    signal and of the noise. The columns of one choice are a group.
    """

    def __init__(self, groups: np.ndarray, parameters: np.ndarray | None = None) -> None:
        self._groups, count = groups, groups.max() + 1
        usual = np.log(2 * np.sqrt(count))
        self._prior = np.array([*[usual] * count, 0, _LOG_NOISE])
        self._prior_spread = np.array([*[1] * count, 1, _LOG_NOISE_SPREAD])
        self.parameters = self._prior if parameters is None else parameters

    def fit(self, x: np.ndarray, y: np.ndarray) -> None:
        """Move the parameters a few steps toward the most probable for (n, columns) and (n,)."""
        self.parameters = minimize(
            self._surprise,
            self.parameters,
            (x, y),
            method="L-BFGS-B",
            jac=True,
            bounds=np.column_stack([self._prior - 5, self._prior + 5]),
            options={"maxfun": _STEPS},
        ).x

    def predict(
        self, x: np.ndarray, y: np.ndarray, at: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the deviation at each row of `at`. Rows of `x` beyond `y` are trials that
        still run: they lower the deviation around them, and leave the mean alone.
        """
        lengths = np.exp(self.parameters[self._groups])
        signal, noise = np.exp(self.parameters[-2:])
        x, at, known = x / lengths, at / lengths, len(y)
        root = np.linalg.cholesky(signal * _matern(cdist(x, x)) + noise * np.eye(len(x)))
        across = solve_triangular(root, signal * _matern(cdist(x, at)), lower=True)
        whitened = solve_triangular(root[:known, :known], y, lower=True)
        return whitened @ across[:known], np.sqrt(np.maximum(signal - np.sum(across**2, 0), 0))

    def _surprise(
        self, parameters: np.ndarray, x: np.ndarray, y: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """The negative log posterior of the parameters, and its gradient."""
        signal, noise = np.exp(parameters[-2:])
        x = x / np.exp(parameters[self._groups])
        distances = np.sqrt(5) * cdist(x, x)
        decay = signal * np.exp(-distances)
        kernel = (1 + distances + distances**2 / 3) * decay
        factor = cho_factor(kernel + noise * np.eye(len(x)), lower=True)
        inverse = cho_solve(factor, np.eye(len(x)))
        alpha = inverse @ y
        weights = (inverse - np.outer(alpha, alpha)) / 2
        slopes = weights * decay * (1 + distances) * 5 / 3
        by_column = 2 * (slopes.sum(1) @ x**2 - np.sum(x * (slopes @ x), 0))
        gradient = [
            *np.bincount(self._groups, by_column),
            np.sum(weights * kernel),
            noise * np.trace(weights),
        ]
        offsets = (parameters - self._prior) / self._prior_spread
        value = y @ alpha / 2 + np.log(np.diag(factor[0])).sum() + offsets @ offsets / 2
        return value, gradient + offsets / self._prior_spread


def _matern(distances: np.ndarray) -> np.ndarray:
    scaled = np.sqrt(5) * distances
    return (1 + scaled + scaled**2 / 3) * np.exp(-scaled)
