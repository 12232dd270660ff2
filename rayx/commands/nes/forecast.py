"""`--check`: what an ensemble search would cost, from a few steps in this process."""

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np

from rayx.commands.nes.settings import NESSettings
from rayx.models.architecture import seeded
from rayx.models.inference import default_device, torch_threads
from rayx.nas.candidates import Candidates
from rayx.nas.training import Trainer, Training
from rayx.trainables.resources import Allocation

_TIMED_CELLS, _TIMED_STEPS = 5, 3


def forecast(
    trainer: Trainer, settings: NESSettings, trainings: int, allocation: Allocation
) -> dict[str, Any]:
    """A search prefers large cells, so members are timed on the slowest of a few random ones."""
    cells = Candidates(trainer.space, np.random.default_rng(0)).draw(_TIMED_CELLS)
    device = str(default_device()) if allocation.gpus else "cpu"
    with torch_threads(allocation.cpus):
        _seconds(trainer, Training(cells[0]), device)  # The first steps of a process are slow.
        proxies = [_seconds(trainer, Training(cell), device) for cell in cells]
        final = _seconds(trainer, Training(cells[int(np.argmax(proxies))], final=True), device)
    members, proxy = settings.ensemble_size, float(np.mean(proxies))
    waves = [math.ceil(count / allocation.evaluators) for count in (trainings - members, members)]
    return {
        "trainings": trainings,
        "evaluators": allocation.evaluators,
        "seconds_per_proxy": proxy,
        "seconds_per_member": final,
        "estimated_seconds": waves[0] * proxy + waves[1] * final,
    }


def _seconds(trainer: Trainer, training: Training, device: str) -> float:
    recipe = trainer.final if training.final else trainer.proxy
    few = trainer.splits.train.take(slice(_TIMED_STEPS * recipe.batch_size))
    pair, short = (
        few.take(slice(2)),
        replace(recipe, epochs=2, samples=len(few), early_stop="never"),
    )
    splits = replace(trainer.splits, train=few, val=pair, test=pair)
    with seeded(0):
        epochs = replace(trainer, splits=splits, proxy=short, final=short).train(training, device)
        next(epochs, None)
        start = time.perf_counter()
        next(epochs, None)
        each = (time.perf_counter() - start) / len(few)
    return each * recipe.epochs * (recipe.samples + len(trainer.splits.val) / 3)
