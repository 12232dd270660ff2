"""Many models' outputs are analysed a block of samples at a time, in bounded memory."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np


class Outputs(Protocol):
    """(models, samples, classes): an array, or anything on disk that slices like one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: Any, /) -> np.ndarray: ...


def sample_blocks(
    outputs: Outputs, values: int = 2**21, values_per_read: int = 2**25
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield (samples, outputs[:, samples]) in blocks of about `values` numbers.

    Reads are larger than blocks, because a read costs a seek for each model while arithmetic is
    fastest on what fits the cache.
    """
    models, samples, classes = outputs.shape
    per_sample = max(1, models * classes)
    step, read = max(1, values // per_sample), max(1, values_per_read // per_sample)
    for start in range(0, samples, read):
        loaded = np.asarray(outputs[:, start : start + read])
        for at in range(0, loaded.shape[1], step):
            block = loaded[:, at : at + step]
            yield slice(start + at, start + at + block.shape[1]), block
