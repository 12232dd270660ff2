"""Early stopping, on a part of train."""

import math
from collections.abc import Iterator
from copy import deepcopy
from typing import NamedTuple

from rayx.data import Split
from rayx.models.predictor import Predictor
from rayx.models.units import Rescale

_PATIENCE = 0.2
"""Training ends after this share of the most epochs has brought no gain."""
_MOST_CHECKS, _MOST_REPORTS = 300, 30


class Epoch(NamedTuple):
    number: int
    loss: float
    last: bool


def keep_best(
    epochs: Iterator[Epoch], most: int, predictor: Predictor, aside: Split, rescale: Rescale | None
) -> Iterator[Epoch]:
    """Passes on some of the epochs. At the last, the model is back at its best on `aside`."""
    task, least, best, state, rescaling = predictor.task, math.inf, 0, None, None
    every = math.ceil(most / _MOST_CHECKS)
    for epoch in epochs:
        if epoch.number % every and not epoch.last:
            continue
        outputs = predictor.outputs(aside.inputs, 1024)
        if rescale:
            loss, needed = task.recalibration(outputs, aside)
        else:
            loss, needed = task.loss(outputs, aside), None
        if loss < least:
            least, best, rescaling = loss, epoch.number, needed
            state = deepcopy(predictor.model.state_dict())
        stalled = epoch.number - best > max(3, _PATIENCE * most)
        if epoch.last or stalled or not math.isfinite(epoch.loss):
            break
        if epoch.number % (every * math.ceil(most / every / _MOST_REPORTS)) == 0:
            yield epoch
    if state:
        predictor.model.load_state_dict(state)
    if rescale and rescaling:
        rescale(rescaling)
    yield epoch._replace(last=True)
