from .cmaes import CMAESSearcher as CMAESSearcher
from .ensemble import EnsembleSearcher as EnsembleSearcher
from .latent import LatentSearcher as LatentSearcher
from .rounds import Rounds as Rounds
