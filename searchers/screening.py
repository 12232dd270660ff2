"""CMA-ES that never waits, and runs only the one of many samples that a surrogate likes best."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np
from scipy.special import ndtri

from rayx.searchers.curves import Curve, Trial, defeats
from rayx.searchers.distribution import Distribution
from rayx.searchers.encoding import Encoding
from rayx.searchers.gaussian_process import GaussianProcess
from rayx.searchers.pareto import ParetoScreening
from rayx.searchers.tried import Tried

_SAMPLES = 60
_WIDER = 1.4
"""The surrogate passes over poor samples, so they can be spread wider than the first step."""
_POPULATION, _OPENING = 6, 60
_WINDOW = 80
"""The surrogate learns from this many of the latest trials, so its cost does not grow."""
_ENOUGH_TO_SCREEN = 4
_CHOICE_DISTANCE = 2
"""How far an option lies along its own axis, in standard deviations of a range."""
_CONVERGED = 1e-10


class Screening:
    """`ask` for a point at any time, and `tell` how it did in any order.

    CMA-ES refines well, but is slow to find a narrow basin. So an `opening` may make the first
    trials, and CMA-ES then starts among the best of those.
    """

    def __init__(
        self,
        encoding: Encoding,
        sigma: float,
        population: int | None,
        opening: ParetoScreening | None = None,
    ) -> None:
        self.encoding, self._sigma = encoding, sigma
        self.population = population or _POPULATION
        self._opening, self._tried = opening, opening.tried if opening else Tried(encoding)
        self._earlier: list[list[float]] = []
        """The best points of a warm start, in order."""
        self._begin(np.full(len(encoding.axes), 0.5))

    def _begin(self, mean: np.ndarray) -> None:
        self._distribution = Distribution.around(self.encoding, mean, _WIDER * self._sigma)
        self._surrogate = GaussianProcess(self.encoding.groups)
        self._known: list[Trial] = []
        self._fresh = self._stalled = 0
        self._best = math.inf

    def start_from(self, ranked: np.ndarray) -> None:
        """Start where an earlier search did well. Only the order of its (n, width) points is used,
        so they may come from other data.
        """
        self._opening = None
        self._distribution = Distribution.of(self.encoding, ranked[: math.ceil(len(ranked) / 10)])
        self._earlier = ranked[:_WINDOW].tolist()
        self._surrogate.fit(*self._evidence([]))

    def start_at(self, point: np.ndarray) -> np.ndarray:
        """Until results say otherwise, search around the first point that the user gives."""
        if len(self._tried.keys) == 1 and not self._earlier:
            self._distribution.move_to(point)
        self._tried.add(self.encoding.effective(point[None])[0])
        return point

    def ask(self, running: list[Trial], random: np.random.Generator) -> np.ndarray:
        if self._opening:
            return self._opening.ask(running, random)
        if self._is_stuck:
            self.population, self._earlier = min(2 * self.population, _WINDOW // 2), []
            self._begin(random.random(len(self.encoding.axes)))
        samples = self._distribution.sample(_SAMPLES, random)
        if self._earlier and not self._tried.keys:
            samples = np.array(self._earlier[:1])
        samples, effective = self._tried.new(samples, random)
        chosen = 0
        if len(self._known) >= _ENOUGH_TO_SCREEN or self._earlier:
            x, y = self._evidence(running[-_WINDOW:])
            mean, deviation = self._surrogate.predict(x, y, self._features(effective))
            chosen = int(np.argmin(mean - deviation))
        self._tried.add(effective[chosen])
        return samples[chosen]

    def tell(self, trial: Trial, running: int) -> None:
        """With many trials running, CMA-ES steps less often, so that few results are stale."""
        if self._opening:
            self._opening.tell(trial, running)
            if len(self._opening.known) == _OPENING:
                self._take_over(self._opening.known)
            return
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

    def _take_over(self, known: list[Trial]) -> None:
        self._opening, self._known, ranked = None, known, _ranked(known)
        self._distribution = Distribution.around(
            self.encoding, ranked[:3, : len(self.encoding.axes)].mean(0), self._sigma
        )
        self._distribution.favour_choices_of(ranked[:_POPULATION])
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
        choices = _CHOICE_DISTANCE * self.encoding.one_hot(effective)
        return np.hstack([self._distribution.whitened(effective), choices])

    def get_state(self) -> dict[str, Any]:
        return {
            "opening": self._opening and self._opening.get_state(),
            "population": self.population,
            "tried": sorted(self._tried.keys),
            "earlier": self._earlier,
            "distribution": self._distribution.state(),
            "surrogate": self._surrogate.parameters.tolist(),
            "known": list(map(asdict, self._known)),
            "fresh": self._fresh,
            "stalled": self._stalled,
            "best": None if self._best == math.inf else self._best,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._opening = self._opening if state.get("opening") else None
        if self._opening:
            self._opening.set_state(state["opening"])
        self.population, self._tried.keys = state["population"], set(state["tried"])
        self._earlier, self._known = state["earlier"], list(map(Trial.restored, state["known"]))
        self._distribution = Distribution.restored(self.encoding, state["distribution"])
        self._surrogate.parameters = np.array(state["surrogate"])
        self._fresh, self._stalled = state["fresh"], state["stalled"]
        self._best = math.inf if state["best"] is None else float(state["best"])


def _ranked(trials: list[Trial]) -> np.ndarray:
    order = np.argsort(defeats([trial.curve for trial in trials]), kind="stable")
    return np.array([trials[index].point for index in order])
