"""Small pictures of samples, for the report."""

import math

import numpy as np
import torch
import torch.nn.functional as F

from rayx.data.preprocess import to_tensors
from rayx.data.split import Split, channels_first, parts_of

_MOST_BYTES = 64 * 2**20
_SIDES, _AT_ONCE = (16, 64), 64


def thumbnails(split: Split) -> np.ndarray | None:
    """uint8 (samples, height, width, channels), or None when the inputs are not images."""
    parts = (part for part in parts_of(split.inputs) if part.ndim == 4)
    images = next((part for part in parts if _batch(part, 0, 1).shape[1] in (1, 3)), None)
    if images is None:
        return None
    count, (channels, height, width) = len(images), _batch(images, 0, 1).shape[1:]
    side = np.clip(math.isqrt(_MOST_BYTES // (count * channels)), *_SIDES)
    scale = min(1, side / max(height, width))
    size = (max(1, round(height * scale)), max(1, round(width * scale)))
    starts, (low, high) = range(0, count, _AT_ONCE), (0.0, 255.0)
    if images.dtype != np.uint8:
        ends = torch.tensor([_batch(images, at).aminmax() for at in starts])
        low, high = ends.min().item(), ends.max().item()
    scaled = ((_batch(images, at) - low) * (255 / (high - low or 1)) for at in starts)
    small = [F.adaptive_avg_pool2d(batch, size).round().byte() for batch in scaled]
    return torch.cat(small).permute(0, 2, 3, 1).contiguous().numpy()


def _batch(images: np.ndarray, first: int, count: int = _AT_ONCE) -> torch.Tensor:
    return channels_first(to_tensors(images[first : first + count])).float()
