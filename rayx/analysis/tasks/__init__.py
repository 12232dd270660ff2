"""The tasks that `--task` can name. Their methods on tensors import torch only when called."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rayx.analysis.tasks.classification import Classification
from rayx.analysis.tasks.multilabel import MultiLabel
from rayx.analysis.tasks.regression import Regression
from rayx.core.errors import InputError, nearest
from rayx.core.feedback import notice
from rayx.core.task import Task

TASKS: dict[str, type[Task]] = {
    "classification": Classification,
    "regression": Regression,
    "multilabel": MultiLabel,
}


def task_named(name: str) -> type[Task]:
    if (key := name.lower().replace("-", "").replace("_", "")) not in TASKS:
        raise InputError(f"There is no task {name!r}. {nearest(name, TASKS)}")
    return TASKS[key]


def load_task(saved: Mapping[str, Any]) -> Task:
    """The task that `Task.saved` described, also after a time as JSON."""
    fields: Any = {key: tuple(v) if isinstance(v, list) else v for key, v in saved.items()}
    return task_named(fields.pop("name"))(**fields)


def infer_task(values: np.ndarray, *, trains: bool) -> type[Task]:
    """Classification, unless the labels, (samples, columns), leave no doubt of another."""
    for name, kind in TASKS.items():
        if why := kind.evidence(values, trains=trains):
            notice(f"The task is taken to be {name}, since {why}. --task sets another.")
            return kind
    return Classification


def logged_task(shape_of: Callable[[str], tuple[int, ...]]) -> Task:
    """The task of trials that name none. `shape_of` an array is one sample's, or () if absent."""
    for kind in TASKS.values():
        if len(shape := shape_of(kind.array)) == kind.axes and all(shape):
            return kind.of_logged(shape[0])
    return Classification()
