"""Tune Searchers. They save their state as JSON and restore it exactly."""

from rayx.searchers.cmaes import CMAESSearcher
from rayx.searchers.latent import LatentSearcher
from rayx.searchers.rounds import Rounds

__all__ = ["CMAESSearcher", "LatentSearcher", "Rounds"]
