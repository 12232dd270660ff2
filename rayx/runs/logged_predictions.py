"""The predictions that a user's own trial leaves in its Tune folder."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from rayx.feedback import notice
from rayx.runs import layout
from rayx.runs.arrays import ArrayFile, Stack, read_array, write_array
from rayx.runs.location import Location
from rayx.runs.log import Predictions

SPLITS = ("val", "test")


def _files(trial: Location, split: str) -> tuple[Location, Location]:
    folder = trial / layout.PREDICTIONS
    return folder / f"{split}_log_probs.npy", folder / f"{split}_labels.npy"


def write_predictions(
    trial: Location, split: str, log_probs: np.ndarray, labels: np.ndarray
) -> None:
    outputs, answers = _files(trial, split)
    write_array(answers, labels)
    write_array(outputs, log_probs[None])


def gather_predictions(trials: Mapping[Any, Location]) -> dict[str, Predictions]:
    """For each split, the outputs of the trials that were run on the commonest set of samples."""
    gathered = {}
    for split in SPLITS:
        logged = {}
        for trial, folder in trials.items():
            outputs, answers = _files(folder, split)
            if outputs.is_file():
                file, labels = ArrayFile(outputs), read_array(answers)
                logged[trial] = (file, (file.header[0], hash(labels.tobytes())), answers)
        if not logged:
            continue
        ((common, count),) = Counter(key for _, key, _ in logged.values()).most_common(1)
        if count < len(logged):
            notice(
                f"{len(logged) - count} trial(s) logged {split} predictions for other "
                "samples, or in "
                "another order, than the rest. They are left out of the ensemble."
            )
        alike = {trial: entry for trial, entry in logged.items() if entry[1] == common}
        stack = Stack(list(alike), [(file, 0) for file, _, _ in alike.values()])
        gathered[split] = Predictions(stack, read_array(next(iter(alike.values()))[2]))
    return gathered
