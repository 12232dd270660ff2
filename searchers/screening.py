"""CMA-ES that never waits, and runs only the one of many samples that a surrogate likes best."""

import math
import zlib
from dataclasses import asdict
from typing import Any

import numpy as np
from scipy.special import ndtri

from rayx.core.errors import InputError
from rayx.searchers.curves import Curve, Trial, defeats
from rayx.searchers.distribution import Distribution
from rayx.searchers.encoding import Encoding
from rayx.searchers.gaussian_process import GaussianProcess

_SAMPLES = 60
_WIDER = 1.4
"""The surrogate passes over poor samples, so they can be spread wider than the first step."""
_POPULATION = 6
_WINDOW = 80
"""The surrogate learns from this many of the latest trials, so its cost does not grow."""
_ENOUGH_TO_SCREEN = 4
_CHOICE_DISTANCE = 2
"""How far an option lies along its own axis, in standard deviations of a range."""
_CONVERGED = 1e-10


class Screening:
    """`ask` for a point at any time, and `tell` how it did in any order."""

    def __init__(self, encoding: Encoding, sigma: float, population: int | None) -> None:
        self.encoding, self._sigma = encoding, sigma
        self.population = population or _POPULATION
        self._tried: set[int] = set()
        self._earlier: list[list[float]] = []
        """The best points of a warm start, in order."""
        self._begin(np.full(len(encoding.axes), 0.5))

    def _begin(self, mean: np.ndarray) -> None:
        self._distribution = Distribution.around(self.encoding, mean, _WIDER * self._sigma)
        columns = [1] * len(self.encoding.axes) + self.encoding.options
        self._surrogate = GaussianProcess(np.repeat(np.arange(len(columns)), columns))
        self._known: list[Trial] = []
        self._fresh = self._stalled = 0
        self._best = math.inf

    def start_from(self, ranked: np.ndarray) -> None:
        """Start where an earlier search did well. Only the order of its (n, width) points is used,
        so they may come from other data.
        """
        self._distribution = Distribution.of(self.encoding, ranked[: math.ceil(len(ranked) / 10)])
        self._earlier = ranked[:_WINDOW].tolist()
        self._surrogate.fit(*self._evidence([]))

    def start_at(self, point: np.ndarray) -> np.ndarray:
        """Until results say otherwise, search around the first point that the user gives."""
        if len(self._tried) == 1 and not self._earlier:
            self._distribution.move_to(point)
        self._tried.add(_key(self.encoding.effective(point[None])[0]))
        return point

    def ask(self, running: list[Trial], random: np.random.Generator) -> np.ndarray:
        if self._is_stuck:
            self.population, self._earlier = min(2 * self.population, _WINDOW // 2), []
            self._begin(random.random(len(self.encoding.axes)))
        samples = self._distribution.sample(_SAMPLES, random)
        if self._earlier and not self._tried:
            samples = np.array(self._earlier[:1])
        samples, effective = self._untried(samples, random)
        chosen = 0
        if len(self._known) >= _ENOUGH_TO_SCREEN or self._earlier:
            x, y = self._evidence(running[-_WINDOW:])
            mean, deviation = self._surrogate.predict(x, y, self._features(effective))
            chosen = int(np.argmin(mean - deviation))
        self._tried.add(_key(effective[chosen]))
        return samples[chosen]

    def _untried(
        self, samples: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """With the effective form of each. A config comes again only if no new one is found."""
        effective = self.encoding.effective(samples)
        for _ in range(2):
            new = [_key(row) not in self._tried for row in effective]
            if any(new):
                return samples[new], effective[new]
            samples = self.encoding.uniform(_SAMPLES, random)
            effective = self.encoding.effective(samples)
        return samples, effective

    def tell(self, trial: Trial, running: int) -> None:
        """With many trials running, CMA-ES steps less often, so that few results are stale."""
        self._known.append(trial)
        self._fresh += 1
        if trial.given and not self._distribution.generation and not self._earlier:
            self._distribution.move_to(_ranked([each for each in self._known if each.given])[0])
        if self._fresh < max(self.population, running):
            return
        fresh, self._fresh = self._known[-self._fresh :], 0
        self._distribution.update(_ranked(fresh))
        best = min(each.curve.last for each in fresh)
        self._stalled = 0 if best < self._best else self._stalled + 1
        self._best = min(best, self._best)
        self._known, self._earlier = self._known[-_WINDOW:], []
        self._surrogate.fit(*self._evidence([]))

    @property
    def _is_stuck(self) -> bool:
        """The patience is pycma's, in generations."""
        patience = 10 + 30 * self.encoding.width / self.population
        return self._stalled > patience or 0 < self._distribution.spread.max(initial=0) < _CONVERGED

    def _evidence(self, running: list[Trial]) -> tuple[np.ndarray, np.ndarray]:
        """What the surrogate learns from: features of finished and then of running trials, and the
        ranks of the finished as normal scores.
        """
        known = self._known[-_WINDOW:]
        if self._earlier:
            known = [Trial(p, Curve([0], [rank])) for rank, p in enumerate(self._earlier)]
            running = self._known + running
        points = np.array([trial.point for trial in known + running])
        shares = defeats([t.curve for t in known])
        return self._features(self.encoding.effective(points)), ndtri(shares)

    def _features(self, effective: np.ndarray) -> np.ndarray:
        taken = zip(effective[:, len(self.encoding.axes) :].T, self.encoding.options, strict=True)
        one_hot = [
            _CHOICE_DISTANCE * (column[:, None] == np.arange(count)) for column, count in taken
        ]
        return np.hstack([self._distribution.whitened(effective), *one_hot])

    def get_state(self) -> dict[str, Any]:
        return {
            "space": self.encoding.described(),
            "population": self.population,
            "tried": sorted(self._tried),
            "earlier": self._earlier,
            "distribution": self._distribution.state(),
            "surrogate": self._surrogate.parameters.tolist(),
            "known": list(map(asdict, self._known)),
            "fresh": self._fresh,
            "stalled": self._stalled,
            "best": None if self._best == math.inf else self._best,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        if state["space"] != self.encoding.described():
            raise InputError(
                "This state was saved with another search space. Restore it with that."
            )
        self.population, self._tried = state["population"], set(state["tried"])
        self._earlier, self._known = state["earlier"], list(map(Trial.restored, state["known"]))
        self._distribution = Distribution.restored(self.encoding, state["distribution"])
        self._surrogate.parameters = np.array(state["surrogate"])
        self._fresh, self._stalled = state["fresh"], state["stalled"]
        self._best = math.inf if state["best"] is None else float(state["best"])


def _ranked(trials: list[Trial]) -> np.ndarray:
    order = np.argsort(defeats([trial.curve for trial in trials]), kind="stable")
    return np.array([trials[index].point for index in order])


def _key(effective: np.ndarray) -> int:
    return zlib.crc32(effective.tobytes())
