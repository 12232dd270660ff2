"""What the searches among equally good models have in common."""

from typing import TYPE_CHECKING

from rayx.settings.bounds import BoundSettings, DepthSettings
from rayx.settings.models import TrainSettings
from rayx.settings.pool import PoolSettings


class EquallyGoodSettings(PoolSettings, TrainSettings, DepthSettings, BoundSettings):
    """Of a job that moves a trained model, within bounds on its loss or other metrics."""

    if TYPE_CHECKING:
        fast: bool  # Each command declares it, with its own help.
