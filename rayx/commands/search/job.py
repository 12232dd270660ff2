"""`rayx search`: from a user's trainable to the ensemble of its best trials."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from rayx.cluster.prints import prints_shown
from rayx.cluster.schedulers import checked_scheduler
from rayx.cluster.session import allocated, workers_for
from rayx.commands.run import open_run
from rayx.core.errors import InputError
from rayx.core.feedback import notice, progress_bar
from rayx.core.objectives import Objectives, each_of
from rayx.core.summary import Summary, amount, strict_json
from rayx.core.user_code import call, load_function, names_a_function
from rayx.jobs.attempt import Attempt
from rayx.jobs.constants import digested, leaves, text_constants, varies, without
from rayx.jobs.trials import TrialRunner
from rayx.runs import Record
from rayx.runs.usage import usage_of
from rayx.searchers import CMAESSearcher
from rayx.searchers.seeded import SeededSearcher, config_of
from rayx.searchers.space import outline
from rayx.searchers.state import as_number
from rayx.settings import takes
from rayx.settings.pool import TuningSettings
from rayx.trainables.shipping import user_code_by_value
from rayx.trials.choosing import selected_ensemble, shortlist
from rayx.trials.front import in_columns, outcome
from rayx.trials.joined import joined_predictions
from rayx.trials.log import TrialLog
from rayx.trials.reading import mode_from_name

Advance = Callable[[int, str], None]


class Searched(Summary):
    """The summary of `search`."""

    _config: dict[str, Any]

    @property
    def best(self) -> dict[str, Any] | None:
        """The best trial with its whole `config`. What is printed and stored, `self["best"]`, has
        only the values that vary.
        """
        best = super().__getattr__("best")
        return best and best | {"config": self._config}

    def model(self, build: Any) -> Any:
        """The ensemble as a torch module. `build` makes a trial's model from its config."""
        return open_run(self.out).ensemble(build)


@takes(TuningSettings)
def search(
    trainable: Any,
    space: Any,
    out: str | Path,
    *,
    scheduler: Any = None,
    callbacks: Any = None,
    resume_if_exists: bool = False,
    check: bool = False,
    progress: bool = False,
    **options: Any,
) -> Searched:
    """Tune your trainable with `CMAESSearcher`, and select an ensemble of its trials.

    >>> found = rayx.search(train, {"lr": tune.loguniform(1e-4, 1)}, "runs/s", metric="val_loss")
    >>> found.best["config"], found.ensemble.test["ensemble"]["nll"], found.model(build)
    >>> rayx.search(train, space, "runs/t", metric=["loss", "size"], mode=["min", "min"]).front

    Args:
        trainable: A Tune trainable, or 'file.py:function'. For an ensemble it calls
            `rayx.log_predictions`, and `rayx.log_weights` or else saves a checkpoint.
        space: A Tune search space, or a function or 'file.py:function' that returns one.
        out: A new run folder.
        scheduler: Any Tune scheduler, or a function or 'file.py:function' that returns one. Unless
            it names a metric, it goes by the search's first.
        callbacks: Tune callbacks, such as `MLflowLoggerCallback`; or likewise a function.
        resume_if_exists: If `out` holds this search, continue it, perhaps to a larger `budget`.
        check: Validate everything, count the trials, and stop.
        progress: Show a progress bar, with the best trial so far.
    """
    settings = TuningSettings.parse(**options)
    modes: Any = settings.mode or tuple(mode_from_name(own) for own in settings.metric or ())
    settings = settings.model_copy(update={"mode": modes})
    objectives = Objectives.of(settings.metric, modes, settings.constraints)
    scheduler, callbacks = _scheduler(scheduler, settings, objectives), _callbacks(callbacks)
    trainable, space = _function(trainable, "--trainable"), _space(space, settings)
    total = settings.budget * settings.seeds
    attempt = Attempt(out, "search", resume=resume_if_exists)
    with attempt, allocated(settings, total) as allocation:
        about = {**settings.model_dump(), "space": digested(outline(space))}
        before = attempt.earlier.about.settings if attempt.earlier else about
        attempt.check_same(before | {"space": digested(before["space"])}, about)
        if check:
            return Searched(trials=total, evaluators=allocation.evaluators, notices=attempt.notices)
        larger = attempt.earlier and settings.budget > attempt.earlier.about.settings["budget"]
        raised = {"budget": settings.budget} if larger else {}
        if finished := attempt.finished(raised):
            ensemble = finished.ensemble and Summary(finished.ensemble)
            return _searched({**finished, "ensemble": ensemble}, Record(out), space)
        with workers_for(settings, allocation) as allocation, user_code_by_value():
            writer = attempt.begin(lambda _: {"settings": about}, asdict(allocation), raised)
            constants = text_constants(space)
            runner = TrialRunner(
                trainable, writer, allocation, settings.timeout, constants, keep_weights=True
            )
            with progress_bar("Searching", total, show=progress) as advance, prints_shown():
                advance = _with_the_best(advance, runner.rows, objectives)
                advance(len(runner.rows), "trials")
                while left := [number for number in range(total) if number not in runner.rows]:
                    runner.run_searcher(
                        SeededSearcher(space, objectives, settings, left, runner.rows),
                        "main",
                        objectives.metrics[0],
                        advance,
                        len(left),
                        scheduler=copy.deepcopy(scheduler),
                        callbacks=callbacks,
                    )
        found = attempt.finish(_found(open_run(out).log(), space, objectives, settings))
        return _searched(found, Record(writer.root), space)


