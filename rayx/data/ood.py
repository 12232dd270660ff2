"""`--ood`: samples of another kind, brought into the shape of the model's data."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch.nn.functional as F

from rayx.core.errors import InputError
from rayx.core.feedback import notice
from rayx.data.preprocess import Preprocess
from rayx.data.schema import Encoder, ReadContext, Schema, for_new_samples
from rayx.data.sources import new_samples
from rayx.data.split import Split, join_inputs, join_tokens, map_inputs, parts_of
from rayx.data.splitting import Splits

_MOST = 10_000


def with_ood(splits: Splits, source: Any, encoder: Encoder | None = None) -> Splits:
    if source is None:
        return splits
    return replace(splits, ood=read_ood(source, splits.test, splits.schema, encoder))


def read_ood(
    source: Any, like: Split, schema: Schema | None, encoder: Encoder | None = None
) -> Split:
    """Its first 10,000 samples. Their labels play no part, and are all 0."""
    schema = for_new_samples(schema, like.sample_shape, ())
    arity = len(parts_of(like.inputs))
    context = ReadContext(schema=schema, arity=arity, labels=False, encoder=encoder)
    batches, cells, count, text = [], [], 0, bool(encoder and encoder.tokens)
    for batch in new_samples(source, context, 1000):
        shape = (like if text else batch).sample_shape
        batches.append(batch.inputs if shape == like.sample_shape else _fitted(batch.inputs, like))
        cells += [] if batch.table is None else [batch.cells]
        if (count := count + len(batch)) >= _MOST:
            break
    if shape != like.sample_shape:
        notice(f"The --ood images were converted from shape {shape} to {like.sample_shape}.")
    inputs = join_tokens(batches) if text else join_inputs(batches)
    table = pd.concat(cells, ignore_index=True) if cells else None
    return Split(inputs, np.zeros(count, np.int64), "ood", np.arange(count), table=table)


def _fitted(inputs: Any, like: Split) -> np.ndarray:
    both = inputs, like.inputs
    if not all(isinstance(x, np.ndarray) and x.ndim == 4 and x.shape[1] in (1, 3) for x in both):
        raise InputError(
            f"An --ood sample has shape {map_inputs(lambda part: part.shape[1:], inputs)}, but the "
            f"model's data {like.sample_shape}. Only grey and colour images are converted."
        )
    channels, *sides = like.sample_shape
    images = F.interpolate(Preprocess()(inputs), sides, mode="bilinear", antialias=True)
    images = images.mean(1, keepdim=True) if channels == 1 else images.expand(-1, 3, -1, -1)
    both_bytes = like.inputs.dtype == inputs.dtype == np.uint8
    return (images.mul(255).round().byte() if both_bytes else images).contiguous().numpy()
