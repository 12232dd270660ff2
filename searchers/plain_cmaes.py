"""Textbook CMA-ES over a Tune search space, a generation at a time."""

import secrets
from dataclasses import asdict
from typing import Any

import numpy as np
from ray.tune.result import DEFAULT_METRIC

from rayx.core.errors import InputError, listing
from rayx.core.feedback import notice
from rayx.core.summary import strict_json
from rayx.searchers.generational import GenerationalSearcher
from rayx.searchers.space import SearchSpace, lookup, name_of
from rayx.searchers.strategy import Strategy, population_size


class OverSpace:
    """For a searcher that is told of its space, metric and mode either at once or by the Tuner."""

    _space: SearchSpace | None = None
    _metric: Any
    _mode: Any

    def _configure(
        self, points: list[Any] | None, sigma: float, population: int | None, seed: int | None
    ) -> None:
        if not 0 < sigma <= 1:
            raise InputError(f"sigma is a share of each range, above 0 and at most 1, not {sigma}.")
        if population is not None and population < 3:
            raise InputError(f"population must be at least 3, not {population}.")
        self._points, self._sigma, self._population = list(points or []), sigma, population
        self._seed = secrets.randbits(63) if seed is None else seed

    def _configuration(self) -> dict[str, Any]:
        # Points that hold objects cannot be saved, and must be given again.
        points = self._points if strict_json(self._points) == self._points else None
        strategy = {"sigma": self._sigma, "population": self._population}
        return {**strategy, "seed": self._seed, "points": points}

    def _reconfigure(self, saved: dict[str, Any]) -> None:
        """Take over what `_configuration` gave."""
        if saved["points"] is None and not self._points:
            raise InputError("Give this searcher the points_to_evaluate that it was saved with.")
        points = self._points or saved["points"]
        self._configure(points, saved["sigma"], saved["population"], saved["seed"])

    def _set_space(self, space: SearchSpace) -> None:
        raise NotImplementedError

    def set_search_properties(
        self, metric: str | None, mode: str | None, config: dict[str, Any], **spec: Any
    ) -> bool:
        self._mode = mode or self._mode
        self._metric = metric or self._metric or (DEFAULT_METRIC if self._mode else None)
        space = SearchSpace(config or {})
        if space.axes or space.choices:
            if self._space:
                return False
            self._set_space(space)
        return True


class PlainCMAESSearcher(OverSpace, GenerationalSearcher):
    """pycma's CMA-ES, with no surrogate and no restarts. The arguments are `CMAESSearcher`'s.

    A generation ends when all its trials have, so at most `population` run at once (by default
    4 + ⌊3 ln d⌋). Choices are sampled at random, and a stopped trial counts with its last report.
    """

    def __init__(
        self,
        space: dict[str, Any] | None = None,
        metric: str | None = None,
        mode: str | None = None,
        points_to_evaluate: list[dict[str, Any]] | None = None,
        *,
        sigma: float = 0.25,
        population: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(metric, mode)
        self._configure(points_to_evaluate, sigma, population, seed)
        self._saved_axes: list[Any] | None = None
        if space:
            self._set_space(SearchSpace(space))

    def _set_space(self, space: SearchSpace) -> None:
        if not space.axes:
            raise InputError(
                "The search space has nothing for CMA-ES to adapt. Add a numeric range such as "
                "tune.uniform, or use Tune's random search."
            )
        if space.choices:
            names = listing(name_of(path) for path, _ in space.choices)
            notice(f"CMA-ES does not adapt choices: {names} will be sampled independently.")
        for point in self._points:
            space.check(point)
        self._space = space

    @property
    def _cube(self) -> SearchSpace:
        if self._space is None:
            raise InputError("The searcher has no search space. Give the Tuner a param_space.")
        return self._space

    def _settings(self) -> dict[str, Any]:
        axes = self._space and strict_json([asdict(axis) for axis in self._space.axes])
        return {**self._configuration(), "axes": axes}

    def _adopt(self, settings: dict[str, Any]) -> None:
        self._reconfigure(settings)
        self._saved_axes = settings["axes"]

    def _start(self) -> None:
        self._strategy: Strategy | None = None
        self._mean = [0.5] * len(self._cube.axes)
        if self._saved_axes not in (None, self._settings()["axes"]):
            raise InputError(
                "This state was saved with another search space. Restore it with that."
            )

    def _ask(self, generation: int) -> list[dict[str, Any]]:
        random = np.random.default_rng([self._seed, 0, generation])
        if generation == 0 and self._points:
            self._first = [self._completed(point, random) for point in self._points]
            return self._first
        if self._strategy is None:
            # pycma needs two dimensions; a spare one is searched and ignored.
            spare = [0.5] * (len(self._mean) == 1)
            self._strategy = Strategy(
                self._mean + spare,
                self._sigma,
                (self._seed, 1),
                population=self._population or population_size(len(self._mean + spare)),
                unit_cube=True,
                least_std=[axis.least_std for axis in self._cube.axes] + [0] * len(spare),
            )
        return [self._cube.config(point, random) for point in self._strategy.ask()]

    def _tell(self, costs: list[float | None]) -> None:
        if self._strategy:
            self._strategy.tell(costs)
        elif scored := [(cost, index) for index, cost in enumerate(costs) if cost is not None]:
            best = self._first[min(scored)[1]]
            self._mean = [axis.encode(float(lookup(best, axis.path))) for axis in self._cube.axes]

    def _completed(self, point: dict[str, Any], random: np.random.Generator) -> dict[str, Any]:
        return self._cube.completed(point, self._cube.config(self._mean, random), random)
