"""FiLM on any `nn.Module`: where it goes, what it does, and how to evaluate it quickly.

`trace` records a forward pass; `sites` reads the places to modulate from the record. `modulation`
applies FiLM there with hooks, which is the definition. `folding` and `program` turn the same
record into a faster equivalent, which `evaluator` uses once it has seen the two agree.
"""

from rayx.film.modulation import Modulated, Projection
from rayx.film.sites import Site, find_sites

__all__ = ["Modulated", "Projection", "Site", "find_sites"]
