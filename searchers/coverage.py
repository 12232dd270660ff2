"""The search that widens the whole set, by aiming at what no member has flipped yet."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rayx.searchers.generational import GenerationalSearcher
from rayx.searchers.latent import evaluations, round_size
from rayx.searchers.strategy import Strategy, population_size
from rayx.settings.latent import SearchSettings

_BROAD_EVERY = 8
_WINDOW = 0.15
"""Aims are drawn from this share of all samples: the least confident of those still unflipped."""


class CoverageSearcher(GenerationalSearcher):
    """Suggests the configs of `rayx.commands.rashomon.coverage.CoverageObjective`.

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
        metric: str = "train_disagreement",
    ) -> None:
        super().__init__(metric, "max")
        self._feedback = feedback
        self._learnt: list[dict[str, list[Any]]] = []
        """From each generation: the samples that it was first to flip, and its steps."""
        search = {"dim": dim, "budget": budget, "islands": islands}
        self._adopt({"samples": samples, **search, "seed": seed})

    def _settings(self) -> dict[str, Any]:
        return self._given

    def _adopt(self, settings: dict[str, Any]) -> None:
        self._given, self._seed = settings, settings["seed"]
        search = {key: settings[key] for key in ("dim", "budget", "islands")}
        self._search = SearchSettings.parse(**search)

    def _start(self) -> None:
        dim = self._search.dim
        keys = [(self._seed, 1, island) for island in range(self._search.islands)]
        size, diagonal = population_size(dim), dim > 100
        self._islands = [
            Strategy([0.0] * dim, 1, key, population=size, diagonal=diagonal) for key in keys
        ]
        self._flipped = np.zeros(self._given["samples"], bool)
        self._tries = np.zeros(self._given["samples"], int)
        self._steps = {True: 1.0, False: 1.5}
        self._broad = True

    def _ask(self, generation: int) -> list[dict[str, Any]]:
        size, population = round_size(self._search), population_size(self._search.dim)
        if generation * size >= evaluations(self._search):
            return []
        for learnt in self._learnt[generation - 1 : generation] if generation else ():
            self._learn(learnt)
        self._broad = generation % _BROAD_EVERY == 0
        random = np.random.default_rng([self._seed, 2, generation])
        if self._broad:
            own = [{"mix": mix} for island in self._islands for mix in island.ask()]
        else:
            own = self._aims(size, random)
        shared = {"generation": generation, "step": self._steps[self._broad]}
        return [
            {**config, **shared, "island": at // population, "place": at % population}
            for at, config in enumerate(own)
        ]

    def _finished(self, index: int) -> None:
        generation = len(self._history)
        if len(self._learnt) == generation:
            self._learnt.append({"flips": [], "steps": []})
        if found := self._feedback(generation * round_size(self._search) + index):
            flips = np.unpackbits(found[0], count=len(self._flipped)) > self._flipped
            learnt = self._learnt[generation]
            learnt["flips"] = sorted({*learnt["flips"], *np.flatnonzero(flips).tolist()})
            learnt["steps"] = sorted([*learnt["steps"], found[1]])

    def _learn(self, learnt: dict[str, list[Any]]) -> None:
        self._flipped[learnt["flips"]] = True
        if learnt["steps"]:
            typical = np.sqrt(self._steps[self._broad] * np.median(learnt["steps"]))
            self._steps[self._broad] = float(f"{typical:.2g}")

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"learnt": [dict(each) for each in self._learnt]}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._learnt = [dict(each) for each in state.get("learnt", [])]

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
