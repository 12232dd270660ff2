"""Stopping a Tuner in good order, on a signal or on an error in the driver."""

import signal
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self
from weakref import WeakKeyDictionary

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.stopper import NoopStopper

from rayx.cluster.internals import actor_of
from rayx.core.device import FELL_BACK
from rayx.core.errors import InputError
from rayx.core.feedback import Waiting, notice
from rayx.searchers.state import Uncopied
from rayx.trainables.limits import ON_CPU_INSTEAD
from rayx.trainables.resources import Allocation
from rayx.trainables.workers import no_place
from rayx.trials.tune_trial import cause_of

_timed_out: WeakKeyDictionary[Trial, str] = WeakKeyDictionary()


class DriverCallback(Uncopied, tune.Callback):
    STAND_IN = tune.Callback


class _Stopper(Uncopied, NoopStopper):
    STAND_IN = NoopStopper

    def __init__(self) -> None:
        self.cause: BaseException | int | None = None
        """An error, or the number of a signal."""

    def stop_all(self) -> bool:
        return self.cause is not None


def error_text(trial: Trial) -> str:
    """A failed trial's traceback. Tune has stored it by the end of the step in which it failed."""
    return Path(trial.error_file).read_text("utf-8") if trial.error_file else ""


class TrialCallback(DriverCallback):
    """Calls `ended` for each trial, once Tune has stored any error."""

    def __init__(self) -> None:
        self._ended: list[Trial] = []

    def ended(self, trial: Trial, failure: str | None) -> None:
        raise NotImplementedError

    def on_trial_error(self, trial: Trial, **_: Any) -> None:  # type: ignore[override]
        self._ended.append(trial)

    def on_trial_complete(self, trial: Trial, **_: Any) -> None:  # type: ignore[override]
        self.ended(trial, None)

    def on_step_end(self, **_: Any) -> None:  # type: ignore[override]
        while self._ended:
            trial = self._ended.pop(0)
            self.ended(trial, _timed_out.get(trial) or cause_of(error_text(trial)))


def check_early_failures(failures: Sequence[str], succeeded: bool, most: int) -> None:
    """Raise if `most` trials have failed before any succeeded, since the rest would too."""
    if not succeeded and len(failures) >= most:
        raise InputError(
            f"The first {len(failures)} trials all failed, the last with {failures[-1]}"
        )


class Supervisor(DriverCallback):
    """Passes Tune's events on to `inner`, ends trials that exceed `timeout`, and gives up when none
    finds the place that `allocation` asks for.

    An exception that left Tune's loop would leave its actors running, and a signal could land in
    the middle of a write. So both stop the experiment first, and take effect when the block ends.
    A second signal takes effect at once.
    """

    def __init__(
        self, inner: tune.Callback, timeout: float | None, allocation: Allocation | None = None
    ) -> None:
        self._allocation, self._waiting, self._fell_back = allocation, Waiting(), False
        self._inner, self._timeout, self.stopper = inner, timeout, _Stopper()
        self._started: dict[Trial, float] = {}
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (None, signal.SIG_IGN):
                    self._handlers[number] = signal.signal(number, self._on_signal)
        return self

    def __exit__(self, *_: object) -> None:
        self._restore()
        if isinstance(self.stopper.cause, int):
            signal.raise_signal(self.stopper.cause)
            raise KeyboardInterrupt  # The search is unfinished, whatever the handler did.
        if self.stopper.cause:
            raise self.stopper.cause

    def _on_signal(self, number: int, _: object) -> None:
        self.stopper.cause = number
        self._restore()

    def _restore(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def _pass_on(self, event: str, details: dict[str, Any]) -> None:
        if isinstance(self.stopper.cause, BaseException):
            return
        try:
            getattr(self._inner, event)(**details)
        except Exception as error:
            self.stopper.cause = self.stopper.cause or error

    def on_trial_start(self, **details: Any) -> None:  # type: ignore[override]
        self._started[details["trial"]] = time.monotonic()
        self._pass_on("on_trial_start", details)

    def on_trial_result(self, **details: Any) -> None:  # type: ignore[override]
        if details["result"].get(ON_CPU_INSTEAD) and not self._fell_back:
            self._fell_back = True
            notice(FELL_BACK)
        self._pass_on("on_trial_result", details)

    def on_trial_complete(self, **details: Any) -> None:  # type: ignore[override]
        self._pass_on("on_trial_complete", details)

    def on_trial_error(self, **details: Any) -> None:  # type: ignore[override]
        self._pass_on("on_trial_error", details)

    def on_step_end(self, **details: Any) -> None:  # type: ignore[override]
        self._started = {
            t: start for t, start in self._started.items() if t.status == Trial.RUNNING
        }
        for trial, start in list(self._started.items()) if self._timeout else ():
            if time.monotonic() - start > (self._timeout or 0) and (actor := actor_of(trial)):
                _timed_out[trial] = f"it timed out after {self._timeout:g} s"
                trial.max_failures = 0
                ray.kill(actor)
                del self._started[trial]
        if allocation := self._allocation:
            place, patience = allocation.place, allocation.patience
            waited = self._waiting.on(None if self._started else f"a trial to start on {place}")
            if patience and waited > patience:
                self.stopper.cause = self.stopper.cause or InputError(no_place(place, patience))
        self._pass_on("on_step_end", details)
