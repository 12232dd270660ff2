"""Neural ensemble search: cell spaces, their networks, the surrogates and the methods."""

from typing import TYPE_CHECKING

from rayx.lazy import exports

if TYPE_CHECKING:
    from rayx.nas.darts import Darts as Darts
    from rayx.nas.graph import Graph as Graph
    from rayx.nas.nb201 import NB201 as NB201
    from rayx.nas.space import Size as Size
    from rayx.nas.space import Space as Space
    from rayx.nas.surrogates import AccuracySurrogate as AccuracySurrogate
    from rayx.nas.surrogates import DiversitySurrogate as DiversitySurrogate

_HOMES = {
    "AccuracySurrogate": "surrogates",
    "Darts": "darts",
    "DiversitySurrogate": "surrogates",
    "Graph": "graph",
    "NB201": "nb201",
    "Size": "space",
    "Space": "space",
}
__all__ = list(_HOMES)
__getattr__ = exports(__name__, _HOMES)
