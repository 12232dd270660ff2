"""The model that a user's own trial trained, from its config and the weights that it saved."""

import json
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import nn

from rayx.core.errors import InputError, listing
from rayx.core.location import Location
from rayx.core.summary import strict_json
from rayx.core.task import Task
from rayx.core.user_code import call, load_function, names_a_function
from rayx.models.architecture import seeded
from rayx.models.checkpoints import Checkpoint, from_bytes
from rayx.models.inference import Wrapper, logits_in
from rayx.models.weights import build_with_weights, is_averaged
from rayx.runs import layout
from rayx.runs.arrays import Stack

_WEIGHTS = (".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".tar")
_NO_MODEL = re.compile(r"optim|sched|scaler|rng|training_args|(?<![a-z])opt(?![a-z])")


def checkpoints_of(trial: Location) -> list[str]:
    """The names of a trial's checkpoint folders, with the latest last."""
    names = (name for name in trial.entries()[0] if re.fullmatch(r"checkpoint_\d+", name))
    return sorted(names, key=lambda name: int(name[11:]))


def saved_weights(
    trial: Location, checkpoint: str | None = None, *, ema: bool = False
) -> Location | None:
    """The model's file in that `checkpoint` of a trial. Without one: what `log_weights` wrote, or
    else the file in the latest. A file of averaged weights is preferred only for `ema`.
    """
    names, logged = checkpoints_of(trial), trial / layout.PREDICTIONS / layout.WEIGHTS
    if not (checkpoint or (ema and names)) and logged.is_file():
        return logged
    folder = trial / (checkpoint or names[-1]) if names else trial
    files = [
        name
        for name in folder.entries()[1]
        if (name.endswith(_WEIGHTS) or name in ("checkpoint", "model"))
        and not _NO_MODEL.search(name.lower())
    ]
    files = [name for name in files if is_averaged(name) == ema] or files
    likely = [name for name in files if re.search("model|weights", name.lower())] or files
    if len(likely) > 1:
        raise InputError(
            f"{folder} holds several files that may be the weights: {listing(likely)}. Keep one, "
            "or call rayx.log_weights(model) in the trainable."
        )
    return folder / likely[0] if likely else None


def with_config(
    file: Location, config: dict[str, Any], *, ema: bool = False, content: bytes | None = None
) -> bytes:
    """The weights, or only their moving average, as safetensors with the config that builds their
    model. `content` is that of the file, if it has not been written.
    """
    saved = from_bytes(str(file), content or file.read())
    kept = [key for key in saved.tensors if not ema or is_averaged(f"{file.name}.{key}")]
    if not kept:
        raise InputError(
            f"{file} holds no moving average for --ema. Save that model's state dict in the "
            "checkpoint, under a key or in a file whose name has ema or swa in it."
        )
    tensors = {key: saved.tensors[key].clone(memory_format=torch.contiguous_format) for key in kept}
    origin = {**saved.origin, "config": strict_json(config), "source": file.name}
    return safetensors.torch.save(tensors, {"rayx": json.dumps(origin)})


def builder_of(build: Any) -> Callable[[dict[str, Any]], Any]:
    function = load_function(build) if names_a_function(build) else build
    if not callable(function) or isinstance(function, nn.Module):
        raise InputError(
            "These trials trained your own models, and their folder holds no code. Give a function "
            "from a trial's config to its model: --model file.py:function."
        )
    return function


def constant_sigma(task: Task, logged: Stack) -> list[float] | None:
    """What a regression trial `logged` for each target, if that was the same for all samples."""
    if not (task.has_sigma and len(logged)) or np.ptp(each := logged[0][..., 1], axis=0).any():
        return None
    return each[0].tolist()


def load_trial_model(build: Any, checkpoint: Checkpoint, task: Task, sigma: Any) -> "TrialModel":
    function = builder_of(build)

    def built(_: int) -> nn.Module:
        model = call(function, json.loads(json.dumps(checkpoint.origin["config"])))
        if not isinstance(model, nn.Module):
            raise InputError(f"--model must return a torch module, not a {type(model).__name__}.")
        return model

    with seeded(0):
        return TrialModel(build_with_weights(built, 0, checkpoint), task, sigma).eval()


class TrialModel(Wrapper):
    """Returns the task's raw outputs, whichever form of `rayx.log_predictions` the model's have.

    `sigma` is the trial's `constant_sigma`.
    """

    def __init__(self, model: nn.Module, task: Task, sigma: list[float] | None) -> None:
        super().__init__(model)
        self._task, self._sigma = task, sigma
        self._gives_probabilities: bool | None = None

    def forward(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        output = self.model(*args, **kwargs)
        if hasattr(output, "magnitude"):
            return output.targets.as_raw(output)
        raw = logits_in(output)
        raw = raw.reshape(raw.shape[0], -1)
        if self._gives_probabilities is None:  # Decided once, so that the model can be traced.
            sums_to_one = raw.min() >= 0 and (raw.sum(1) - 1).abs().max() < 1e-3
            self._gives_probabilities = self._task.has_classes and bool(sums_to_one)
        if self._gives_probabilities:
            return raw.clamp(min=1e-38).log()
        if self._task.has_sigma and raw.shape[1] < self._task.width:
            if self._sigma is None:
                raise InputError(
                    "The trials logged a σ for each sample, and the model gives none. Have it "
                    "return its predictions, and then their log-variances."
                )
            log_variances = raw.new_tensor([2 * math.log(sigma) for sigma in self._sigma])
            return torch.cat([raw, log_variances.expand_as(raw)], 1)
        if self._task.width not in (0, self._task.raw(raw).shape[1]):
            raise InputError(
                f"The model gives {raw.shape[1]} outputs, and its trial logged {self._task.width}."
            )
        return raw
