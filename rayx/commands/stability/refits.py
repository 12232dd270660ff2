"""What an evaluator does with the number of a refit, and whether refits are like the model."""

import io
import random
import warnings
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from rayx.cluster.evaluations import Startup
from rayx.commands.stability.keeping import Unkeepable
from rayx.commands.stability.procedures import OnCells, Procedure
from rayx.commands.stability.settings import StabilitySettings
from rayx.core.device import Choice, on_device
from rayx.core.errors import InputError
from rayx.core.outcomes import Truth
from rayx.core.task import Task
from rayx.data import Split
from rayx.models.architecture import seeded
from rayx.models.inference import torch_threads

CONTROL = -1
"""The number of the one refit on the training data as it is. It is no member."""
JUDGES = 10
"""So many refits are held against the model."""
_BLOCK = 20
_CLOSE, _MOST_TIMES = 0.02, 1.5


class RefitProblem(NamedTuple):
    procedure: Procedure
    settings: StabilitySettings


def bootstrap_counts(train: Split, seed: int, number: int) -> np.ndarray:
    """(rows,): how often each is in the sample of that refit. The rows of a group of --split-by are
    drawn together.

    The bootstrap is balanced (Davison, Hinkley and Schechtman 1986): twenty copies of every row are
    dealt to twenty refits, so the luck of their samples largely cancels in their mean.
    """
    units = np.arange(len(train)) if train.clusters is None else train.clusters
    block, place = divmod(number, _BLOCK)
    dealt = np.tile(np.arange(_BLOCK, dtype=np.uint8), int(units.max()) + 1)
    np.random.default_rng([seed, 22, block]).shuffle(dealt)
    return (dealt.reshape(-1, _BLOCK) == place).sum(1)[units]


class Refits:
    """Scores {'refit': n}. Its threads are fixed, so that a seed gives one result on any pool."""

    def __init__(self, problem: RefitProblem, device: str = "cpu") -> None:
        self._procedure, self._settings, self._device = *problem, device

    def reference(self) -> Startup:
        return Startup({}, [], {"device": self._device})

    def __call__(self, config: Mapping[str, Any]) -> dict[str, Any]:
        procedure, settings, number = self._procedure, self._settings, config["refit"]
        generator = np.random.default_rng([settings.seed, 21, number - CONTROL])
        seed = int(generator.integers(2**31)) if "seed" in settings.vary else None
        counts = np.ones(len(procedure.train), int)
        if "data" in settings.vary and number != CONTROL:
            counts = bootstrap_counts(procedure.train, settings.seed, number)
        threads, task = max(1, int(settings.cpus_per_evaluator or 1)), procedure.task
        states = random.getstate(), np.random.get_state()
        try:
            random.seed(seed or 0)
            np.random.seed(seed or 0)
            with (
                on_device(Choice(self._device)),
                seeded(seed or 0),
                threadpool_limits(threads),
                torch_threads(threads),
                warnings.catch_warnings(action="ignore"),
                redirect_stdout(io.StringIO()),
            ):
                refit = procedure.fit(counts, seed, threads)
                outputs = {name: procedure.outputs(refit, name) for name in procedure.held_out}
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
        if any(np.isnan(own).any() for own in outputs.values()):
            raise InputError("The refit gives NaN.")
        result: dict[str, Any] = {f"{name}_{task.array}": own for name, own in outputs.items()}
        for name in ("val", "test"):
            result |= task.judge(outputs[name], procedure.held_out[name], name)
        return result if number == CONTROL else result | self._kept(refit)

    def _kept(self, refit: Any) -> dict[str, Any]:
        """Its bytes as `weights`, or as `unkept` why there are none."""
        settings = self._settings
        if not settings.samples and isinstance(self._procedure, OnCells):
            return {"unkept": "an estimator may hold samples, and --no-samples forbids that"}
        try:
            content = self._procedure.to_bytes(refit) if settings.keep else None
        except Unkeepable as reason:
            return {"unkept": str(reason)}
        if content is None or len(content) > 1e6 * settings.keep:
            return {"unkept": f"they are larger than --keep {settings.keep:g}"}
        return {"weights": np.frombuffer(content, np.uint8)}


def mismatch(
    task: Task, val: Truth, own: np.ndarray, control: np.ndarray, refits: np.ndarray
) -> str | None:
    """Why the procedure is refused: the model lies much further from its `control` and `refits`
    than they do from each other, or has under half or over twice their loss. All are outputs on
    validation data.

    A network's seeds may scatter widely, so with few refits only a gross difference counts.
    """
    everyone = [control, *refits]
    distance = min(task.difference(each, own, val)[0] for each in everyone)
    usual = max(task.difference(control, each, val)[0] for each in refits)
    changed, losses = (
        task.difference(control, own, val)[1],
        (task.loss(control, val), task.loss(own, val)),
    )
    nearest = min(
        (task.loss(each, val) for each in everyone), key=lambda loss: abs(loss - losses[1])
    )
    low, high = sorted([nearest, losses[1]])
    doubled = task.epsilon_for(low, high - low) > 1 and (high - low > 0.1 or not task.takes_logits)
    most = _MOST_TIMES * (JUDGES / len(refits)) ** 0.75
    if distance <= _CLOSE or not (doubled or distance > most * usual):
        return None
    return (
        f"Training again does not reproduce your model. A refit on the same rows decides "
        f"{changed:.1%} of the validation samples otherwise, with a loss of {losses[0]:.4g} "
        f"against your {losses[1]:.4g}. Check that the train split is what it was fitted on, with "
        "any --sample-weight. Or give the steps that made it as --fit file.py:function, or "
        "estimate from the one model with --refits 0."
    )
