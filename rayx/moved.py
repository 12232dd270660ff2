"""Modules under the names that earlier releases gave them, so that old imports keep working."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_WHOLE = {
    ("", "core"): "data_names errors feedback summary user_code",
    ("runs", "core"): "location",
    ("runs", "tables"): "delimited exports frames names text workbook",
    ("runs", "trials"): "joined log logged_predictions subsets tables tune_folder tune_trial",
    ("runs", "defense"): "contenders defending",
    ("film", "multiplicity"): "baselines calibration coverage objective sensitivity",
    ("jobs", "cluster"): "optimizing reaper rounds supervision tuning",
    ("jobs.submitting", "cluster.submitting"): "commands connection remote staging",
    ("jobs.ensembles", "ensembles"): "forecast job ledger pool",
    ("jobs.multiplicity", "multiplicity"): "forecast log methods problem",
    ("jobs.sweeps", "defense"): "job ranges spec trials",
}
MOVED = {
    **{
        f"{old}.{name}".lstrip("."): f"{new}.{name}"
        for (old, new), names in _WHOLE.items()
        for name in names.split()
    },
    "jobs.attempt": "runs.attempt",
    "jobs.cluster": "cluster.session",
    "jobs.rashomon": "multiplicity.job",
    "jobs.resuming": "resuming",
    "jobs.sweeps.yaml_file": "tables.yaml_file",
    "jobs.training": "models.job",
    "runs.trials": "trials.reading",
    "runs.uncertainty": "trials.uncertainty",
}


class Finder(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        own = name.removeprefix("rayx.") if name.startswith("rayx.") else None
        if own in MOVED:
            return ModuleSpec(name, self)
        emptied = any(own == old for old, _ in _WHOLE if old.startswith("jobs"))
        return ModuleSpec(name, None, is_package=True) if emptied else None

    def exec_module(self, module: ModuleType) -> None:
        new = MOVED[module.__name__.removeprefix("rayx.")]
        sys.modules[module.__name__] = import_module(f"rayx.{new}")
