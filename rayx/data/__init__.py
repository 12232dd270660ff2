"""From a name, a path or arrays to train, validation and test splits."""

from typing import TYPE_CHECKING

from rayx.data.preprocess import Preprocess
from rayx.data.split import Data, Inputs, Split
from rayx.data.splitting import Cut, Splits, complete_splits
from rayx.lazy import exports

if TYPE_CHECKING:
    from rayx.data.sources import read_data

__all__ = ["Cut", "Data", "Inputs", "Preprocess", "Split", "Splits", "complete_splits", "read_data"]
# The readers need pandas, which an evaluator should not have to wait for.
__getattr__ = exports(__name__, {"read_data": "sources"})
