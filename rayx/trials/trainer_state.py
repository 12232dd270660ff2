"""The trainer_state.json of Hugging Face's Trainer.

It is plain JSON. transformers' own reader would import torch, and refuses other versions' keys.
"""

import json
import re
from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

from rayx.core.errors import blaming
from rayx.core.location import Location
from rayx.trials.log import TrialLog
from rayx.trials.trainings import BestOf, Training, log_of_trainings

TRAINER_STATE = "trainer_state.json"


def read_state(file: Location, name: str, best_of: BestOf) -> TrialLog:
    return read_states([file], _output_folder(file), name, best_of)


def read_states(files: Sequence[Location], root: Location, name: str, best_of: BestOf) -> TrialLog:
    """Each output folder under `root` is a trial. Of its checkpoints the latest counts."""
    trainings: dict[str, Training] = {}
    for file in files:
        folder = _output_folder(file)
        trial = folder.path.removeprefix(root.path).strip("/") or folder.name
        with blaming(f"{file} is no state of a Trainer"):
            own = _training(trial, json.loads(file.read()))
        if trial not in trainings or len(own.reports()) > len(trainings[trial].reports()):
            trainings[trial] = own
    return log_of_trainings(name, list(trainings.values()), best_of)


def _output_folder(file: Location) -> Location:
    return file.parent.parent if re.fullmatch(r"checkpoint-\d+", file.parent.name) else file.parent


def _training(trial: str, state: dict[str, Any]) -> Training:
    """An iteration is an evaluation."""
    reports, count = [], 1
    for entry in state["log_history"]:
        evaluated = any(key.startswith("eval_") for key in entry)
        reports.append(entry | ({"training_iteration": count} if evaluated else {}))
        count += evaluated
    control = (state.get("stateful_callbacks") or {}).get("TrainerControl") or {}
    ended = (
        state.get("global_step", 0) >= state.get("max_steps", 0)
        or control.get("args", {}).get("should_training_stop")
        or any("train_runtime" in report for report in reports)
    )
    config = {"train_batch_size": state.get("train_batch_size")} | (state.get("trial_params") or {})
    status = "finished" if ended else "running"
    return Training(trial, status, config, reduce(or_, reports, {}), lambda: reports)
