"""A finished run as models. torch is imported only when one is loaded."""

from rayx.results.run import Member, Run, open_run

__all__ = ["Member", "Run", "open_run"]
