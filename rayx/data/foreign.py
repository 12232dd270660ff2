"""`--ood`: samples of another kind, brought into the shape of the model's data."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch.nn.functional as F

from rayx.data.preprocess import Preprocess
from rayx.data.schema import Schema, image_schema
from rayx.data.split import Split, map_inputs, parts_of
from rayx.data.splitting import Splits
from rayx.data.streams import stream
from rayx.errors import InputError
from rayx.feedback import notice

_MOST = 10_000


def add_foreign(splits: Splits, source: Any) -> Splits:
    return (
        splits
        if source is None
        else replace(splits, ood=read_foreign(source, splits.test, splits.schema))
    )


def read_foreign(source: Any, like: Split, schema: Schema | None = None) -> Split:
    """Its first 10,000 samples. Their labels play no part, and are all 0."""
    batches, count = [], 0
    for batch in stream(
        source,
        1000,
        arity=len(parts_of(like.inputs)),
        schema=schema or image_schema(like.sample_shape, ()),
        labels=False,
    ):
        shape = map_inputs(lambda part: part.shape[1:], batch.inputs)
        batches.append(batch.inputs if shape == like.sample_shape else _fitted(batch.inputs, like))
        if (count := count + len(batch.ids)) >= _MOST:
            break
    if shape != like.sample_shape:
        notice(f"The --ood images were converted from shape {shape} to {like.sample_shape}.")
    columns = zip(*map(parts_of, batches), strict=True)
    inputs = map_inputs(lambda _: np.concatenate(next(columns)), batches[0])
    return Split(inputs, np.zeros(count, np.int64), "ood", np.arange(count))


def _fitted(inputs: Any, like: Split) -> np.ndarray:
    if not all(
        isinstance(x, np.ndarray) and x.ndim == 4 and x.shape[1] in (1, 3)
        for x in (inputs, like.inputs)
    ):
        raise InputError(
            f"An --ood sample has shape {map_inputs(lambda part: part.shape[1:], inputs)}, but the "
            f"model's data {like.sample_shape}. Only grey and colour images are converted."
        )
    channels, *sides = like.sample_shape
    images = F.interpolate(Preprocess()(inputs), sides, mode="bilinear", antialias=True)
    images = images.mean(1, keepdim=True) if channels == 1 else images.expand(-1, 3, -1, -1)
    both_bytes = like.inputs.dtype == inputs.dtype == np.uint8
    return (images.mul(255).round().byte() if both_bytes else images).contiguous().numpy()
