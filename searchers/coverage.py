"""The search that widens the whole set, by aiming at what no member has flipped yet."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rayx.searchers.generational import GenerationalSearcher
from rayx.searchers.latent import evaluations, round_size
from rayx.searchers.strategy import Strategy, population_size
from rayx.settings import SearchSettings

_BROAD_EVERY = 8
_WINDOW = 0.15
"""Aims are drawn from this share of all samples: the least confident of those still unflipped."""


class CoverageSearcher(GenerationalSearcher):
    """Suggests the configs of `rayx.film.coverage.CoverageObjective`.

    Every eighth generation is broad: on each island, CMA-ES mixes `dim` directions so as to change
    the most train labels at once. The others are aimed. All islands share what has been flipped.

    Args:
        samples: How many train samples there are to aim at.
        feedback: From a finished candidate's number to its packed `train_flips` and its `step`;
            None if it failed.
    """

    def __init__(
        self,
        samples: int,
        feedback: Callable[[int], tuple[np.ndarray, float] | None],
        *,
        dim: int,
        budget: int | None = None,
        islands: int = 1,
        seed: int = 0,
    ) -> None:
        super().__init__("train_disagreement", "max")
        self._feedback = feedback
        self._adopt(
            {"samples": samples, "dim": dim, "budget": budget, "islands": islands, "seed": seed}
        )

    def _settings(self) -> dict[str, Any]:
        return self._given

    def _adopt(self, settings: dict[str, Any]) -> None:
        self._given, self._seed = settings, settings["seed"]
        self._search = SearchSettings.parse(
            **{key: settings[key] for key in ("dim", "budget", "islands")}
        )

    def _start(self) -> None:
        dim = self._search.dim
        self._islands = [
            Strategy(
                [0.0] * dim,
                1,
                (self._seed, 1, island),
                population=population_size(dim),
                diagonal=dim > 100,
            )
            for island in range(self._search.islands)
        ]
        self._flipped = np.zeros(self._given["samples"], bool)
        self._tries = np.zeros(self._given["samples"], int)
        self._steps = {True: 1.0, False: 1.5}
        self._broad = True

    def _ask(self, generation: int) -> list[dict[str, Any]]:
        size, population = round_size(self._search), population_size(self._search.dim)
        if generation * size >= evaluations(self._search):
            return []
        self._learn(range(max(0, generation - 1) * size, generation * size))
        self._broad = generation % _BROAD_EVERY == 0
        random = np.random.default_rng([self._seed, 2, generation])
        own = (
            [{"mix": mix} for island in self._islands for mix in island.ask()]
            if self._broad
            else self._aims(size, random)
        )
        shared = {"generation": generation, "step": self._steps[self._broad]}
        return [
            {**config, **shared, "island": at // population, "place": at % population}
            for at, config in enumerate(own)
        ]

    def _learn(self, numbers: range) -> None:
        found = [each for each in map(self._feedback, numbers) if each]
        for flips, _ in found:
            self._flipped |= np.unpackbits(flips, count=len(self._flipped)).astype(bool)
        if found:
            typical = np.sqrt(self._steps[self._broad] * np.median([step for _, step in found]))
            self._steps[self._broad] = float(f"{typical:.2g}")

    def _aims(self, count: int, random: np.random.Generator) -> list[dict[str, Any]]:
        """A sample that is aimed at again gets its next likeliest class for a rival."""
        order = np.argsort(self._tries + 2 * self._flipped, kind="stable")
        window = order[: max(count, int(_WINDOW * len(order)))]
        aims = []
        for rank in np.resize(random.permutation(window), count).tolist():
            aims.append({"aim": rank, "rival": int(self._tries[rank])})
            self._tries[rank] += 1
        return aims

    def _tell(self, costs: list[float | None]) -> None:
        size = population_size(self._search.dim)
        for island, strategy in enumerate(self._islands if self._broad else ()):
            strategy.tell(costs[island * size : (island + 1) * size])
