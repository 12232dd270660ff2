"""`rayx search`: from a user's trainable to the ensemble of its best trials."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher
from ray.tune.utils.util import unflatten_dict

from rayx.cluster.session import allocated, workers_for
from rayx.core.errors import InputError
from rayx.core.feedback import notice, progress_bar
from rayx.core.summary import Summary, strict_json
from rayx.core.user_code import call, load_function, names_a_function
from rayx.defense.trials import TrialRunner
from rayx.report.search import best_trial
from rayx.results.run import open_run
from rayx.runs.attempt import Attempt
from rayx.runs.usage import usage_of
from rayx.searchers import CMAESSearcher
from rayx.searchers.encoding import Encoding
from rayx.searchers.space import Space
from rayx.searchers.state import Uncopied, as_number
from rayx.settings import TuningSettings, takes
from rayx.tables.frames import flatten
from rayx.tables.names import CONFIG
from rayx.trainables.shipping import user_code_by_value
from rayx.trials.choosing import selected_ensemble, shortlist
from rayx.trials.joined import joined_predictions
from rayx.trials.log import TrialLog
from rayx.trials.reading import mode_from_name, read_run


class Searched(Summary):
    """The summary of `search`."""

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
    settings = settings.model_copy(
        update={"mode": settings.mode or mode_from_name(settings.metric)}
    )
    trainable, space = _function(trainable, "--trainable"), _space(space, settings)
    total = settings.budget * settings.seeds
    with (
        Attempt(out, "search", resume=resume_if_exists) as attempt,
        allocated(settings, total) as allocation,
    ):
        about = {**settings.model_dump(), "space": Encoding(Space(space)).described()}
        attempt.check_same(attempt.earlier.about.settings if attempt.earlier else {}, about)
        if check:
            return Searched(trials=total, evaluators=allocation.evaluators, notices=attempt.notices)
        larger = attempt.earlier and settings.budget > attempt.earlier.about.settings["budget"]
        raised = {"budget": settings.budget} if larger else {}
        if finished := attempt.finished(raised):
            return Searched(finished, ensemble=finished.ensemble and Summary(finished.ensemble))
        with workers_for(settings, allocation) as allocation, user_code_by_value():
            writer = attempt.begin(lambda _: {"settings": about}, asdict(allocation), raised)
            resources = {"cpu": allocation.place.cpus, "gpu": allocation.gpus}
            runner = TrialRunner(
                tune.with_resources(trainable, resources),
                writer,
                allocation,
                settings.timeout,
                keep_weights=True,
            )
            with progress_bar("Searching", total, show=progress) as advance:
                advance(len(runner.rows), "trials")
                while left := [number for number in range(total) if number not in runner.rows]:
                    source = _Seeded(space, settings, left, runner.rows)
                    runner.run_wave(
                        source, "main", settings.metric, advance, len(left), **_scheduling(settings)
                    )
        return Searched(attempt.finish(_found(read_run(writer.root), settings)))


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


class _Seeded(Uncopied, Searcher):
    """Gives the trials that are `left` their numbers, and each config its seeds. A search that goes
    on takes the `rows` so far as a warm start.
    """

    kept: tuple[str, ...] = ("training_iteration", "done")

    def __init__(
        self, space: dict[str, Any], settings: TuningSettings, left: list[int], rows: dict[int, Any]
    ) -> None:
        super().__init__(settings.metric, settings.mode)
        done = [row for row in rows.values() if as_number(row.get(settings.metric)) is not None]
        seed = int(np.random.default_rng([settings.seed, len(rows)]).integers(2**62))
        earlier = pd.DataFrame(done) if done else None
        self._inner = CMAESSearcher(space, self.metric, self.mode, seed=seed, warm_start=earlier)
        if done:  # A warm start begins with the best trial so far, which need not run again.
            self._inner.suggest("known")
            best = (min if self.mode == "min" else max)(row[self.metric] for row in done)
            self._inner.on_trial_complete("known", {self.metric: best})
        self._seeds, self._left = settings.seeds, left
        begun = {number // self._seeds: row for number, row in rows.items() if self._seeds > 1}
        self._configs = {group: _config_in(row) for group, row in begun.items()}
        self._numbers: dict[str, int] = {}
        self._values: dict[int, list[float]] = defaultdict(list)

    def given(self, trial_id: str) -> tuple[int, dict[str, Any]]:
        return (number := self._numbers[trial_id]), flatten(self._config(number))

    def _config(self, number: int) -> dict[str, Any]:
        group, seed = divmod(number, self._seeds)
        if group not in self._configs:
            self._configs[group] = self._inner.suggest(str(group))
        return self._configs[group] | ({"seed": seed} if self._seeds > 1 else {})

    def suggest(self, trial_id: str) -> Any:
        if len(self._numbers) == len(self._left):
            return Searcher.FINISHED
        return self._config(self._numbers.setdefault(trial_id, self._left[len(self._numbers)]))

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if self._seeds == 1:
            self._inner.on_trial_result(str(self._numbers[trial_id]), result)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        group = self._numbers[trial_id] // self._seeds
        if self._seeds == 1:
            self._inner.on_trial_complete(str(group), result, error)
            return
        value = None if error else as_number((result or {}).get(self.metric))
        self._values[group].append(np.nan if value is None else value)
        if len(self._values[group]) == self._seeds:
            self._inner.on_trial_complete(str(group), {self.metric: np.mean(self._values[group])})

    def save(self, checkpoint_path: str) -> None:
        """The run's rows are its state."""


def _config_in(row: dict[str, Any]) -> dict[str, Any]:
    """For the seeds of a config that an earlier attempt left undone."""
    flat = {k.removeprefix(CONFIG): v for k, v in row.items() if k.startswith(CONFIG)}
    return dict(
        unflatten_dict({k: strict_json(v) for k, v in flat.items() if pd.isna(v) is not True})
    )


def _found(log: TrialLog, settings: TuningSettings) -> dict[str, Any]:
    assert log.record and settings.mode
    metric = log.column(settings.metric, "metric")
    values = pd.Series(log.numbers(metric), log.table.index).where(log.table["status"] != "failed")
    means = values.groupby(log.table["trial"] // settings.seeds).transform(
        lambda own: own.mean(skipna=False)
    )
    by_config = replace(log, table=log.table.assign(**{metric: means}))
    found = {
        "trials": len(log.table),
        "failed": int((log.table["status"] == "failed").sum()),
        "metric": settings.metric,
        "best": best_trial(by_config, metric, settings.mode),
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
