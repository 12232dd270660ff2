from .architecture import ArchitectureTrainable as ArchitectureTrainable
from .channel import Channel as Channel
from .classifier import Classifier as Classifier
from .pool import EvaluatorPool as EvaluatorPool
from .rounds import RoundTrainable as RoundTrainable
