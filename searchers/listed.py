"""A searcher for configs that were all drawn beforehand."""

from collections.abc import Sequence
from typing import Any

from ray.tune.search import Searcher

from rayx.searchers.state import JsonSearcher


class ListSearcher(JsonSearcher):
    """Suggests `configs` in order. Unlike Tune's own list, they need not share their keys."""

    def __init__(
        self, configs: Sequence[dict[str, Any]], metric: str | None = None, mode: str | None = None
    ) -> None:
        super().__init__(metric, mode)
        self._configs = list(configs)
        self.positions: dict[str, int] = {}
        """Which config each trial got."""

    def suggest(self, trial_id: str) -> Any:
        if len(self.positions) == len(self._configs):
            return Searcher.FINISHED
        return self._configs[self.positions.setdefault(trial_id, len(self.positions))]

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Results change nothing, which is what keeps the trials independent."""

    def get_state(self) -> dict[str, Any]:
        return {"positions": dict(self.positions)}

    def set_state(self, state: dict[str, Any]) -> None:
        self.positions = dict(state["positions"])
