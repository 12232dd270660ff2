"""Which inputs of a function matter, from its values at some points.

scikit-learn's boosted trees learn the function. An input's importance is how much their squared
error grows when it is shuffled, on points that they did not learn from (Breiman 2001). For
independent inputs and a perfect model, that is proportional to Sobol's total index.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_RESAMPLES, _MOST_POINTS = 24, 1000
_TREES = {"n_estimators": 30, "learning_rate": 0.25, "max_depth": 4, "min_samples_leaf": 2}
_FENCE = 3
"""In interquartile ranges beyond the quartile. A few diverged trials would be all the variance."""


class Importances(NamedTuple):
    shares: np.ndarray
    """(inputs,), which add up to 1."""
    intervals: np.ndarray
    """(inputs, 2): the 5% and 95% quantiles of the shares over resamples of the points."""
    explained: float
    """The trees' R², on points that they did not learn from."""


def importances(inputs: Sequence[np.ndarray], costs: np.ndarray) -> Importances:
    """Each input is (points, its columns). Of the (points,) costs, those far above the others and
    NaN count as merely poor.
    """
    from sklearn.ensemble import GradientBoostingRegressor  # It takes a second to import.

    random = np.random.default_rng(0)
    kept = random.permutation(len(costs))[:_MOST_POINTS]
    x, y = np.hstack(inputs)[kept].astype(np.float32), _fenced(costs)[kept]
    owners = np.repeat(np.arange(len(inputs)), [own.shape[1] for own in inputs])
    shuffled = (owners == np.arange(len(inputs))[:, None])[:, None]
    growth, predicted = [], np.full((_RESAMPLES, len(y)), np.nan)
    for resample in range(_RESAMPLES):
        counts = random.multinomial(len(y), np.full(len(y), 1 / len(y)))
        drawn, out = counts > 0, np.flatnonzero(counts == 0)
        if not len(out):
            continue
        trees = GradientBoostingRegressor(**_TREES, random_state=resample).fit(
            x[drawn], y[drawn], counts[drawn]
        )
        predicted[resample, out] = trees.predict(x[out])
        rows = np.resize(out, max(len(out), 200))
        others = np.where(shuffled, x[random.integers(len(x), size=len(rows))], x[rows])
        errors = trees.predict(others.reshape(-1, x.shape[1])).reshape(len(inputs), -1) - y[rows]
        growth.append((errors**2).mean(1) - np.mean((predicted[resample, rows] - y[rows]) ** 2))
    explained = 1 - ((np.ma.masked_invalid(predicted).mean(0) - y) ** 2).mean() / y.var()
    intervals = np.quantile(_shares(np.array(growth)), [0.05, 0.95], axis=0).T
    return Importances(_shares(np.mean(growth, 0)), intervals, float(explained))


def _fenced(costs: np.ndarray) -> np.ndarray:
    finite = costs[np.isfinite(costs)]
    low, high = np.quantile(finite, [0.25, 0.75])
    most = min(finite.max(), high + _FENCE * (high - low)) if high > low else finite.max()
    return np.where(np.isfinite(costs), np.minimum(costs, most), most)


def _shares(growth: np.ndarray) -> np.ndarray:
    growth = np.maximum(growth, 0)
    return growth / np.maximum(growth.sum(-1, keepdims=True), 1e-300)
