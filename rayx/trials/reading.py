"""One reader for every kind of log: rayx runs, Tune folders, tables, and other tools' own."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from rayx.core.credentials import without_credentials
from rayx.core.errors import InputError, describe, listing
from rayx.core.feedback import notice
from rayx.core.location import Location
from rayx.core.objectives import Objectives, each_of
from rayx.runs import layout
from rayx.runs.record import Record
from rayx.settings import ReadSettings
from rayx.tables.frames import notice_skipped
from rayx.tables.header import Hints
from rayx.tables.names import implied_mode, plain_name
from rayx.trials.log import Predictions, TrialLog
from rayx.trials.logged_predictions import SPLITS
from rayx.trials.mlflow_store import is_mlflow_folder, read_mlflow
from rayx.trials.other_formats import file_of, reader_of
from rayx.trials.subsets import averaged, filtered
from rayx.trials.tables import from_frame, read_table
from rayx.trials.tune_folder import read_tune_folder
from rayx.trials.tune_state import is_state

Source: TypeAlias = str | Path | pd.DataFrame
RunReader = Callable[[Any, str], TrialLog]


def each_source(sources: Iterable[Any]) -> list[Source]:
    """Sources may be given one by one, or in lists."""
    return [s for item in sources for s in (item if isinstance(item, list | tuple) else [item])]


def read_logs(
    sources: Iterable[Any],
    settings: ReadSettings,
    read_run: RunReader = lambda where, name: log_of(Record(where), name),
) -> list[TrialLog]:
    """Read each source, and filter and average it as `settings` say. `read_run` makes the log of a
    rayx run, from its folder and its name.
    """
    flat = each_source(sources)
    if not flat:
        raise InputError("Name a run folder, a Tune folder or a table of trials.")
    best_of = None
    if settings.scope == "best":
        if not (metric := settings.first_metric):
            raise InputError("--scope best needs --metric, to know what is best.")
        best_of = (metric, settings.mode[0] if settings.mode else mode_from_name(metric))
    codes = [getattr(settings, "group", None), *getattr(settings, "pairing", ())]
    wanted, text = list(settings.metric or [""]), list(filter(None, codes))
    hints = Hints(columns=settings.columns or (), wanted=wanted, text=text)
    named = zip(flat, _names(flat), strict=True)
    logs = [_read(source, name, best_of, hints, read_run) for source, name in named]
    for log in logs:
        if settings.params:
            log.named = [log.column(name) for name in settings.params]
        if log.record and not log.record.has_finished:
            notice(f"{log.name} has not finished; these are its results so far.")
        notice_skipped(log.skipped, log.name)
    for condition in settings.where or ():
        logs = [filtered(log, condition) for log in logs]
    if settings.average_over:
        logs = [averaged(log, settings.average_over, settings) for log in logs]
    return logs


def objectives(
    logs: Sequence[TrialLog], settings: ReadSettings, constraints: Sequence[str] | None = None
) -> Objectives | None:
    """As given, or as the search recorded them. A mode may also be implied by the metric's name."""
    recorded = logs[0].searched_for
    if not (metrics := settings.metric or each_of(recorded.get("metric"))):
        if constraints:
            raise InputError("--constraints needs a --metric, to know what is best within them.")
        return None
    for metric in metrics:
        _check_alike(logs, metric)
    known = dict(zip(*(each_of(recorded.get(key)) for key in ("metric", "mode")), strict=False))
    modes = settings.mode or [known.get(metric) or _implied(metric) for metric in metrics]
    own = recorded.get("constraints") if len(logs) == 1 else None
    return Objectives.of(metrics, modes, constraints or own)


def objective(logs: Sequence[TrialLog], settings: ReadSettings) -> tuple[str, str] | None:
    """The first of the `objectives`, and its mode."""
    return found.first if (found := objectives(logs, settings)) else None


def _check_alike(logs: Sequence[TrialLog], metric: str) -> None:
    columns = [log.column(metric, "metric") for log in logs]
    if len(set(map(plain_name, columns))) > 1:
        meant = (f"{column} in {log.name}" for column, log in zip(columns, logs, strict=True))
        said = f"--metric {metric} is {listing(meant)}."
        if len({"train" in column.lower() for column in columns}) > 1:
            raise InputError(f"{said} Those are of different data. Give the metric's full name.")
        notice(f"{said} Check that those are one measure.")


def _implied(metric: str) -> str:
    mode = mode_from_name(metric)
    notice(f"Taking {'lower' if mode == 'min' else 'higher'} {metric} as better; --mode sets that.")
    return mode


