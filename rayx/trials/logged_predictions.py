"""The predictions that a user's own trial leaves in its Tune folder."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from rayx.analysis.tasks import TASKS, logged_task
from rayx.core.errors import plural
from rayx.core.feedback import notice
from rayx.core.location import Location
from rayx.runs import layout
from rayx.runs.arrays import ArrayFile, Stack, read_array, write_array
from rayx.trials.log import Predictions

SPLITS = ("val", "test")
_ENOUGH_TO_TELL = 20


def _file(trial: Location, name: str) -> Location:
    return trial / layout.PREDICTIONS / f"{name}.npy"


def write_logged(trial: Location, arrays: Mapping[str, np.ndarray]) -> None:
    """The task's outputs come last, since they are what a reader looks for."""
    sought = (*(kind.array for kind in TASKS.values()), "targets")
    for name in sorted(arrays, key=lambda name: name.endswith(sought)):
        values = arrays[name] if name.endswith("_labels") else arrays[name][None]
        write_array(_file(trial, name), values)


def read_logged(trial: Location) -> dict[str, np.ndarray]:
    folder = trial / layout.PREDICTIONS
    names = [file.removesuffix(".npy") for file in folder.entries()[1] if file.endswith(".npy")]
    arrays = {name: read_array(folder / f"{name}.npy") for name in names}
    return {name: own if name.endswith("_labels") else own[0] for name, own in arrays.items()}


def gather_array(trials: Mapping[Any, Location], name: str) -> Stack:
    """The array `name` of the trials that logged it in its commonest shape."""
    places = {trial: _file(folder, name) for trial, folder in trials.items()}
    files = {trial: ArrayFile(place) for trial, place in places.items() if place.is_file()}
    shapes = Counter(file.header[0] for file in files.values()).most_common(1)
    alike = {trial: file for trial, file in files.items() if file.header[0] == shapes[0][0]}
    return Stack(list(alike), [(file, 0) for file in alike.values()])


def gather_predictions(trials: Mapping[Any, Location]) -> dict[str, Predictions]:
    """For each split, the outputs of the trials that were run on the commonest set of samples."""
    first = dict(list(trials.items())[:_ENOUGH_TO_TELL])
    task = logged_task(
        lambda name: (
            gather_array(first, f"val_{name}") or gather_array(first, f"test_{name}")
        ).shape[2:]
    )
    gathered = {}
    for split in SPLITS:
        logged = {}
        for trial, folder in trials.items():
            outputs = _file(folder, f"{split}_{task.array}")
            answers = _file(folder, f"{split}_labels")
            if outputs.is_file():
                file, labels = ArrayFile(outputs), read_array(answers)
                logged[trial] = (file, (file.header[0], hash(labels.tobytes())), answers)
        if not logged:
            continue
        ((common, count),) = Counter(key for _, key, _ in logged.values()).most_common(1)
        if count < len(logged):
            notice(
                f"{plural(len(logged) - count, 'trial')} logged {split} predictions for other "
                "samples, or in another order, than the rest. The ensemble leaves those out."
            )
        alike = {trial: entry for trial, entry in logged.items() if entry[1] == common}
        stack = Stack(list(alike), [(file, 0) for file, _, _ in alike.values()])
        gathered[split] = Predictions(stack, read_array(next(iter(alike.values()))[2]), task)
    return gathered
