"""The searcher of `rayx search`: CMAESSearcher, with each config under several seeds."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from ray.tune.search import Searcher
from ray.tune.utils.util import deep_update, unflatten_dict

from rayx.core.objectives import Objectives
from rayx.searchers.cmaes import CMAESSearcher
from rayx.searchers.encoding import Encoding
from rayx.searchers.space import SearchSpace
from rayx.searchers.state import Uncopied, as_number
from rayx.settings.pool import TuningSettings
from rayx.tables.frames import flatten
from rayx.tables.names import MUTATIONS, POINT


def config_of(space: dict[str, Any], row: Mapping[str, Any]) -> dict[str, Any]:
    """As the trainable last got it, but for its seed. The row's columns hold objects as text."""
    config = Encoding(SearchSpace(space)).config(np.array(json.loads(row[POINT])))
    changes = row.get(MUTATIONS)
    return (
        deep_update(config, unflatten_dict(json.loads(changes)), True)
        if isinstance(changes, str)
        else config
    )


class SeededSearcher(Uncopied, Searcher):
    """Gives the trials that are `left` their numbers, and each config its seeds. A search that goes
    on takes the `rows` so far as a warm start.
    """

    kept: tuple[str, ...] = ("training_iteration", "done")

    def __init__(
        self,
        space: dict[str, Any],
        objectives: Objectives,
        settings: TuningSettings,
        left: list[int],
        rows: dict[int, Any],
    ) -> None:
        super().__init__(*objectives.first)
        seed = int(np.random.default_rng([settings.seed, len(rows)]).integers(2**62))
        limits, self.reads = list(map(str, objectives.constraints)), objectives.names
        self._inner = CMAESSearcher(
            space, objectives.metrics, objectives.modes, constraints=limits, seed=seed
        )
        self._encoding, self._seeds, self._left = Encoding(SearchSpace(space)), settings.seeds, left
        self._points = {n // self._seeds: json.loads(row[POINT]) for n, row in rows.items()}
        self._numbers: dict[str, int] = {}
        self._latest: dict[str, dict[str, Any]] = defaultdict(dict)
        self._values: dict[int, list[Any]] = defaultdict(list)
        for number, row in rows.items():
            self._add(number // self._seeds, {} if "failure" in row else row)
        if objectives.is_plain:
            self._warm_start()
        for group in () if objectives.is_plain else self._values:
            self._inner.recall(np.array(self._points[group]), self._means(group))

    def _add(self, group: int, result: Mapping[str, Any]) -> None:
        self._values[group].append([as_number(result.get(name)) for name in self.reads])

    def _means(self, group: int) -> dict[str, float]:
        """Over a config's seeds. They are NaN if one of those failed."""
        means = np.array(self._values[group], float).mean(0).tolist()
        return dict(zip(self.reads, means, strict=True))

    def _warm_start(self) -> None:
        means = {group: self._means(group)[self.metric] for group in self._values}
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
        self._latest[trial_id] |= {name: result[name] for name in self.reads if name in result}
        if self._seeds == 1:
            self._inner.on_trial_result(str(self._numbers[trial_id]), result)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        group, latest = self._numbers[trial_id] // self._seeds, self._latest.pop(trial_id, {})
        if self._seeds == 1:
            # The job itself says which metric is missing, and stops in good order.
            missing = {name: None for name in self.reads if name not in latest}
            self._inner.on_trial_complete(str(group), result and missing | result, error)
            return
        self._add(group, {} if error else latest | (result or {}))
        if len(self._values[group]) == self._seeds:
            self._inner.on_trial_complete(str(group), self._means(group))

    def save(self, checkpoint_path: str) -> None:
        """The run's rows are its state."""
