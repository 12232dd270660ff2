"""An evolution strategy for several objectives and for constraints.

Its parents are the trials on the Pareto front. Of their mutations it runs the one with the greatest
expected gain in hypervolume, times its chance to meet the constraints. A Gaussian process for each
metric gives both.
"""

from dataclasses import asdict
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import log_ndtr, ndtr

from rayx.core.objectives import Objectives, as_costs, undominated
from rayx.searchers.curves import Trial, final_costs
from rayx.searchers.encoding import Encoding
from rayx.searchers.gaussian_process import GaussianProcess
from rayx.searchers.tried import Tried

_POPULATION, _AT_RANDOM, _PARENTS = 6, 6, 5
_MUTATIONS, _UNIFORM, _AT_BOUNDS = 100, 20, 150
_STEPS = np.log(0.12), np.log(2.4)
"""A mutation's step size lies between these multiples of sigma, on a logarithmic scale."""
_WINDOW, _MOST_ON_THE_FRONT = 120, 60
"""The surrogates learn from the front and the latest trials, so their cost does not grow."""
_FIT_EVERY = 3
_DIRECTIONS, _DEPTHS = 32, np.append(0, np.geomspace(0.01, 4, 8))


class ParetoScreening:
    """`ask` for a point at any time, and `tell` how it did in any order."""

    def __init__(
        self, encoding: Encoding, sigma: float, population: int | None, objectives: Objectives
    ) -> None:
        self.encoding, self._sigma, self._aims = encoding, sigma, len(objectives.metrics)
        self.population = population or _POPULATION
        self._is_plain = objectives.is_plain
        self._limits = [as_costs(own.limit, own.mode) for own in objectives.constraints]
        self._surrogates = [GaussianProcess(encoding.groups) for _ in objectives.measured]
        self.tried, self.known, self._told = Tried(encoding), list[Trial](), 0
        self._earlier: list[list[float]] = []
        """Points of a warm start that are still to run."""

    def start_from(self, front: np.ndarray) -> None:
        """Begin with some (n, width) points from along an earlier search's front."""
        spread = dict.fromkeys(np.linspace(0, len(front) - 1, _AT_RANDOM, dtype=int))
        self._earlier = front[list(spread)].tolist()

    def start_at(self, point: np.ndarray) -> np.ndarray:
        self.tried.add(self.encoding.effective(point[None])[0])
        return point

    def ask(self, running: list[Trial], random: np.random.Generator) -> np.ndarray:
        if self._earlier:
            return self.start_at(np.array(self._earlier.pop(0)))
        samples = self.encoding.uniform(_UNIFORM, random)
        if len(self.known) < _AT_RANDOM:
            return self.start_at(self.tried.new(samples, random)[0][0])
        (scores, limits), aims = self._scores(), self._aims
        front, parents = self._front_and_parents(scores, limits)
        places, volumes = _beyond(scores[front, :aims], scores[:, :aims].max(0) + 0.1, random)
        x = self._features_of(self.known + running[-_WINDOW:])
        best = np.array([self.known[at].point for at in parents])
        if not self._is_plain:  # A cost is often least in a corner, far from any trial so far.
            samples = np.vstack([samples, self._at_bounds(random)])
        for _ in range(2 if self._is_plain else 4):  # The most promising are mutated again.
            samples = np.vstack([samples, self._mutations(best, random)])
            samples, effective = self.tried.new(samples, random)
            at, each = self._features(effective), zip(self._surrogates, scores.T, strict=True)
            mean, deviation = np.stack([own.predict(x, y, at) for own, y in each], -1)
            deviation += 1e-6
            promise = log_ndtr((limits - mean[:, aims:]) / deviation[:, aims:]).sum(1)
            if len(front):
                beaten = ndtr((places - mean[:, None, :aims]) / deviation[:, None, :aims]).prod(2)
                promise += np.log(beaten @ volumes + 1e-300)
            samples = best = samples[np.argsort(-promise, kind="stable")[:_PARENTS]]
        return self.start_at(best[0])

    def tell(self, trial: Trial, running: int) -> None:
        self.known.append(trial)
        self._told += 1
        if len(self.known) > _WINDOW:
            del self.known[self._least_missed()]
        if self._told >= _AT_RANDOM and self._told % _FIT_EVERY == 0:
            x = self._features_of(self.known)
            for surrogate, y in zip(self._surrogates, self._scores()[0].T, strict=True):
                surrogate.fit(x, y)

    def _least_missed(self) -> int:
        """The oldest trial that is no parent, or else the one where a long front is densest."""
        scores, limits = self._scores()
        front, parents = self._front_and_parents(scores, limits)
        if len(front) <= _MOST_ON_THE_FRONT:
            return min(set(range(len(scores))) - set(parents))
        distances = np.sort(cdist(scores[front, : self._aims], scores[front, : self._aims]))
        return int(front[distances[:, 1:3].sum(1).argmin()])

    def _scores(self) -> tuple[np.ndarray, np.ndarray]:
        """The known trials' costs, (n, objectives + constraints), and the constraints' limits, all
        on the scales on which the surrogates work.
        """
        curves = zip(*(trial.curves for trial in self.known), strict=True)
        limits = [0.0] * self._aims + self._limits
        each = np.column_stack(list(map(_warped, map(final_costs, curves), limits)))
        return each[:-1], each[-1, self._aims :]

    def _front_and_parents(
        self, scores: np.ndarray, limits: np.ndarray
    ) -> tuple[np.ndarray, list[int]]:
        """A short front is filled up from the next ones, and then with the least infeasible."""
        costs, excess = scores[:, : self._aims], (scores[:, self._aims :] - limits).clip(0).sum(1)
        front = undominated(costs, left := np.flatnonzero(excess == 0))
        parents = front.tolist()
        while len(parents) < _PARENTS and len(left := np.setdiff1d(left, parents)):
            parents += undominated(costs, left).tolist()
        parents += [at for at in np.argsort(excess, kind="stable").tolist() if excess[at]]
        return front, parents[: max(len(front), _PARENTS)]

    def _mutations(self, parents: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Each has a step size of its own, and moves some of the columns. A step beyond a bound
        lands on it, where optima often lie.
        """
        count, axes = _MUTATIONS, len(self.encoding.axes)
        children = parents[random.integers(len(parents), size=count)]
        sizes = self._sigma * np.exp(random.uniform(*_STEPS, (count, 1)))
        moved = self.encoding.uniform(count, random)
        moved[:, :axes] = (children[:, :axes] + sizes * random.normal(size=(count, axes))).clip(
            0, 1
        )
        is_axis = np.arange(self.encoding.width) < axes
        chances = np.where(is_axis, random.uniform(0.2, 0.8, (count, 1)), 0.3)
        return np.where(random.random(moved.shape) < chances, moved, children)

    def _at_bounds(self, random: np.random.Generator) -> np.ndarray:
        """Random points, with most of their numbers moved to the nearer bound."""
        points = self.encoding.uniform(_AT_BOUNDS, random)
        places = points[:, : len(self.encoding.axes)]
        places[:] = np.where(random.random(places.shape) < 0.6, places.round(), places)
        return points

    def _features_of(self, trials: list[Trial]) -> np.ndarray:
        return self._features(self.encoding.effective(np.array([own.point for own in trials])))

    def _features(self, effective: np.ndarray) -> np.ndarray:
        """A whole range is 4 long, and an option lies 2 along its own axis."""
        places = np.nan_to_num(effective[:, : len(self.encoding.axes)] - 0.5)
        return np.hstack([4 * places, 2 * self.encoding.one_hot(effective)])

    def get_state(self) -> dict[str, Any]:
        return {
            "tried": sorted(self.tried.keys),
            "earlier": self._earlier,
            "surrogates": [own.parameters.tolist() for own in self._surrogates],
            "known": list(map(asdict, self.known)),
            "told": self._told,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.tried.keys, self._earlier = set(state["tried"]), list(state["earlier"])
        self.known, self._told = list(map(Trial.restored, state["known"])), state["told"]
        for surrogate, parameters in zip(self._surrogates, state["surrogates"], strict=True):
            surrogate.parameters = np.array(parameters)


def _warped(costs: np.ndarray, limit: float) -> np.ndarray:
    """(n + 1,): the standardised logarithms of the costs, and then of the limit. They are first
    shifted so that the least is about as far from 0 as from the median, unless it is positive and
    nearer already. So sizes that span decades and accuracies near 1 both spread out, and an outlier
    does little harm. A failed trial counts as the worst.
    """
    finite = costs[np.isfinite(costs)]
    least, median, most = np.quantile(finite, [0, 0.5, 1]) if len(finite) else (0, 0, 0)
    unit = median - least or most - least or 1
    above = np.append(np.where(np.isfinite(costs), costs, most), limit) - least
    logs = np.sign(above) * np.log1p(np.abs(above) / (min(unit, least) if least > 0 else unit))
    return (logs - logs[:-1].mean()) / (logs[:-1].std() or 1)


def _beyond(
    front: np.ndarray, reference: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Places that no row of the (n, k) front dominates, and the volume that each stands for. They
    lie on rays from the reference point, in whose polar coordinates a hypervolume is a plain
    integral for any k (Golovin and Zhang 2020).
    """
    count = len(reference)
    directions = np.abs(random.normal(size=(_DIRECTIONS if count > 1 else 1, count)))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    reach = ((reference - front[:, None]) / directions).min(2).max(0, initial=0)
    edges = reach[:, None] + _DEPTHS
    middles = (edges[:, 1:, None] + edges[:, :-1, None]) / 2
    places = reference - middles * directions[:, None]
    return places.reshape(-1, count), np.diff(edges**count).ravel()
