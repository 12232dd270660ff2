"""The searcher of `rayx search`: CMAESSearcher, with each config under several seeds."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from ray.tune.search import Searcher

from rayx.searchers.cmaes import CMAESSearcher
from rayx.searchers.encoding import Encoding
from rayx.searchers.space import SearchSpace
from rayx.searchers.state import Uncopied, as_number
from rayx.settings.pool import TuningSettings
from rayx.tables.frames import flatten
from rayx.tables.names import POINT


def config_of(space: dict[str, Any], row: Mapping[str, Any]) -> dict[str, Any]:
    """As the trainable got it, but for its seed. The row's own columns hold objects as text."""
    return Encoding(SearchSpace(space)).config(np.array(json.loads(row[POINT])))


class SeededSearcher(Uncopied, Searcher):
    """Gives the trials that are `left` their numbers, and each config its seeds. A search that goes
    on takes the `rows` so far as a warm start.
    """

    kept: tuple[str, ...] = ("training_iteration", "done")
    reads_metric = True

    def __init__(
        self, space: dict[str, Any], settings: TuningSettings, left: list[int], rows: dict[int, Any]
    ) -> None:
        super().__init__(settings.metric, settings.mode)
        seed = int(np.random.default_rng([settings.seed, len(rows)]).integers(2**62))
        self._inner = CMAESSearcher(space, self.metric, self.mode, seed=seed)
        self._encoding, self._seeds, self._left = Encoding(SearchSpace(space)), settings.seeds, left
        self._points = {n // self._seeds: json.loads(row[POINT]) for n, row in rows.items()}
        self._numbers: dict[str, int] = {}
        self._latest: dict[str, Any] = {}
        self._values: dict[int, list[float]] = defaultdict(list)
        for number, row in rows.items():
            self._add(number // self._seeds, None if "failure" in row else row.get(self.metric))
        self._warm_start()

    def _add(self, group: int, value: Any) -> None:
        number = as_number(value)
        self._values[group].append(np.nan if number is None else number)

    def _warm_start(self) -> None:
        means = {group: np.mean(own) for group, own in self._values.items()}
        sound = (group for group in means if np.isfinite(means[group]))
        if ranked := sorted(sound, key=means.__getitem__, reverse=self.mode == "max"):
            self._inner.start_from(np.array([self._points[group] for group in ranked]))
            self._inner.suggest("known")  # It begins with the best, which need not run again.
            self._inner.on_trial_complete("known", {self.metric: means[ranked[0]]})

    def given(self, trial_id: str) -> tuple[int, dict[str, Any]]:
        return (number := self._numbers[trial_id]), flatten(self._config(number))

    def extra_columns(self, trial_id: str) -> dict[str, Any]:
        return {POINT: json.dumps(self._points[self._numbers[trial_id] // self._seeds])}

    def _config(self, number: int) -> dict[str, Any]:
        group, seed = divmod(number, self._seeds)
        if group not in self._points:
            self._inner.suggest(str(group))
            self._points[group] = self._inner.point_of(str(group))
        config = self._encoding.config(np.array(self._points[group]))
        return config | ({"seed": seed} if self._seeds > 1 else {})

    def suggest(self, trial_id: str) -> Any:
        if len(self._numbers) == len(self._left):
            return Searcher.FINISHED
        return self._config(self._numbers.setdefault(trial_id, self._left[len(self._numbers)]))

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if self._seeds == 1:
            self._inner.on_trial_result(str(self._numbers[trial_id]), result)
        elif self.metric in result:
            self._latest[trial_id] = result[self.metric]

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        group = self._numbers[trial_id] // self._seeds
        if self._seeds == 1:
            self._inner.on_trial_complete(str(group), result, error)
            return
        self.on_trial_result(trial_id, result or {})
        self._add(group, None if error else self._latest.pop(trial_id, None))
        if len(self._values[group]) == self._seeds:
            self._inner.on_trial_complete(str(group), {self.metric: np.mean(self._values[group])})

    def save(self, checkpoint_path: str) -> None:
        """The run's rows are its state."""
