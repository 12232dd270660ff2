"""rayx's searcher for an ordinary Tune search space."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from ray.tune.result import AUTO_RESULT_KEYS

from rayx.core.errors import InputError, nearest
from rayx.core.objectives import Constraint, Objectives, as_costs, each_of
from rayx.searchers.curves import Curve, Trial
from rayx.searchers.encoding import ABSENT, Encoding
from rayx.searchers.pareto import ParetoScreening
from rayx.searchers.plain_cmaes import OverSpace, PlainCMAESSearcher
from rayx.searchers.screening import Screening
from rayx.searchers.space import Path, SearchSpace, lookup
from rayx.searchers.state import JsonSearcher, as_number, checked_objective


class CMAESSearcher(OverSpace, JsonSearcher):
    """CMA-ES for any trainable, with a surrogate that picks the most promising of its samples.

    >>> tune.Tuner(
    ...     lambda config: {"loss": (config["x"] - 1) ** 2},
    ...     param_space={"x": tune.uniform(-5, 5)},
    ...     tune_config=tune.TuneConfig(
    ...         search_alg=CMAESSearcher(seed=0), metric="loss", mode="min", num_samples=40
    ...     ),
    ... ).fit()

    It adapts ranges, choices and what is nested in choices, and restarts when it stalls. It never
    waits for a trial, so any number can run at once. Failed and NaN trials rank last.

    With several metrics it looks for their Pareto front, and with constraints for the best of the
    trials that meet them:

    >>> CMAESSearcher(space, ["loss", "size"], ["min", "min"], constraints=["latency <= 20"])

    Args:
        space: The search space, if it is not given as the Tuner's `param_space`.
        metric: The result to optimise, if it is not given in `TuneConfig`; or a list of several.
        mode: 'min' or 'max', likewise.
        points_to_evaluate: Configs, whole or in part, to run first. CMA-ES starts from the best.
        constraints: Limits on any results, such as 'latency <= 20'.
        sigma: The first step size, as a share of each range.
        population: Trials from one step of CMA-ES to the next. It doubles at each restart.
        seed: Makes the search reproducible, as long as trials end in the same order.
        warm_start: An earlier search to start from: anything that `rayx.read_trials` reads.
        time_attr: The measure of progress at which a stopped trial is compared with others. None
            compares last reports.
    """

    def __init__(
        self,
        space: dict[str, Any] | None = None,
        metric: str | Sequence[str] | None = None,
        mode: str | Sequence[str] | None = None,
        points_to_evaluate: list[dict[str, Any]] | None = None,
        *,
        constraints: str | Sequence[str] | None = None,
        sigma: float = 0.25,
        population: int | None = None,
        seed: int | None = None,
        warm_start: Any = None,
        time_attr: str | None = "training_iteration",
    ) -> None:
        self._constraints = [str(Constraint.of(own)) for own in each_of(constraints)]
        if len(each_of(metric)) > 1 or len(each_of(mode)) > 1:
            Objectives.of(metric, mode)
            super().__init__(list(each_of(metric)), list(each_of(mode)))  # type: ignore[arg-type]
        else:
            super().__init__(
                *checked_objective(*((*each_of(own), None)[0] for own in (metric, mode)))
            )
        self._configure(points_to_evaluate, sigma, population, seed)
        self._warm_start, self._time_attr = warm_start, time_attr
        self._started: Screening | ParetoScreening | None = None
        self._saved: dict[str, Any] | None = None
        """A restored search, until the space is known."""
        self._suggested = 0
        self._running: dict[str, Trial] = {}
        self._reported: set[str] = set()
        if space:
            self._set_space(SearchSpace(space))

    def _set_space(self, space: SearchSpace) -> None:
        if not (space.axes or space.choices):
            raise InputError("The search space has no range and no choice, such as tune.uniform.")
        for point in self._points:
            space.check(point)
        self._space = space

    def set_search_properties(
        self, metric: str | None, mode: str | None, config: dict[str, Any], **spec: Any
    ) -> bool:
        if isinstance(self._metric, list):  # The Tuner's one metric is for its scheduler.
            metric = mode = None
        return super().set_search_properties(metric, mode, config, **spec)

    @property
    def _objectives(self) -> Objectives:
        if not self.metric or not self.mode:
            raise InputError(
                "CMAESSearcher needs a metric and a mode. Give them to it, or to TuneConfig "
                "together with a param_space."
            )
        return Objectives.of(self.metric, self.mode, self._constraints)

    @property
    def at_once(self) -> int:
        """How many trials make a round, where they are evaluated in rounds."""
        return self._search.population

    def point_of(self, trial_id: str) -> list[float]:
        """A running trial's point. Unlike its config in a log, this loses nothing as JSON."""
        return self._running[trial_id].point

    def start_from(self, ranked: np.ndarray) -> None:
        """A warm start from what `point_of` gave in this same space, with the best first."""
        self._search.start_from(ranked)

    def recall(self, point: np.ndarray, result: dict[str, Any]) -> None:
        """Learn from a trial that has run before, at what `point_of` gave in this same space."""
        self._running[""] = self._trial(self._search.start_at(point))
        self.on_trial_complete("", result)

    def _trial(self, point: np.ndarray, *, given: bool = False) -> Trial:
        others = [Curve() for _ in self._objectives.measured[1:]]
        return Trial(point.tolist(), given=given, others=others)

    def suggest(self, trial_id: str) -> dict[str, Any]:
        search, number = self._search, self._suggested
        random = np.random.default_rng([self._seed, 0, number])
        point = search.ask(list(self._running.values()), random)
        config = search.encoding.config(point)
        if given := number < len(self._points):
            assert self._space
            config = self._space.completed(self._points[number], config, random)
            found = search.encoding.point(lambda path: _value_at(config, path), point)
            point = search.start_at(point if found is None else found)
        self._running[trial_id] = self._trial(point, given=given)
        self._suggested += 1
        return config

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if trial_id not in self._running:
            return
        self._reported.update(result)
        curves = self._running[trial_id].curves
        for curve, (metric, mode) in zip(curves, self._objectives.measured, strict=True):
            if metric in result:
                value = as_number(result[metric])
                cost = math.inf if value is None else as_costs(value, mode)
                curve.add(self._progress(result), cost)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if trial_id not in self._running:  # After a restore, Tune may repeat or invent an id.
            return
        # Tune holds back the report at which a trial is stopped. A function that returns has its
        # last report repeated here.
        trial, progress = self._running[trial_id], self._progress(result or {})
        stopped = self._time_attr in (result or {}) and trial.reached != progress
        self.on_trial_result(trial_id, result or {})
        del self._running[trial_id]
        for curve in trial.curves:
            curve.stopped = stopped
        if error:
            trial.curve, *trial.others = (Curve() for _ in trial.curves)
        elif result and not (stopped and self._another_reached(progress)):
            self._check_reported()
        self._search.tell(trial, len(self._running))

    def _another_reached(self, progress: float) -> bool:
        """Then that one will show what a whole trial reports."""
        return any((own.reached or 0) >= progress for own in self._running.values())

    def _check_reported(self) -> None:
        for name in (own for own in self._objectives.names if own not in self._reported):
            known = sorted(self._reported - set(AUTO_RESULT_KEYS))
            raise InputError(f"The trainable reports no {name!r}. {nearest(name, known)}")

    def _progress(self, result: dict[str, Any]) -> float:
        return as_number(result.get(self._time_attr or "")) or 0.0

    @property
    def _search(self) -> Screening | ParetoScreening:
        if self._started is None:
            self._started, self._saved, self._warm_start = self._start(), None, None
        return self._started

    def _start(self) -> Screening | ParetoScreening:
        objectives = self._objectives
        if self._space is None:
            raise InputError("CMAESSearcher has no search space. Give the Tuner a param_space.")
        given = Encoding(self._space), self._sigma, self._population
        search: Screening | ParetoScreening
        search = opening = ParetoScreening(*given, objectives)
        if objectives.is_plain:  # Given points say where CMA-ES is to start.
            search = Screening(*given, None if self._points else opening)
        if self._saved:
            if self._saved["space"] != search.encoding.described():
                raise InputError(
                    "This state was saved with another search space. Restore it with that."
                )
            search.set_state(self._saved)
        elif self._warm_start is not None:
            from rayx.searchers.warm_start import best_first  # It brings in the readers of logs.

            search.start_from(best_first(self._warm_start, search.encoding, objectives, self._seed))
        return search

    def get_state(self) -> dict[str, Any]:
        search = self._started
        return {
            "metric": self._metric,
            "mode": self._mode,
            "constraints": self._constraints,
            **self._configuration(),
            "time_attr": self._time_attr,
            "suggested": self._suggested,
            "running": {name: asdict(trial) for name, trial in self._running.items()},
            "reported": sorted(self._reported),
            "search": {"space": search.encoding.described(), **search.get_state()}
            if search
            else self._saved,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        if "history" in state:
            space = self._space.template if self._space else None
            plain = PlainCMAESSearcher(space, points_to_evaluate=self._points)
            plain.set_state(state)
            self.__setstate__(vars(plain))
            return
        self._reconfigure(state)
        for name in ("metric", "mode", "time_attr", "suggested"):
            setattr(self, f"_{name}", state[name])
        self._constraints = state.get("constraints", [])
        self._reported = set(state.get("reported", ()))
        self._running = {name: Trial.restored(each) for name, each in state["running"].items()}
        self._started, self._saved = None, state["search"]

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """This name once stood for plain CMA-ES. What was saved then goes on as that."""
        self.__dict__ = {"_constraints": [], "_reported": set()} | attributes
        if "_history" in attributes:
            self.__class__ = PlainCMAESSearcher  # type: ignore[assignment]


def _value_at(config: dict[str, Any], path: Path) -> Any:
    try:
        return lookup(config, path)
    except (LookupError, TypeError):
        return ABSENT
