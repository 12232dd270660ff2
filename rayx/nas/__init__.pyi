from .darts import Darts as Darts
from .graph import Graph as Graph
from .mlp import MLPs as MLPs
from .nb201 import NB201 as NB201
from .space import Size as Size
from .space import Space as Space
from .surrogates import AccuracySurrogate as AccuracySurrogate
from .surrogates import DiversitySurrogate as DiversitySurrogate
