"""`rayx search`: from a user's trainable to the ensemble of its best trials."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pandas as pd
from ray.tune.schedulers import ASHAScheduler

from rayx.cluster.session import allocated, workers_for
from rayx.commands.run import open_run
from rayx.core.errors import InputError
from rayx.core.feedback import notice, progress_bar
from rayx.core.summary import Summary, strict_json
from rayx.core.user_code import call, load_function, names_a_function
from rayx.jobs.attempt import Attempt
from rayx.jobs.constants import digested, leaves, text_constants, varies, without
from rayx.jobs.trials import TrialRunner
from rayx.report.search import best_trial
from rayx.runs import Record
from rayx.runs.usage import usage_of
from rayx.searchers import CMAESSearcher
from rayx.searchers.seeded import SeededSearcher, config_of
from rayx.searchers.space import outline
from rayx.settings import takes
from rayx.settings.pool import TuningSettings
from rayx.trainables.shipping import user_code_by_value
from rayx.trials.choosing import selected_ensemble, shortlist
from rayx.trials.joined import joined_predictions
from rayx.trials.log import TrialLog
from rayx.trials.reading import mode_from_name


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
    resume_if_exists: bool = False,
    check: bool = False,
    progress: bool = False,
    **options: Any,
) -> Searched:
    """Tune your trainable with `CMAESSearcher`, and select an ensemble of its trials.

    >>> found = rayx.search(train, {"lr": tune.loguniform(1e-4, 1)}, "runs/s", metric="val_loss")
    >>> found.best["config"], found.ensemble.test["ensemble"]["nll"], found.model(build)

    Args:
        trainable: A Tune trainable, or 'file.py:function'. For an ensemble it calls
            `rayx.log_predictions`, and `rayx.log_weights` or else saves a checkpoint.
        space: A Tune search space, or a function or 'file.py:function' that returns one.
        out: A new run folder.
        resume_if_exists: If `out` holds this search, continue it, perhaps to a larger `budget`.
        check: Validate everything, count the trials, and stop.
        progress: Show a progress bar.
    """
    settings = TuningSettings.parse(**options)
    mode = settings.mode or mode_from_name(settings.metric)
    settings = settings.model_copy(update={"mode": mode})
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
            with progress_bar("Searching", total, show=progress) as advance:
                advance(len(runner.rows), "trials")
                while left := [number for number in range(total) if number not in runner.rows]:
                    searcher = SeededSearcher(space, settings, left, runner.rows)
                    asha = _scheduling(settings)
                    runner.run_searcher(
                        searcher, "main", settings.metric, advance, len(left), **asha
                    )
        found = attempt.finish(_found(open_run(out).log(), space, settings))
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


def _scheduling(settings: TuningSettings) -> dict[str, Any]:
    if not settings.asha:
        return {}
    scheduler = ASHAScheduler(
        metric=settings.metric, mode=settings.mode, max_t=settings.asha, reduction_factor=3
    )
    return {"scheduler": scheduler}


def _found(log: TrialLog, space: dict[str, Any], settings: TuningSettings) -> dict[str, Any]:
    assert log.record and settings.mode
    metric = log.column(settings.metric, "metric")
    values = pd.Series(log.numbers(metric), log.table.index).where(log.table["status"] != "failed")
    by_seed = values.groupby(log.table["trial"] // settings.seeds)
    means = by_seed.transform(lambda own: own.mean(skipna=False))
    by_config = replace(log, table=log.table.assign(**{metric: means}))
    if best := best_trial(by_config, metric, settings.mode):
        row = log.table.set_index("trial").loc[best["trial"]]
        best["config"] = _varied(strict_json(config_of(space, row)), space)
    found = {
        "trials": len(log.table),
        "failed": int((log.table["status"] == "failed").sum()),
        "metric": settings.metric,
        "best": best,
        "ensemble": None,
        **usage_of(log.table),
    }
    if not (logged := joined_predictions([log])):
        notice("The trainable did not call rayx.log_predictions, so there is no ensemble.")
        return found
    ensemble = selected_ensemble(shortlist([log], logged, settings.top, None))
    if not set(ensemble.selection) <= log.record.weighted.keys():
        notice("The trainable did not call rayx.log_weights, so the ensemble cannot be rebuilt.")
        return found | {"ensemble": ensemble}
    return found | {"ensemble": ensemble, "selection": ensemble.selection, "r": ensemble.r}
