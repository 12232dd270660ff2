"""A log from the trainings that another tool's reader has found."""

import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from rayx.core.errors import InputError, listing
from rayx.core.feedback import notice
from rayx.core.location import Location
from rayx.tables.frames import flatten
from rayx.tables.names import CONFIG, find_column
from rayx.trials.log import TrialLog
from rayx.trials.tables import numbers_from_text
from rayx.trials.tune_trial import TuneTrial

BestOf = tuple[str, str] | None
"""The metric and the mode by which a training's best report is taken in place of its last."""


class Training(NamedTuple):
    id: Any
    status: str
    config: dict[str, Any]
    results: dict[str, Any]
    """The last value of everything."""
    reports: Callable[[], list[dict[str, Any]]]
    experiment: str = ""

    def row(self, best_of: BestOf) -> dict[str, Any]:
        results = self.results
        if best_of:
            trial = TuneTrial(Location(""), self.reports())
            last = {"last_iteration": results.get("training_iteration")}
            results = results | trial.row(trial.best_report(*best_of)) | last
        return flatten(self.config, CONFIG) | results


def log_of_trainings(
    name: str, trainings: Sequence[Training], best_of: BestOf, **known: Any
) -> TrialLog:
    """`known` are further fields of the log."""
    own = [each for each in trainings if each.results or each.status == "failed"]
    if not own:
        raise InputError(f"{name} holds no trial with a result.")
    columns = list(dict.fromkeys(key for each in own for key in each.results))
    best_of = best_of and (find_column(best_of[0], columns, "metric"), best_of[1])
    table = pd.DataFrame([each.row(best_of) for each in own]).apply(numbers_from_text)
    about = pd.DataFrame([(t.id, t.status) for t in own], columns=["trial", "status"])
    if len(experiments := dict.fromkeys(each.experiment for each in own)) > 1:
        notice(f"{name} holds {listing(experiments)}. --where experiment=NAME takes one of them.")
        about["experiment"] = [each.experiment for each in own]
        if not about["trial"].is_unique:
            about["trial"] = about["experiment"] + "/" + about["trial"].astype(str)
    table = about.join(table.rename(columns={key: f"reported_{key}" for key in about}))
    by_id = dict(zip(table["trial"], own, strict=True))
    skipped = +Counter({"trials with no result yet": len(trainings) - len(own)})
    named = [column for column in table if column.startswith(CONFIG)]
    return TrialLog(
        name, table, skipped, named=named, reports=lambda trial: by_id[trial].reports(), **known
    )


def library(module: str, name: str) -> Any:
    """One that rayx has as an extra, to read the log `name`."""
    if not find_spec(module):
        raise InputError(f"To read {name}, install rayx with its extra [{module}].")
    return import_module(module)


def copied_database(file: Location, folder: str) -> str:
    """The URL of a copy in `folder`. A library may write to a database that it opens."""
    for suffix in ("", "-wal"):
        if (part := file.parent / (file.name + suffix)).is_file():
            with part.open() as source, Path(folder, f"copy.db{suffix}").open("wb") as copy:
                shutil.copyfileobj(source, copy)
    return f"sqlite:///{folder}/copy.db"
