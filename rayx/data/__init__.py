"""From a name, a path or arrays to train, validation and test splits."""

from rayx.data.preprocess import Preprocess
from rayx.data.sources import read_data
from rayx.data.split import Data, Inputs, Split
from rayx.data.splitting import Cut, Splits, complete_splits

__all__ = ["Cut", "Data", "Inputs", "Preprocess", "Split", "Splits", "complete_splits", "read_data"]
