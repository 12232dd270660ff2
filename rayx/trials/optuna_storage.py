"""Optuna's journal and SQLite files, through Optuna's own storages. Both hold JSON, no pickle."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rayx.core.errors import blaming
from rayx.core.location import Location
from rayx.tables.names import CONFIG
from rayx.trials.log import Range, TrialLog
from rayx.trials.trainings import BestOf, Training, copied_database, library, log_of_trainings

_STATUS = {"COMPLETE": "finished", "FAIL": "failed", "PRUNED": "pruned"}


def read_journal(file: Location, name: str, best_of: BestOf) -> TrialLog:
    def storage(storages: Any, folder: str) -> Any:
        (copy := Path(folder, "journal")).write_bytes(file.read().strip() + b"\n")
        return storages.JournalStorage(storages.journal.JournalFileBackend(str(copy)))

    return _read(storage, name, best_of)


def read_database(file: Location, name: str, best_of: BestOf) -> TrialLog:
    def storage(storages: Any, folder: str) -> Any:
        own = storages.RDBStorage(copied_database(file, folder), skip_compatibility_check=True)
        if own.get_current_version() != own.get_head_version():
            own.upgrade()
        return own

    return _read(storage, name, best_of)


def _read(opened: Callable[[Any, str], Any], name: str, best_of: BestOf) -> TrialLog:
    optuna = library("optuna", name)
    with (
        tempfile.TemporaryDirectory(prefix="rayx-") as folder,
        blaming(f"Optuna cannot read {name}"),
    ):
        storage = opened(optuna.storages, folder)
        studies = [
            optuna.load_study(study_name=own, storage=storage)
            for own in optuna.get_all_study_names(storage)
        ]
        each = [(own.study_name, _aims(own), own.get_trials(deepcopy=False)) for own in studies]
    trainings = [_training(own, study, aims) for study, aims, trials in each for own in trials]
    aims = [own for _, own, trials in each if trials] or [{}]
    searched_for = (
        {"metric": list(aims[0])} if all(list(own) == list(aims[0]) for own in aims) else {}
    )
    searched_for |= {"mode": list(aims[0].values())} if aims == aims[:1] * len(aims) else {}
    trials = [trial for *_, own in each for trial in own]
    limited = dict.fromkeys(key for trial in trials for key in _constraints(trial))
    searched_for |= {"constraints": [f"{key}<=0" for key in limited]} if len(aims) == 1 else {}
    return log_of_trainings(
        name, trainings, best_of, searched_for=searched_for, ranges=_ranges(trials)
    )


def _aims(study: Any) -> dict[str, str]:
    """Each objective's mode, by the name that it was given, or else as in `trials_dataframe`."""
    modes = [own.name[:3].lower() for own in study.directions]
    unnamed = [f"values_{at}" for at in range(len(modes))] if len(modes) > 1 else ["value"]
    return dict(zip(study.metric_names or unnamed, modes, strict=True))


def _constraints(trial: Any) -> dict[str, float]:
    """Each is met at 0 and below."""
    return {f"constraint_{key}": value for key, value in trial.constraints.items()}


def _training(trial: Any, study: str, aims: dict[str, str]) -> Training:
    steps = sorted(trial.intermediate_values.items())
    reports = [
        {next(iter(aims)): value, "training_iteration": count}
        for count, (_, value) in enumerate(steps, 1)
    ]
    results = (reports[-1] if reports else {}) | dict(zip(aims, trial.values or (), strict=False))
    if results:
        own = {k: v for k, v in trial.user_attrs.items() if isinstance(v, int | float | str)}
        results = own | results | _constraints(trial)
        results |= {"started": trial.datetime_start.timestamp()} if trial.datetime_start else {}
    status = _STATUS.get(trial.state.name, "running")
    return Training(trial.number, status, trial.params, results, lambda: reports, study)


def _ranges(trials: list[Any]) -> dict[str, Range]:
    """As they were for the latest trial."""
    return {
        CONFIG + name: Range(own.low, own.high, own.log)
        for trial in trials
        for name, own in trial.distributions.items()
        if hasattr(own, "low")
    }