def mode_from_name(metric: str) -> str:
    mode = implied_mode(metric)
    if mode is None:
        raise InputError(
            f"Is lower or higher {metric} better? Say so with --mode min or --mode max."
        )
    return mode


def merge(logs: Sequence[TrialLog]) -> TrialLog:
    """Several logs as one, with a `source` column. Names that are spelt alike are joined."""
    if len(logs) == 1:
        return logs[0]
    tables = []
    spelling: dict[str, str] = {}
    for log in logs:
        renamed = {
            c: spelling.get(plain_name(c), c)
            for c in log.table
            if spelling.get(plain_name(c)) not in log.table
        }
        tables.append(log.table.rename(columns=renamed).assign(source=log.name))
        spelling = {plain_name(column): column for column in tables[-1]} | spelling
    skipped = sum((log.skipped for log in logs), Counter[str]())
    table = pd.concat(tables, ignore_index=True)
    merged = TrialLog(", ".join(log.name for log in logs), table, skipped)
    if all(log.named is not None for log in logs):
        names = (spelling[plain_name(column)] for log in logs for column in log.named or ())
        merged.named = list(dict.fromkeys(names))
    return merged


def _names(sources: Sequence[Any]) -> list[str]:
    given = [
        f"table {n}" if isinstance(s, pd.DataFrame) else without_credentials(str(s))
        for n, s in enumerate(sources, 1)
    ]
    paths = map(str, map(file_of, given))
    short = [Location.of(path).name if "://" not in path else path for path in paths]
    if len(set(given)) < len(given):
        raise InputError("The same log is named twice. Name each once.")
    return short if len(set(short)) == len(short) and not {"", ".."} & set(short) else given


def _read(
    source: Source, name: str, best_of: tuple[str, str] | None, hints: Hints, read_run: RunReader
) -> TrialLog:
    if isinstance(source, pd.DataFrame):
        if "logdir" in source and "training_iteration" in source:
            notice("Tune's own table does not say which trials failed. Its folder does.")
        return from_frame(source, name, best_of=best_of)
    location = Location.of(source := file_of(source))
    try:
        if location.is_file():
            of_a_trial = location.name in ("result.json", "progress.csv")
            if of_a_trial and (location.parent / "params.json").is_file():
                return read_tune_folder(location.parent, name, best_of)
            if is_state(location.name):
                return read_tune_folder(location.parent, name, best_of, location.name)
            if reader := reader_of(location, name):
                return reader(location, name, best_of)
            return read_table(location, name, hints, best_of)
        if (location / layout.MANIFEST).is_file():
            if best_of:
                notice(f"{name} has one value for each trial, so --scope best changes nothing.")
            return read_run(source, name)
        if is_mlflow_folder(location):
            return read_mlflow(location, name, best_of)
        if location.is_dir():
            return read_tune_folder(location, name, best_of)
    except OSError as error:
        raise InputError(f"{source} cannot be read ({describe(error)}).") from None
    raise InputError(f"There is no file or folder {source}.")


def log_of(record: Record, name: str) -> TrialLog:
    """The trials of a rayx run, as far as its files alone tell."""
    table, skipped = record.trials, Counter[str]()
    if table.empty and record.has_reference and not record.about.search:
        table = pd.DataFrame([{"trial": 0, **record.reference_metrics}])
    if "stage" in table:
        skipped["trials of the coarse stage"] = int((table["stage"] == "coarse").sum())
        table = table[table["stage"] != "coarse"]
    failed = table["failure"].notna() if "failure" in table else np.zeros(len(table), bool)
    table = table.assign(status=np.where(failed, "failed", "finished"))
    dependence, predictions = ["they come from an adaptive search"], partial(predictions_of, record)
    log = TrialLog(name, table, +skipped, dependence, predictions, record, record.stack)
    trained = record.about.model.head == "hcm"
    hcm = "trained with the model" if trained else "fitted afterwards, on frozen features"
    return replace(log, selects=False, hcm=hcm, searched_for=record.about.settings)


def predictions_of(record: Record, trials: Sequence[int] | None = None) -> dict[str, Predictions]:
    """By split, the outputs that a run holds of `trials`, or of all its trials."""
    stacks = {split: record.outputs(split) for split in SPLITS if record.has_samples(split)}
    stacks = {split: own if trials is None else own.of(trials) for split, own in stacks.items()}
    return {
        split: Predictions.of(stack, record.outcomes(split), record.task)
        for split, stack in stacks.items()
        if len(stack)
    }
