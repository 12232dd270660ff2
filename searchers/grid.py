"""Several settings of the DIVERSE search, side by side as islands."""

from collections.abc import Sequence
from typing import Any

from rayx.searchers.generational import GenerationalSearcher
from rayx.searchers.latent import LatentSearcher


class GridSearcher(GenerationalSearcher):
    """Each variant has `LatentSearcher`'s keywords, and the `epsilon` and `lambda_` of its fitness.

    All share one projection, of the largest d. A shorter latent is filled up with zeros, which
    leaves it the first rows: a random projection of its own size.
    """

    def __init__(self, variants: Sequence[dict[str, Any]]) -> None:
        super().__init__("log_fitness", "max")
        self._variants = list(variants)

    def _settings(self) -> dict[str, Any]:
        return {"variants": self._variants}

    def _adopt(self, settings: dict[str, Any]) -> None:
        self._variants = settings["variants"]

    def _start(self) -> None:
        self._searches = [
            LatentSearcher(**{k: v for k, v in variant.items() if k not in ("epsilon", "lambda_")})
            for variant in self._variants
        ]
        for search in self._searches:
            search._start()

    def _ask(self, generation: int) -> list[dict[str, Any]]:
        self._asked = [search._ask(generation) for search in self._searches]
        dim = max(variant["dim"] for variant in self._variants)
        islands = self._variants[0]["islands"]
        return [
            {
                **config,
                "z": [*config["z"], *[0.0] * (dim - variant["dim"])],
                "island": at * islands + config["island"],
                "variant": at,
                "epsilon": variant["epsilon"],
                "lambda_": variant["lambda_"],
            }
            for at, (variant, configs) in enumerate(zip(self._variants, self._asked, strict=True))
            for config in configs
        ]

    def _tell(self, costs: list[float | None]) -> None:
        for search, asked in zip(self._searches, self._asked, strict=True):
            if asked:
                search._tell(costs[: len(asked)])
            costs = costs[len(asked) :]
