"""Tune Trainables and the pool of warm evaluators.

Names are imported on first use, so that an evaluator does not import Tune.
"""

from typing import TYPE_CHECKING

from rayx.lazy import exports

if TYPE_CHECKING:
    from rayx.trainables.architecture import ArchitectureTrainable as ArchitectureTrainable
    from rayx.trainables.channel import Channel as Channel
    from rayx.trainables.classifier import Classifier as Classifier
    from rayx.trainables.pool import EvaluatorPool as EvaluatorPool
    from rayx.trainables.rounds import RoundTrainable as RoundTrainable

_HOMES = {
    "ArchitectureTrainable": "architecture",
    "Classifier": "classifier",
    "Channel": "channel",
    "EvaluatorPool": "pool",
    "RoundTrainable": "rounds",
}
__all__ = list(_HOMES)
__getattr__ = exports(__name__, _HOMES)
