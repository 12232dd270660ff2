"""A world in which training a cell is a formula, so that whole searches take a moment."""

import zlib
from dataclasses import replace

import numpy as np

from rayx.analysis.means import log_normalise
from rayx.nas import NB201
from rayx.nas.methods import run_method
from rayx.nas.search import Search, Trained
from rayx.settings import MethodSettings

SPACE = NB201()
LABELS = np.arange(600) % 4
_SHARED = np.random.default_rng(0).normal(size=(2, 600, 4))


def outputs(training):
    """Convolutions help, and cells with pooling make other errors than cells without."""
    graph = SPACE.graph(training.cell)
    skill = 0.5 + 0.4 * graph.operations.count("nor_conv_3x3")
    own = np.random.default_rng([zlib.crc32(graph.key.encode()), training.repeat]).normal(
        size=(600, 4)
    )
    noise = _SHARED[int("avg_pool_3x3" in graph.operations)] + 0.4 * own
    return log_normalise(skill * np.eye(4)[LABELS] + noise).astype(np.float32)


def simulate(pool=(), assessed=False, earlier=(), early=False, scores=None, **options):
    """The finding, and all trainings in order."""
    steps = run_method(
        Search(SPACE, MethodSettings.parse(**options), pool, scores),
        assessed=assessed,
        earlier=earlier,
    )
    done = []
    try:
        step = next(steps)
        while True:
            for training in step.trainings:
                own = Trained.of(len(done), training, outputs(training), LABELS)
                done.append(replace(own, early_loss=1 - own.accuracy) if early else own)
            step = steps.send(done[: step.wait_for])
    except StopIteration as end:
        return end.value, done
