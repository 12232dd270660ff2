"""Evaluating a known list of configs: on this machine, or on the pool through Tune."""

import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass
from importlib import import_module
from typing import Any, NamedTuple, TypedDict, cast

import numpy as np
from torch import OutOfMemoryError

from rayx.cluster.evaluations import Evaluation, Startup
from rayx.core.device import is_device_fault
from rayx.core.errors import InputError, describe
from rayx.core.feedback import notice
from rayx.core.location import Location
from rayx.jobs.forecast import allocation_here, device_of
from rayx.jobs.here import asks_for_pool
from rayx.runs.writer import TrialRecord
from rayx.settings.pool import PoolSettings
from rayx.trainables.resources import Allocation


class Usage(TypedDict):
    """The most evaluators that ran at once, and the share of their time that went into results."""

    evaluators: int
    utilisation: float | None


class Workers(NamedTuple):
    outputs: dict[str, np.ndarray]
    """The reference's arrays, as an evaluator computed them."""
    about: dict[str, Any]
    """The manifest's `pool`."""
    run: Callable[[Location, Callable[[list[Evaluation]], None]], Usage]
    """Takes the run's folder, and a function that is given the evaluations in order."""


@dataclass(frozen=True)
class Runner:
    """Evaluates `configs`. A few take less time here than Ray takes to start.

    >>> with Runner(Refits, problem, configs, settings, "val_loss").started() as workers:
    ...     usage = workers.run(writer.root, record)
    """

    objective: Callable[..., Any]
    """A class that is built as `objective(problem, device)` and then called with each config. A
    result is a dict of numbers, text and arrays. Its method `reference()` returns a `Startup`.
    """
    problem: Any
    configs: Sequence[Any]
    settings: PoolSettings
    metric: str
    """The score to show in Tune's folder."""
    most_here: int = 4
    """More configs than this go to the pool."""
    records_failures: bool = False
    """Whether an error in this process becomes that config's `failure`, as it does on the pool."""
    per_round: int = 4
    """Configs for each evaluator. A kill loses a round, and a round waits for its slowest."""
    processes: int = 1
    """Without the pool, so many plain processes share the work. They start sooner than Ray.
    """

    @property
    def needs_pool(self) -> bool:
        many = len(self.configs) > self.most_here
        return bool(self.configs and (many or asks_for_pool(self.settings)))

    def allocation(self) -> Allocation:
        """What the work would get, for a forecast. Nothing is started."""
        if not self.needs_pool:
            return allocation_here(self.settings)
        from rayx.cluster.session import allocated

        with allocated(self.settings, len(self.configs)) as allocation:
            return allocation

    def started(self) -> AbstractContextManager[Workers]:
        return self._on_the_pool() if self.needs_pool else self._in_this_process()

    @contextmanager
    def _in_this_process(self) -> Iterator[Workers]:
        objective = self._objective()

        def run(_: Location, record: Callable[[list[Evaluation]], None]) -> Usage:
            here = (self._evaluation(objective, *each) for each in enumerate(self.configs))
            for evaluation in self._in_processes() if self.processes > 1 else here:
                record([evaluation])
            return Usage(evaluators=0, utilisation=None)

        startup = announced(objective.reference())
        yield Workers(startup.outputs, {"evaluators": 0} | startup.evaluator, run)

    def _parallel(self, jobs: Iterable[Any]) -> Iterator[Any]:
        """joblib keeps its processes from one call to the next."""
        from joblib import Parallel

        return Parallel(self.processes, return_as="generator", batch_size=1, mmap_mode="c")(jobs)

    def warm_up(self) -> None:
        """Start the `processes`, and have them import what they will need."""
        from joblib import delayed

        names = (self.objective.__module__, "rayx.trainables.shipping")
        if self.processes > 1:
            list(self._parallel(delayed(_import)(names) for _ in range(self.processes)))

    def _in_processes(self) -> Iterator[Evaluation]:
        from joblib import delayed

        from rayx.trainables.shipping import Package

        package = Package.of(self)
        # joblib shares large arrays between its processes, through one file each.
        buffers = [np.frombuffer(each, np.uint8) for each in (package.payload, *package.buffers)]
        jobs = (
            delayed(_evaluated)(buffers, package.import_path, n) for n in range(len(self.configs))
        )
        try:
            with warnings.catch_warnings():  # A job that gives up need not hear what it cancelled.
                warnings.filterwarnings("ignore", ".*tasks which were still being processed")
                yield from self._parallel(jobs)
        except BrokenExecutor as error:
            raise InputError(
                "A worker process died, perhaps for lack of memory. Continue with `rayx resume "
                "--evaluators 1`, which uses less and survives that."
            ) from error

    def _objective(self) -> Any:
        return self.objective(self.problem, device_of(allocation_here(self.settings)))

    def here(self, config: Any) -> Evaluation:
        """One config, in this process."""
        return self._evaluation(self._objective(), 0, config)

    def _evaluation(self, objective: Any, number: int, config: Any) -> Evaluation:
        began, result = time.time(), self._result(objective, config)
        arrays = {name: own for name, own in result.items() if np.ndim(own)}
        scores = {k: np.asarray(own).item() for k, own in result.items() if k not in arrays}
        scores |= {"eval_started": began, "eval_seconds": time.time() - began}
        return Evaluation(number, config, scores, arrays)

    def _result(self, objective: Any, config: Any) -> dict[str, Any]:
        try:
            return objective(config)
        except Exception as error:
            of_the_machine = isinstance(error, MemoryError | OutOfMemoryError)
            if of_the_machine or is_device_fault(error) or not self.records_failures:
                raise
            return {"failure": describe(error)}

    @contextmanager
    def _on_the_pool(self) -> Iterator[Workers]:
        # Importing Ray takes longer than one case of a contest does.
        from rayx.cluster.rounds import round_runner
        from rayx.cluster.session import allocated
        from rayx.searchers import Rounds
        from rayx.searchers.listed import ListSearcher

        settings, arguments = self.settings, {"problem": self.problem}
        with (
            allocated(settings, len(self.configs)) as allocation,
            round_runner(self.objective, arguments, settings, allocation) as runner,
        ):
            pool = runner.pool

            def run(folder: Location, record: Callable[[list[Evaluation]], None]) -> Usage:
                listed = ListSearcher(self.configs, metric=self.metric, mode="max")
                size = self.per_round * pool.allocation.at_once
                runner.run(Rounds(listed, size=size), folder, record)
                return cast(Usage, pool.usage())

            startup = announced(pool.call("reference")[0])
            yield Workers(startup.outputs, asdict(pool.allocation) | startup.evaluator, run)


