"""A training's result. It has its own module, so that passing it on imports no torch."""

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