def _searched(summary: Mapping[str, Any], record: Record, space: dict[str, Any]) -> Searched:
    found = Searched(summary)
    if best := summary["best"]:
        row = record.trials.set_index("trial").loc[best["trial"]]
        found._config = strict_json(config_of(space, row))
        found["best"] = best | {"config": _varied(found._config, space)}
    return found


def _varied(config: dict[str, Any], space: dict[str, Any]) -> dict[str, Any]:
    return without(config, [name for name, own in leaves(space).items() if not varies(own)])


def _function(given: Any, flag: str) -> Any:
    function = load_function(given) if names_a_function(given) else given
    if not callable(function):
        raise InputError(f"{flag} must be a function, or file.py:function; not {given!r}.")
    return function


def _space(given: Any, settings: TuningSettings) -> dict[str, Any]:
    space = given if isinstance(given, Mapping) else call(_function(given, "--space"))
    if not isinstance(space, Mapping):
        raise InputError(f"--space must return a dict, not a {type(space).__name__}.")
    if settings.seeds > 1 and "seed" in space:
        raise InputError("With --seeds, the search gives each trial its `seed`. Leave that out.")
    CMAESSearcher(dict(space))
    return dict(space)


def _scheduler(given: Any, settings: TuningSettings, objectives: Objectives) -> Any:
    if settings.asha and given is not None:
        raise InputError("--asha is a scheduler too. Give it or --scheduler.")
    if settings.seeds > 1 and given is not None:
        raise InputError("--scheduler would stop a config's --seeds at different points. Give one.")
    if settings.asha:
        given = ASHAScheduler(max_t=settings.asha, reduction_factor=3)
    return None if given is None else checked_scheduler(_made(given), *objectives.first)


def _callbacks(given: Any) -> list[tune.Callback]:
    found = list(each_of(_made(given)))
    for own in (own for own in found if not isinstance(own, tune.Callback)):
        raise InputError(f"--callbacks must be Tune callbacks, not a {type(own).__name__}.")
    return found


def _made(given: Any) -> Any:
    """What a function returns, and anything else as it is."""
    given = load_function(given) if names_a_function(given) else given
    return call(given) if callable(given) else given


def _with_the_best(advance: Advance, rows: Mapping[int, Any], objectives: Objectives) -> Advance:
    """Adds each objective's best value among the feasible `rows` to the remark."""
    best: dict[str, float] = {}

    def advance_with_the_best(steps: int, remark: str) -> None:
        for row in islice(reversed(list(rows.values())), steps):
            own = {name: np.array(as_number(row.get(name)), float) for name in objectives.names}
            if "failure" in row or not all(c.holds(own[c.metric]) for c in objectives.constraints):
                continue
            for name, mode in zip(objectives.metrics, objectives.modes, strict=True):
                best[name] = (np.fmin if mode == "min" else np.fmax)(
                    best.get(name, np.nan), own[name]
                )
        so_far = ", ".join(f"{name} {amount(value)}" for name, value in best.items())
        advance(steps, f"{remark}; " + (f"best {so_far}" if best else "no result yet"))

    return advance_with_the_best


def _found(
    log: TrialLog, space: dict[str, Any], objectives: Objectives, settings: TuningSettings
) -> dict[str, Any]:
    assert log.record
    objectives, failed = in_columns(log, objectives), log.table["status"] == "failed"
    values = pd.DataFrame({name: log.numbers(name) for name in objectives.names}, log.table.index)
    by_seed = values.mask(failed, axis=0).groupby(log.table["trial"] // settings.seeds)
    means = by_seed.transform(lambda own: own.mean(skipna=False))
    found = {
        "trials": len(log.table),
        "failed": int(failed.sum()),
        **outcome(replace(log, table=log.table.assign(**means)), objectives),
        "ensemble": None,
        **usage_of(log.table),
    }
    rows, best = log.table.set_index("trial"), found["best"]
    for own in filter(None, [best, found.get("nearest"), *found.get("front", ())]):
        own["config"] = _varied(strict_json(config_of(space, rows.loc[own["trial"]])), space)
    if not objectives.is_plain:  # An ensemble has the size and the latency of all its members.
        kept = [best["trial"]] if best and best["trial"] in log.record.weighted else []
        return found | {"selection": kept}
    if not (logged := joined_predictions([log])):
        notice("The trainable did not call rayx.log_predictions, so there is no ensemble.")
        return found
    ensemble = selected_ensemble(shortlist([log], logged, settings.top, None))
    if not set(ensemble.selection) <= log.record.weighted.keys():
        notice("The trainable did not call rayx.log_weights, so the ensemble cannot be rebuilt.")
        return found | {"ensemble": ensemble}
    return found | {"ensemble": ensemble, "selection": ensemble.selection, "r": ensemble.r}
