"""Arrays in, numbers out. NumPy only: nothing here imports torch or Ray."""

from rayx.analysis.gaussians import gaussian_mean

__all__ = ["gaussian_mean"]
