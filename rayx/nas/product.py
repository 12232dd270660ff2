"""Apart from the training, so that the process that passes it on need not import torch."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Product:
    """What a training leaves."""

    scores: dict[str, Any]
    """Its last metrics, or a `failure`."""
    arrays: dict[str, np.ndarray]
    weights: bytes | None = None
    head: bytes | None = None
