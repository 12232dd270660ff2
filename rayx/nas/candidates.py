"""Where a search gets cells that it has not trained."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from rayx.nas.space import Space

# After this many draws in a row that bring nothing new, the space counts as used up.
_PATIENCE = 300


class Candidates:
    """Offers connected cells, and never two equivalent ones.

    With a `pool`, only its cells are offered for as long as any is left.
    """

    def __init__(self, space: Space, random: np.random.Generator, pool: Sequence[str] = ()) -> None:
        self._space, self._random = space, random
        self._pool = {space.graph(cell).key: cell for cell in pool}
        self._taken: set[str] = set()

    def take(self, cell: str) -> None:
        key = self._space.graph(cell).key
        self._taken.add(key)
        self._pool.pop(key, None)

    def draw(self, count: int, *, at_least: int = 0) -> list[str]:
        """Up to `count` at random. The space makes up what a pool lacks of `at_least`."""
        pooled = list(self._pool.values())
        cells = [pooled[at] for at in self._random.permutation(len(pooled))[:count]]
        wanted = at_least if cells else count
        return cells + list(islice(self._fresh(), max(0, wanted - len(cells))))

    def near(self, cell: str) -> str | None:
        """A mutation of `cell`; or, where those are used up or not in the pool, a few in a row."""
        for attempt in range(_PATIENCE):
            child = cell
            for _ in range(1 + attempt // 50):
                child = self._space.mutate(child, self._random)
            graph = self._space.graph(child)
            if graph.key in self._pool:
                return self._pool[graph.key]
            if not self._pool and graph.connected and graph.key not in self._taken:
                return child
        return next(iter(self.draw(1)), None)

    def _fresh(self) -> Iterator[str]:
        seen, misses = self._taken | self._pool.keys(), 0
        while misses < _PATIENCE:
            cell = self._space.sample(self._random)
            graph = self._space.graph(cell)
            misses += 1
            if graph.connected and graph.key not in seen:
                seen.add(graph.key)
                misses = 0
                yield cell