def _import(modules: Sequence[str]) -> None:
    for name in modules:
        import_module(name)


def _evaluated(buffers: list[np.ndarray], import_path: list[str], number: int) -> Evaluation:
    """In a worker process: one config of the packaged `Runner`."""
    from rayx.trainables.shipping import Package

    runner = Package(buffers[0].tobytes(), buffers[1:], import_path).open()
    return runner.here(runner.configs[number])._replace(number=number)


def announced(startup: Startup) -> Startup:
    """`startup`, once its notices have been given to the user."""
    for message in startup.notices:
        notice(message)
    return startup


def unbatched(
    batch: Evaluation,
    trials: range,
    columns: Mapping[str, Any],
    stored: Callable[[str, int], bool],
) -> Iterator[TrialRecord]:
    """A record for each of the `trials` of a batch, whose arrays each have an entry for each trial.

    An entry is kept if `stored(name, place)`. Single values go into the row, beside `columns` and
    an equal share of the batch's time.
    """
    seconds = batch.scores["eval_seconds"] / len(trials)
    for at, trial in enumerate(trials):
        own = {name: values[at] for name, values in batch.arrays.items() if stored(name, at)}
        row = {"trial": trial, **columns, "eval_seconds": seconds}
        row["eval_started"] = batch.scores["eval_started"] + at * seconds
        row |= {name: value.item() for name, value in own.items() if not value.ndim}
        yield TrialRecord(row, {name: value for name, value in own.items() if value.ndim})
