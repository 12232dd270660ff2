"""`rayx analyze` and its HTML report. Nothing here imports torch or Ray."""

from rayx.report.analyzing import analyze

__all__ = ["analyze"]
