"""Running a user's Tune scheduler beside a searcher of rayx's."""

from typing import Any

from ray.tune.schedulers import (
    AsyncHyperBandScheduler,
    HyperBandForBOHB,
    MedianStoppingRule,
    TrialScheduler,
)
from ray.tune.search import SearchAlgorithm, Searcher, SearchGenerator

from rayx.core.errors import InputError
from rayx.searchers.state import Uncopied


def checked_scheduler(scheduler: Any, metric: str, mode: str) -> TrialScheduler:
    """One that names no metric of its own gets the search's."""
    if not isinstance(scheduler, TrialScheduler):
        raise InputError(f"--scheduler must be one of Tune's, not a {type(scheduler).__name__}.")
    if isinstance(scheduler, HyperBandForBOHB):
        raise InputError("HyperBandForBOHB needs BOHB's searcher. Use HyperBandScheduler or ASHA.")
    if not scheduler.metric:
        scheduler.set_search_properties(metric, None if getattr(scheduler, "_mode", None) else mode)
    elif scheduler.metric == metric:
        scheduler.set_search_properties(None, mode)
    return scheduler


def pauses_trials(scheduler: TrialScheduler | None) -> bool:
    return not isinstance(scheduler, AsyncHyperBandScheduler | MedianStoppingRule | None)


class Unlimited(Uncopied, SearchAlgorithm):
    """Lets as many trials run as have room. Tune's own limit counts those that are paused, and so
    would starve HyperBand and PBT. PBT also refuses a searcher unless it is wrapped like this.
    """

    STAND_IN = SearchAlgorithm

    def __init__(self, searcher: Searcher) -> None:
        self._inner = SearchGenerator(searcher)

    @property
    def total_samples(self) -> int:
        return self._inner.total_samples

    def add_configurations(self, experiments: Any) -> None:
        self._inner.add_configurations(experiments)

    def next_trial(self) -> Any:
        return self._inner.next_trial()

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._inner.on_trial_result(trial_id, result)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self._inner.on_trial_complete(trial_id, result, error)

    def is_finished(self) -> bool:
        return self._finished or self._inner.is_finished()
