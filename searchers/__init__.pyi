from .cmaes import CMAESSearcher as CMAESSearcher
from .ensemble import EnsembleSearcher as EnsembleSearcher
from .latent import LatentSearcher as LatentSearcher
from .plain_cmaes import PlainCMAESSearcher as PlainCMAESSearcher
from .rounds import Rounds as Rounds
