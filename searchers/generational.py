"""What the CMA-ES searchers share: handing out a generation, and waiting for all of it."""

from abc import abstractmethod
from itertools import filterfalse
from typing import Any

from ray.tune.search import Searcher

from rayx.core.errors import InputError
from rayx.searchers.state import JsonSearcher, as_number, checked_objective


class GenerationalSearcher(JsonSearcher):
    """A searcher whose whole state is its settings and the costs that it was told.

    Costs are told in candidate order, whatever the order in which trials end. Restoring tells
    them again, so a checkpoint is plain JSON and holds no object of any library.
    """

    def __init__(self, metric: str | None, mode: str | None) -> None:
        super().__init__(*checked_objective(metric, mode))
        self._history: list[list[float | None]] = []
        self._configs: list[dict[str, Any]] | None = None
        self._live: dict[str, int] = {}
        self._costs: dict[int, float | None] = {}
        self._latest: dict[str, float | None] = {}
        self._unheard: set[str] = set()
        self._told = False

    @abstractmethod
    def _start(self) -> None:
        """Set the search back to its beginning."""

    @abstractmethod
    def _ask(self, generation: int) -> list[dict[str, Any]]:
        """The configs of a generation; none when the search is over."""

    @abstractmethod
    def _tell(self, costs: list[float | None]) -> None: ...

    @abstractmethod
    def _settings(self) -> dict[str, Any]: ...

    @abstractmethod
    def _adopt(self, settings: dict[str, Any]) -> None:
        """Take over what `_settings` saved."""

    def _finished(self, index: int) -> None:
        """That candidate of the current generation has ended."""

    def suggest(self, trial_id: str) -> Any:
        self._catch_up()
        if not self._configs:
            return Searcher.FINISHED
        taken = {*self._costs, *self._live.values()}
        free = next(filterfalse(taken.__contains__, range(len(self._configs))), None)
        # A trial that was live in a checkpoint may never come back. When only such trials hold up
        # the generation, their candidates are handed out again, and the first result counts.
        if free is None and self._live.keys() <= self._unheard:
            free = min(self._live.values(), default=None)
        if free is None:
            return None
        self._live[trial_id] = free
        return self._configs[free]

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._unheard.discard(trial_id)
        if trial_id in self._live and self.metric in result:
            self._latest[trial_id] = self._cost(result)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if trial_id not in self._live:  # After a restore, Tune may repeat or invent an id.
            return
        # A scheduler may stop a trial without a final result; its last report then counts.
        self.on_trial_result(trial_id, result or {})
        cost = self._latest.pop(trial_id, None)
        index = self._live.pop(trial_id)
        self._costs[index] = None if error else cost
        if index in self._live.values():
            self._live = {trial: other for trial, other in self._live.items() if other != index}
        self._catch_up()
        self._finished(index)
        if len(self._costs) == len(self._configs or ()):
            self._history.append([self._costs.pop(index) for index in sorted(self._costs)])
            self._tell(self._history[-1])
            self._told = True

    def _catch_up(self) -> None:
        """A generation is drawn only when it is wanted."""
        if self._configs is None:
            self._replay()
        elif self._told:
            self._configs = self._ask(len(self._history))
        self._told = False

    def get_state(self) -> dict[str, Any]:
        return {
            "metric": self._metric,
            "mode": self._mode,
            "settings": self._settings(),
            "history": [list(costs) for costs in self._history],
            "live": dict(self._live),
            "costs": list(self._costs.items()),
            "latest": dict(self._latest),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._metric, self._mode = state["metric"], state["mode"]
        self._adopt(state["settings"])
        self._history = [[as_number(cost) for cost in costs] for costs in state["history"]]
        self._live = dict(state["live"])
        self._costs = {index: as_number(cost) for index, cost in state["costs"]}
        self._latest = {trial: as_number(cost) for trial, cost in state["latest"].items()}
        self._unheard = set(self._live)
        self._configs = None

    def _replay(self) -> None:
        if not self.metric or not self.mode:
            raise InputError(
                f"{type(self).__name__} needs a metric and a mode. Give them to it, or to "
                "TuneConfig together with a param_space."
            )
        self._start()
        for generation, costs in enumerate(self._history):
            self._ask(generation)
            self._tell(costs)
        self._configs = self._ask(len(self._history))

    def _cost(self, result: dict[str, Any]) -> float | None:
        value = as_number(result[self.metric])
        return value if value is None or self.mode == "min" else -value
