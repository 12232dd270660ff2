"""The run folder. Nothing here imports torch or Ray, unpickles, or runs code from a folder."""

from rayx.runs.record import Record
from rayx.runs.writer import RunWriter, check_out

__all__ = ["Record", "RunWriter", "check_out"]
