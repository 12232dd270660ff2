"""The run folder. Nothing here imports torch or Ray, unpickles, or runs code from a folder."""

from typing import TYPE_CHECKING

from rayx.lazy import exports

if TYPE_CHECKING:
    from rayx.runs.record import Record
    from rayx.runs.writer import RunWriter, check_out

__all__ = ["Record", "RunWriter", "check_out"]
# These need pandas, which an evaluator should not have to wait for.
__getattr__ = exports(__name__, {"Record": "record", "RunWriter": "writer", "check_out": "writer"})
