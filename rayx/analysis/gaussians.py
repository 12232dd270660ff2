"""Generalized means of Gaussian densities: p̄(y) ∝ (Σ_i w_i N(y; μ_i, σ_i²)^r)^(1/r).

At r = 0 that is a Gaussian, and at r = 1 the mixture. Other orders need a quadrature. A Gaussian is
a last axis of two, its mean and its standard deviation.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rayx.analysis.means import log_power_mean, member_weights
from rayx.analysis.predictions import as_array
from rayx.core.errors import InputError

_POINTS, _WEIGHTS = (part.tolist() for part in np.polynomial.legendre.leggauss(4))
_REACH, _CUTS_OF_A_MEMBER, _MOST_CUTS = 7.0, 7, 42
_NUMBERS_AT_ONCE = 2**19


def gaussian_mean(
    means: ArrayLike, sigmas: ArrayLike, r: float, weights: ArrayLike | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation of the members' generalized mean of order r.

    (members, ...) twice -> (...) twice

    >>> gaussian_mean([0, 3], [1, 2], r=0)  # Precisions average, and weight the means.
    (0.6, 1.2649)
    """
    members = np.stack(np.broadcast_arrays(as_array(means), as_array(sigmas)), -1).astype(float)
    if members.ndim < 2 or not len(members):
        raise InputError("The means must have a first axis of members.")
    check_gaussians(members)
    shares = member_weights(weights, len(members))
    (mean,), _ = gaussian_means(members, [r], shares, members[0, ..., 0])
    return mean[..., 0], mean[..., 1]


def check_gaussians(gaussians: np.ndarray) -> None:
    sigmas = gaussians[..., -1:]
    if not (gaussians.shape[-1] == 2 and np.isfinite(gaussians).all() and (sigmas > 0).all()):
        raise InputError(
            "Each prediction needs a finite mean and a σ above 0. Leave out the members that "
            "diverged."
        )


def log_density(gaussians: np.ndarray, y: np.ndarray) -> np.ndarray:
    mean, sigma = gaussians[..., 0], gaussians[..., 1]
    return np.square(y - mean) * (-0.5 / sigma**2) - np.log(sigma * math.sqrt(2 * math.pi))


def gaussian_means(
    members: np.ndarray, orders: Sequence[float], weights: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each order, p̄'s mean and deviation, and its own log-density at y.

    (members, ..., 2), y (...) -> (orders, ..., 2), (orders, ...)
    """
    if any(map(math.isnan, orders)):
        raise InputError("r is NaN. Give any real number, inf or -inf.")
    flat = members.reshape(len(members), -1, 2)[weights > 0].astype(float)
    weights = weights[weights > 0]
    # The cases are the innermost axis, along which NumPy needs some length to be fast.
    step = max(32, _NUMBERS_AT_ONCE // (4 * _MOST_CUTS * len(flat)))
    step = step if set(orders) - {0, 1} else flat.shape[1]
    parts = [
        _of_some(flat[:, at : at + step], orders, weights, y.ravel()[at : at + step])
        for at in range(0, flat.shape[1], step)
    ]
    found = np.concatenate(parts, 1).reshape(len(orders), *y.shape, 3)
    return found[..., :2], found[..., 2]


def _of_some(
    members: np.ndarray, orders: Sequence[float], weights: np.ndarray, y: np.ndarray
) -> np.ndarray:
    """(members, cases, 2) -> (orders, cases, 3)."""
    mean, sigma, at_y = members[..., 0], members[..., 1], log_density(members, y)
    found: dict[float, Any] = {}
    for r in {0.0, 1.0} & set(orders):
        moments = np.stack(closed_form(mean, sigma, r, weights[:, None]), -1)
        found[r] = (*moments.T, log_power_mean(at_y, 1, weights) if r else log_density(moments, y))
    if others := set(orders) - found.keys():
        # Around the geometric mean and in its unit, so that single precision is enough.
        centre, unit = closed_form(mean, sigma, 0, weights[:, None])
        standard = np.stack([(mean - centre) / unit, sigma / unit], -1).astype(np.float32)
        nodes, widths = quadrature(
            standard[..., 0], standard[..., 1], np.stack, lambda cuts: np.sort(cuts, 0)
        )
        at_nodes = log_density(standard[:, None], nodes)
    for r in others:
        heights = log_power_mean(at_nodes, r, weights).astype(float)
        mass = np.exp(heights - heights.max(0)) * widths
        log_total = heights.max(0) + np.log(mass.sum(0))
        shift, spread = moments_of(nodes, mass)
        log_at_y = log_power_mean(at_y, r, weights) - log_total
        found[r] = centre + unit * shift, unit * spread, log_at_y
    return np.array([found[r] for r in orders]).swapaxes(1, 2)


# What follows takes arrays and tensors alike, since an exported ensemble needs it too.


def closed_form(mean: Any, sigma: Any, r: float, weights: Any) -> tuple[Any, Any]:
    """The mean and deviation at r = 0 or 1. (members, ...) -> (...)."""
    if r == 0:
        precision = weights / sigma**2
        return (precision * mean).sum(0) / precision.sum(0), precision.sum(0) ** -0.5
    centre = (weights * mean).sum(0)
    return centre, (weights * (sigma**2 + (mean - centre) ** 2)).sum(0) ** 0.5


def quadrature(
    mean: Any, sigma: Any, stack: Callable[..., Any], sort: Callable[..., Any]
) -> tuple[Any, Any]:
    """Nodes and weights for the line, where the members' geometric mean is N(0, 1).

    It is cut at points along each member and along that mean, so that a narrow member gets narrow
    panels. Each panel has Gauss–Legendre's four nodes. (members, ...) -> (nodes, ...) twice
    """
    count = min(_CUTS_OF_A_MEMBER * len(mean), _MOST_CUTS)
    along = np.sinh(np.linspace(-1.5, 1.5, count)) * _REACH / np.sinh(1.5)
    owners = np.arange(count) * (1 if len(mean) <= count else len(mean) // count) % len(mean)
    own = [mean[at] + sigma[at] * t for at, t in zip(owners.tolist(), along.tolist(), strict=True)]
    ends = [sort(mean - _REACH * sigma)[0], sort(mean + _REACH * sigma)[-1]]
    sharp = (sort(sigma)[0] / sigma) ** 6  # Orders below 0 follow the narrowest members.
    narrowest = (mean * sharp).sum(0) / sharp.sum(0)
    own += [narrowest + sort(sigma)[0] * t for t in (-2, -1, -0.4, 0, 0.4, 1, 2)]
    cuts = sort(stack([*own, *ends, *(mean[0] * 0 + t for t in (-5, -2.5, -1, 0, 1, 2.5, 5))]))
    middle, half = (cuts[1:] + cuts[:-1]) / 2, (cuts[1:] - cuts[:-1]) / 2
    nodes = stack([middle + half * x for x in _POINTS])
    weights = stack([half * w for w in _WEIGHTS])
    return nodes.reshape(-1, *mean.shape[1:]), weights.reshape(-1, *mean.shape[1:])


def moments_of(nodes: Any, mass: Any) -> tuple[Any, Any]:
    centre = (mass * nodes).sum(0) / mass.sum(0)
    return centre, ((mass * (nodes - centre) ** 2).sum(0) / mass.sum(0)) ** 0.5
