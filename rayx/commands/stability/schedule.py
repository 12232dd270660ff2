"""The refits that a run still lacks: where they are done, and what is written of each."""

import math
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from joblib import cpu_count

from rayx.cluster.evaluations import Evaluation
from rayx.commands.stability.procedures import Procedure
from rayx.commands.stability.refits import CONTROL, JUDGES, RefitProblem, Refits, mismatch
from rayx.commands.stability.results import CONTROL_FILE
from rayx.commands.stability.settings import StabilitySettings
from rayx.core.errors import InputError
from rayx.core.feedback import progress_bar
from rayx.jobs.forecast import Forecast, allocation_here, device_of
from rayx.jobs.runner import Runner, Usage
from rayx.runs import Record, RunWriter
from rayx.runs.arrays import read_array
from rayx.runs.writer import TrialRecord

_ALONE_SECONDS, _RAY_SECONDS = 12, 300
"""Refits that take longer than the first in a row get a process for each core. If they then still
take longer than the second, starting Ray costs little, and its pool survives a crash.
"""
_FIRST_LOOK = 3
"""A procedure that is plainly wrong is refused after so many refits."""


class Schedule:
    """The control comes first. Unless the pool was asked for, it is fitted in this process, and its
    time decides where the others are.
    """

    def __init__(
        self,
        procedure: Procedure,
        settings: StabilitySettings,
        earlier: Record | None,
        own: np.ndarray,
    ) -> None:
        """`own` are the model's outputs on validation data."""
        self._procedure, self._own, self._total = procedure, own, settings.refits or 0
        self._val = f"val_{procedure.task.array}"
        self._done = len(earlier.trials) if earlier else 0
        self._judged = list(earlier.stack(self._val)[:JUDGES]) if earlier and self._done else []
        file = earlier.root / CONTROL_FILE if earlier else None
        self._control = read_array(file) if file and file.is_file() else None
        numbers = [CONTROL] * (self._control is None) + list(range(self._done, self._total))
        configs, problem = [{"refit": n} for n in numbers], RefitProblem(procedure, settings)
        self._runner = Runner(Refits, problem, configs, settings, "val_loss", 1, True, 2)

    def _first_here(self, progress: bool) -> tuple[list[Evaluation], Runner]:
        """The first refit, unless it is for the pool, and the runner of the rest."""
        runner = self._runner
        if replace(runner, configs=runner.configs[:1]).needs_pool or not runner.configs:
            return [], runner
        rest = replace(runner, configs=runner.configs[1:])
        # Once it has taken so long that processes will be needed, they start on the idle cores.
        seconds = 1.01 * _ALONE_SECONDS / max(1, len(rest.configs))
        early = threading.Timer(seconds, self._paced(rest, seconds).warm_up)
        early.start()
        try:
            with progress_bar("Refitting once", 1, show=progress):
                first = runner.here(runner.configs[0])
        finally:
            early.cancel()
            early.join()
        _check_control(first)
        return [first], self._paced(rest, first.scores["eval_seconds"])

    def _paced(self, runner: Runner, seconds: float) -> Runner:
        """The runner that suits refits of so many seconds. GPUs are shared out by the pool."""
        count = len(runner.configs)
        if count * seconds <= _ALONE_SECONDS:
            return replace(runner, most_here=count)
        processes = min(count, int(cpu_count() // max(1, runner.settings.cpus_per_evaluator or 1)))
        on_gpu = device_of(allocation_here(runner.settings)) != "cpu"
        joined = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        if on_gpu or joined or count * seconds > _RAY_SECONDS * max(1, processes):
            return replace(runner, per_round=4 if seconds < 30 else 1)
        return replace(runner, most_here=count, processes=processes)

    def forecast(self, known: Forecast) -> Forecast:
        if not (configs := self._runner.configs):
            return known
        _check_control(first := self._runner.here(configs[0]))
        runner = self._paced(self._runner, seconds := first.scores["eval_seconds"])
        workers = runner.allocation().evaluators if runner.needs_pool else max(1, runner.processes)
        known = replace(known, counts={"refits": self._total - self._done}, evaluators=workers)
        total = seconds * math.ceil(len(configs) / workers)
        return replace(known, seconds=total, seconds_per={"refit": seconds})

    def run(
        self, begin: Callable[[dict[str, Any]], RunWriter], progress: bool
    ) -> tuple[RunWriter, Usage]:
        """`begin` starts the run, given its pool. A run whose procedure is refused is removed."""
        first, runner = self._first_here(progress)
        with (
            runner.started() as workers,
            progress_bar("Refitting", self._total, show=progress) as advance,
        ):
            writer = begin(workers.about)

            def record(evaluations: list[Evaluation]) -> None:
                for evaluation in evaluations:
                    self._write(writer, evaluation)
                    advance(evaluation.config["refit"] != CONTROL, "refits")

            advance(self._done, "refits")
            try:
                record(first)
                usage = workers.run(writer.root, record)
                if len(self._judged) < 2:
                    failure = Record(writer.root).trials["failure"].dropna().iloc[0]
                    raise _failed("bootstrap samples of its train split", failure)
            except _Refused:
                writer.discard()
                raise
        return writer, usage

    def _write(self, writer: RunWriter, evaluation: Evaluation) -> None:
        _, config, scores, arrays = evaluation
        if config["refit"] == CONTROL:
            _check_control(evaluation)
            self._control = arrays[self._val]
            writer.add_array(CONTROL_FILE, self._control)
            return
        if len(self._judged) < JUDGES and self._val in arrays:
            self._judged.append(arrays[self._val])
            if len(self._judged) in (_FIRST_LOOK, min(JUDGES, self._total)):
                self._judge()
        content = arrays.pop("weights").tobytes() if "weights" in arrays else None
        writer.add_trials([TrialRecord({"trial": config["refit"], **scores}, arrays)], content)

    def _judge(self) -> None:
        assert self._control is not None
        task, val = self._procedure.task, self._procedure.held_out["val"]
        if reason := mismatch(task, val, self._own, self._control, np.stack(self._judged)):
            raise _Refused(reason)


class _Refused(InputError):
    """The procedure is not the one that made the model."""


def _check_control(evaluation: Evaluation) -> None:
    if evaluation.config["refit"] == CONTROL and (failure := evaluation.scores.get("failure")):
        raise _failed("its train split", failure)


def _failed(rows: str, failure: str) -> _Refused:
    return _Refused(
        f"The model cannot be trained again on {rows}: {failure.rstrip('.')}. Give --fit "
        "file.py:function, which takes (x, y, seed) and returns a trained model, or --refits 0 for "
        "an estimate."
    )
