"""Arrays in, numbers out. NumPy only: nothing here imports torch or Ray."""

from rayx.analysis.capacity import rashomon_capacity
from rayx.analysis.gaussians import gaussian_mean
from rayx.analysis.multiplicity import ambiguity, discrepancy, loss_limit, viable_range
from rayx.analysis.predictions import balanced_weights, cross_entropy, decide

__all__ = [
    "ambiguity",
    "balanced_weights",
    "cross_entropy",
    "decide",
    "discrepancy",
    "gaussian_mean",
    "loss_limit",
    "rashomon_capacity",
    "viable_range",
]
