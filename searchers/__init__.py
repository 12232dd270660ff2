"""Tune Searchers. They save their state as JSON and restore it exactly.

Names are imported on first use, so that CMA-ES does not import torch.
"""

from typing import TYPE_CHECKING

from rayx.lazy import exports

if TYPE_CHECKING:
    from rayx.searchers.cmaes import CMAESSearcher as CMAESSearcher
    from rayx.searchers.ensemble import EnsembleSearcher as EnsembleSearcher
    from rayx.searchers.latent import LatentSearcher as LatentSearcher
    from rayx.searchers.rounds import Rounds as Rounds

_HOMES = {
    "CMAESSearcher": "cmaes",
    "EnsembleSearcher": "ensemble",
    "LatentSearcher": "latent",
    "Rounds": "rounds",
}
__all__ = list(_HOMES)
__getattr__ = exports(__name__, _HOMES)
