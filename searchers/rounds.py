"""Turning a searcher of single candidates into one of rounds, with a Tune trial for each round."""

from collections.abc import Callable, Sequence
from typing import Any

from ray.tune.search import Searcher
from ray.tune.utils import flatten_dict

from rayx.searchers.state import JsonSearcher


class Rounds(JsonSearcher):
    """Suggests {'round', 'first', 'metric', 'mode', 'candidates'}, for `RoundTrainable`.

    Tune spends tens of milliseconds on a trial and keeps one idle actor, so with a trial for each
    cheap candidate it runs at the pace of one worker. A round holds all that `inner` will suggest
    without waiting (for CMA-ES, a population), or `size` candidates if that is fewer.

    Args:
        inner: Any Tune searcher that knows its space, metric and mode.
        budget: Candidates in all. Default: until `inner` finishes.
        size: The most candidates in a round.
    """

    def __init__(self, inner: Searcher, *, budget: int | None = None, size: int = 10_000) -> None:
        super().__init__(metric=inner.metric, mode=inner.mode)
        self._inner = inner  # Not `searcher`: Tune would take that for one of its own wrappers.
        self._budget, self._size = budget, size
        self._rounds = self._suggested = 0
        self._live: dict[str, tuple[int, int]] = {}
        self.stop: Callable[[], bool] = bool
        """Asked before each round."""

    def suggest(self, trial_id: str) -> Any:
        if self._live:
            return None
        if self.stop():
            return Searcher.FINISHED
        first = self._suggested
        candidates: list[dict[str, Any]] = []
        size = min(self._size, getattr(self._inner, "at_once", self._size))
        while len(candidates) < size and self._suggested != self._budget:
            config = self._inner.suggest(str(self._suggested))
            if config is None or config == Searcher.FINISHED:
                break
            candidates.append(config)
            self._suggested += 1
        if not candidates:
            return Searcher.FINISHED
        self._live[trial_id] = (first, len(candidates))
        self._rounds += 1
        return {
            "round": self._rounds - 1,
            "first": first,
            "metric": self.metric,
            "mode": self.mode,
            "candidates": candidates,
        }

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if trial_id not in self._live:
            return
        first, count = self._live.pop(trial_id)
        lost = [{"failure": "the round failed"}] * count
        scores = lost if error or not result else result["scores"]
        for number, score in enumerate(scores, first):
            own = None if "failure" in score else flatten_dict(score)
            self._inner.on_trial_complete(str(number), own, own is None)

    def replay(self, scores: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        """Go through the rounds that an earlier run finished, and return their candidates."""
        candidates: list[dict[str, Any]] = []
        # Its last round may have been a short one.
        budget, self._budget = self._budget, len(scores)
        while (round_ := self.suggest("replay")) != Searcher.FINISHED:
            candidates += round_["candidates"]
            self.on_trial_complete("replay", {"scores": scores[round_["first"] : len(candidates)]})
        self._budget = budget
        return candidates

    def get_state(self) -> dict[str, Any]:
        counts = {"rounds": self._rounds, "suggested": self._suggested}
        return {**counts, "live": dict(self._live), "inner": self._inner.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        self._rounds, self._suggested = state["rounds"], state["suggested"]
        self._live = {trial: (first, count) for trial, (first, count) in state["live"].items()}
        self._inner.set_state(state["inner"])
