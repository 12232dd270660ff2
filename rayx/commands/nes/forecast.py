"""`--check`: what an ensemble search would cost, from a few steps in this process."""

import math
from dataclasses import replace

import numpy as np

from rayx.commands.nes.settings import NESSettings
from rayx.jobs.forecast import Forecast, as_evaluator, seconds_of
from rayx.jobs.here import LEAST_STEP_SECONDS, MOST_SECONDS, is_quicker_here
from rayx.models.architecture import seeded
from rayx.nas.candidates import Candidates
from rayx.nas.training import Trainer, Training
from rayx.trainables.resources import Allocation

_TIMED_CELLS, _TIMED_STEPS = 5, 3


def forecast(
    trainer: Trainer, settings: NESSettings, trainings: int, allocation: Allocation
) -> Forecast:
    """The time of `trainings`. Searches prefer large cells, so a member is timed on the slowest of
    a few random ones.
    """
    cells = Candidates(trainer.space, np.random.default_rng(0)).draw(_TIMED_CELLS)
    with as_evaluator(allocation) as device:
        _seconds(trainer, Training(cells[0]), device)  # The first steps of a process are slow.
        proxies = [_seconds(trainer, Training(cell), device) for cell in cells]
        final = _seconds(trainer, Training(cells[int(np.argmax(proxies))], final=True), device)
    members, proxy = settings.ensemble_size, float(np.mean(proxies))
    waves = [math.ceil(count / allocation.evaluators) for count in (trainings - members, members)]
    seconds, each = waves[0] * proxy + waves[1] * final, {"proxy": proxy, "member": final}
    return Forecast({"trainings": trainings}, seconds, each, allocation.evaluators)


def is_small(
    trainer: Trainer, settings: NESSettings, trainings: int, allocation: Allocation
) -> bool:
    """Whether so many `trainings` are done sooner here. Very many steps are not even timed."""
    members = min(trainings, settings.ensemble_size)
    counts = ((trainer.proxy, trainings - members), (trainer.final, members))
    steps = sum(count * own.epochs * own.samples / own.batch_size for own, count in counts)
    if steps * LEAST_STEP_SECONDS > MOST_SECONDS:
        return False
    each = forecast(trainer, settings, trainings, allocation).seconds_per
    return is_quicker_here(
        (trainings - members) * each["proxy"] + members * each["member"], allocation
    )


def _seconds(trainer: Trainer, training: Training, device: str) -> float:
    recipe = trainer.final if training.final else trainer.proxy
    few = trainer.splits.train.take(slice(_TIMED_STEPS * recipe.batch_size))
    # The second of three epochs is timed: the first warms up, and the last also fits a head.
    short = replace(recipe, epochs=3, samples=len(few), early_stop="never")
    pair = few.take(slice(2))
    splits = replace(trainer.splits, train=few, val=pair, test=pair)
    with seeded(0):
        epochs = replace(trainer, splits=splits, proxy=short, final=short).train(training, device)
        next(epochs, None)
        each = seconds_of(next, epochs, None) / len(few)
    return each * recipe.epochs * (recipe.samples + len(trainer.splits.val) / 3)
