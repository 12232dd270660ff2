"""CMA-ES over a FiLM latent, as in DIVERSE (arXiv 2601.20627), on one island or several."""

import math
from typing import Any

import numpy as np

from rayx.searchers.generational import GenerationalSearcher
from rayx.searchers.strategy import Strategy, population_size
from rayx.settings.latent import SearchSettings

_EVALUATIONS_PER_DIMENSION = 80
_LARGEST_FULL_COVARIANCE = 100


class LatentSearcher(GenerationalSearcher):
    """Suggests {'z': [...], 'island': i, 'generation': g} and maximises `log_fitness`.

    >>> searcher = LatentSearcher(dim=8, sigma=0.2)
    >>> searcher.evaluations
    640

    All islands advance together, so one generation of the searcher is one of every island. An
    island's candidates depend only on the seed, its number and its own scores.
    """

    def __init__(
        self,
        *,
        dim: int,
        sigma: float,
        budget: int | None = None,
        islands: int = 1,
        start: str = "zeros",
        covariance: str = "auto",
        seed: int = 0,
        metric: str = "log_fitness",
        mode: str = "max",
    ) -> None:
        super().__init__(metric, mode)
        search = {"dim": dim, "sigma": sigma, "budget": budget, "islands": islands}
        self._adopt({**search, "start": start, "covariance": covariance, "seed": seed})

    @property
    def round_size(self) -> int:
        return round_size(self._search)

    @property
    def evaluations(self) -> int:
        return evaluations(self._search)

    def _settings(self) -> dict[str, Any]:
        return {**self._search.model_dump(exclude_unset=True), "seed": self._seed}

    def _adopt(self, settings: dict[str, Any]) -> None:
        self._seed = settings["seed"]
        self._search = SearchSettings.parse(**{k: v for k, v in settings.items() if k != "seed"})

    def _start(self) -> None:
        self._islands = [self._island(island) for island in range(self._search.islands)]

    def _island(self, island: int) -> Strategy:
        search, sigma = self._search, float(self._search.sigma)
        mean = np.full(search.dim, 1.0 if search.start == "ones" else 0.0)
        if search.start == "gaussian":
            mean = np.random.default_rng([self._seed, 2, island]).standard_normal(search.dim)
        large = search.dim > _LARGEST_FULL_COVARIANCE
        return Strategy(
            mean.tolist(),
            sigma,
            (self._seed, 1, island),
            population=population_size(search.dim),
            diagonal=search.covariance == "diagonal" or (search.covariance == "auto" and large),
        )

    def _ask(self, generation: int) -> list[dict[str, Any]]:
        if generation * self.round_size >= self.evaluations:
            return []
        return [
            {"z": z, "island": island, "generation": generation}
            for island, strategy in enumerate(self._islands)
            for z in strategy.ask()
        ]

    def _tell(self, costs: list[float | None]) -> None:
        size = population_size(self._search.dim)
        for island, strategy in enumerate(self._islands):
            strategy.tell(costs[island * size : (island + 1) * size])


def round_size(search: SearchSettings) -> int:
    return population_size(search.dim) * search.islands


def evaluations(search: SearchSettings) -> int:
    """The budget, by default 80·d for each island, rounded up to whole generations."""
    budget = search.budget or _EVALUATIONS_PER_DIMENSION * search.dim * search.islands
    return math.ceil(budget / round_size(search)) * round_size(search)
