"""The Searcher that runs a method of ensemble search."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from ray.tune.search import Searcher

from rayx.core.task import Task
from rayx.models.inference import torch_threads
from rayx.nas.methods import Finding, run_method
from rayx.nas.search import Search, Step, Trained
from rayx.nas.space import Space
from rayx.nas.training import Training
from rayx.runs import upgrade
from rayx.searchers.state import JsonSearcher, Uncopied, as_number
from rayx.settings import MethodSettings


class EnsembleSearcher(Uncopied, JsonSearcher):
    """Suggests {'number', 'cell', 'repeat', 'final'} for `ArchitectureTrainable`.

    Surrogates are fitted in a thread while the last trainings of a round still run, so Tune's loop
    goes on. The state is the list of finished trainings; a restore runs the method over them again.

    Args:
        space: The cells.
        labels: Of the validation samples.
        outputs: Gives the validation log-probabilities of a finished training, by its number.
        pool: Cells to choose from, for as long as they last.
        earlier: The budgets that the search had before it was extended.
        recall: Is offered each training before it is suggested. If it has been done before, it
            returns that result, such as {} or {'failure': …}, and `outputs` must then know it.
        task: What `outputs` and `labels` are of. Default: classification.
        untrained: Gives scores of a cell that need no training. Higher should be better.
        options: `method`, `budget`, `ensemble_size`, `seed` and so on, as for `rayx.nes`.
    """

    def __init__(
        self,
        space: Space,
        labels: np.ndarray,
        outputs: Callable[[int], np.ndarray],
        *,
        pool: Sequence[str] = (),
        earlier: Sequence[int] = (),
        recall: Callable[[int, Training], dict[str, Any] | None] | None = None,
        task: Task | None = None,
        untrained: Callable[[str], np.ndarray] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(metric="val_loss", mode="min")
        self._space, self._labels, self._outputs, self._recall = space, labels, outputs, recall
        self._task, self._zero_cost = task, untrained
        settings = MethodSettings.parse(**options).model_dump()
        self.set_state(
            {"settings": settings, "pool": pool, "earlier": earlier, "finished": [], "live": {}}
        )

    def suggest(self, trial_id: str) -> Any:
        number = self.next_training()
        if number is None:
            return None if self.finding is None else Searcher.FINISHED
        self._live[trial_id] = number
        return {"number": number, **asdict(self._asked[number])}

    def next_training(self) -> int | None:
        """The number of a training to start now. It waits for the method only if nothing runs."""
        while True:
            running = {n for trial, n in self._live.items() if trial not in self._unheard}
            self._hear_from_method(wait=not running)
            for number in sorted(self._open - running):
                earlier = self._recall(number, self._asked[number]) if self._recall else None
                if earlier is None:
                    return number
                self._finish(number, self._asked[number], earlier)
            if running or self.finding is not None:
                return None

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._unheard.discard(trial_id)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        number = self._live.pop(trial_id, None)
        if number is None or number in self._finished:
            return
        result = {"failure": "its trial failed"} if error or not result else result
        self._finish(number, self._asked[number], result)

    def get_state(self) -> dict[str, Any]:
        return {
            "settings": self._settings.model_dump(),
            "pool": self._pool,
            "earlier": self._earlier,
            "finished": [
                {"number": number, **result, "training": asdict(training)}
                for number, (training, result) in self._finished.items()
            ],
            "live": {trial: [n, asdict(self._asked[n])] for trial, n in self._live.items()},
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._settings = MethodSettings.parse(**upgrade.nes_settings(state["settings"]))
        self._pool = list(state["pool"])
        self._earlier = list(state["earlier"])
        self._finished = {
            each["number"]: (Training(**each["training"]), _outcome(each))
            for each in state["finished"]
        }
        self._live = {trial: number for trial, (number, _) in state["live"].items()}
        self._asked = {number: Training(**what) for number, what in state["live"].values()}
        # A trial that was live in a checkpoint may never come back, so its training is offered
        # again.
        self._unheard = set(self._live)
        self._open: set[int] = set()
        self._results: list[Trained] = []
        self._count = self._wait_for = 0
        self._steps: Any = None
        self._thinking: Future[Step | Finding] | None = None
        self.finding: Finding | None = None
        """The members' numbers and the surrogates' quality, once the search is over."""

    def _finish(self, number: int, training: Training, result: dict[str, Any]) -> None:
        self._finished[number] = (training, _outcome(result))
        self._open.discard(number)

    def _hear_from_method(self, *, wait: bool) -> None:
        if self.finding is None and self._thinking is None:
            while len(self._results) < self._wait_for and len(self._results) in self._finished:
                self._results.append(self._trained(len(self._results)))
            if len(self._results) == self._wait_for:
                thread = ThreadPoolExecutor(1)
                self._thinking = thread.submit(self._resume, list(self._results))
                thread.shutdown(wait=False)
        if self._thinking is None or not (wait or self._thinking.done()):
            return
        step, self._thinking = self._thinking.result(), None
        if isinstance(step, Finding):
            self.finding = step
            return
        self._wait_for = step.wait_for
        for training in step.trainings:
            self._asked[self._count] = training
            if self._count not in self._finished:
                self._open.add(self._count)
            self._count += 1

    def _resume(self, results: list[Trained]) -> Step | Finding:
        try:
            with torch_threads(1):  # The cores are busy training, and the bits stay the same.
                if self._steps is None:
                    search = Search(self._space, self._settings, self._pool, self._zero_cost)
                    self._steps = run_method(search, earlier=self._earlier)
                    return next(self._steps)
                return self._steps.send(results)
        except StopIteration as end:
            return end.value

    def _trained(self, number: int) -> Trained:
        training, result = self._asked[number], self._finished[number][1]
        if result["failure"]:
            return Trained(number, training, result["failure"])
        trained = Trained.of(number, training, self._outputs(number), self._labels, self._task)
        return replace(trained, early_loss=result["early_loss"])


def _outcome(result: dict[str, Any]) -> dict[str, Any]:
    return {"failure": result.get("failure"), "early_loss": as_number(result.get("early_loss"))}
