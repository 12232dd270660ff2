"""Small pictures of samples, for the report."""

import math

import numpy as np
import torch
import torch.nn.functional as F

from rayx.data.preprocess import to_tensors
from rayx.data.split import Split, channels_first, parts_of

_MOST_BYTES = 64 * 2**20
_SIDES = (16, 64)


def thumbnails(split: Split) -> np.ndarray | None:
    """uint8 (samples, height, width, channels), or None when the inputs are not images."""
    parts = (channels_first(part) for part in parts_of(split.inputs) if part.ndim == 4)
    images = next((part for part in parts if part.shape[1] in (1, 3)), None)
    if images is None:
        return None
    count, channels, height, width = images.shape
    side = np.clip(math.isqrt(_MOST_BYTES // (count * channels)), *_SIDES)
    scale = min(1, side / max(height, width))
    size = (max(1, round(height * scale)), max(1, round(width * scale)))
    low, high = (0, 255) if images.dtype == np.uint8 else (float(images.min()), float(images.max()))
    small = [
        F.adaptive_avg_pool2d((batch.float() - low) * (255 / (high - low or 1)), size)
        .round()
        .byte()
        for batch in to_tensors(images).split(256)
    ]
    return torch.cat(small).permute(0, 2, 3, 1).contiguous().numpy()
