"""One CMA-ES run on pycma, made reproducible and safe against failed candidates."""

import math
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np


def import_cma() -> Any:
    """Import pycma on first use, since it brings in scipy.stats and pyplot."""
    with warnings.catch_warnings(action="ignore"):
        return import_module("cma")


def population_size(dim: int) -> int:
    """4 + ⌊3 ln d⌋."""
    return 4 + int(3 * math.log(dim))


class Strategy:
    """`ask` for a generation, then `tell` its costs. Lower is better.

    Its random numbers depend only on `key` and the generation, so telling the same costs again
    rebuilds the same state. pycma's own stopping rules are not used: the budget decides.
    """

    def __init__(
        self,
        mean: Sequence[float],
        sigma: float,
        key: Sequence[int],
        *,
        population: int,
        diagonal: bool = False,
        unit_cube: bool = False,
        least_std: Sequence[float] | None = None,
    ) -> None:
        self.generation = 0
        self._key = list(key)
        self._random = np.random.default_rng([*key, 0])
        options: dict[str, Any] = {
            "popsize": population,
            "CMA_diagonal": diagonal,
            "CMA_mirrors": 0,
            # Otherwise pycma seeds NumPy's global generator, and takes 0 to mean the clock.
            "seed": math.nan,
            "randn": lambda *shape: self._random.standard_normal(shape),
            "verbose": -9,
            "verb_log": 0,
            "signals_filename": "",
        }
        if unit_cube:
            options["bounds"] = [0, 1]
        if least_std is not None:
            options["minstd"] = np.array(least_std)
        with warnings.catch_warnings(action="ignore"):
            self._cma = import_cma().CMAEvolutionStrategy(list(mean), sigma, options)

    def ask(self) -> list[list[float]]:
        self._random = np.random.default_rng([*self._key, self.generation])
        with warnings.catch_warnings(action="ignore"):
            self._asked = self._cma.ask()
        return [point.tolist() for point in self._asked]

    def tell(self, costs: Sequence[float | None]) -> None:
        """None and NaN rank last; pycma would give them the median."""
        values = np.array(costs, dtype=float)
        order = np.lexsort((np.arange(len(values)), values, np.isnan(values)))
        with warnings.catch_warnings(action="ignore"):
            self._cma.tell(self._asked, np.argsort(order).astype(float).tolist())
        self.generation += 1
