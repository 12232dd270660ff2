"""Many models' outputs are analysed a block of samples at a time, in bounded memory."""

import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

import numpy as np

Result = TypeVar("Result")

# In numbers. Reads are larger than blocks, because a read costs a seek for each model, while
# arithmetic is fastest on what fits the cache.
_BLOCK = 2**21
_READ = 2**25
_MOST_THREADS = 8


class Outputs(Protocol):
    """(models, samples, ...): an array, or anything on disk that slices like one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: Any, /) -> np.ndarray: ...


def map_blocks(
    function: Callable[[slice, np.ndarray], Result], outputs: Outputs
) -> Iterator[Result]:
    """`function(samples, outputs[:, samples])` for consecutive blocks of samples, on threads."""
    models, samples, *rest = outputs.shape
    per_sample = max(1, models * math.prod(rest))
    step, read = max(1, _BLOCK // per_sample), max(1, _READ // per_sample)
    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as threads:
        for start in range(0, samples, read):
            loaded = np.asarray(outputs[:, start : start + read])
            firsts = range(0, loaded.shape[1], step)
            blocks = [loaded[:, at : at + step] for at in firsts]
            places = [slice(start + at, start + min(at + step, loaded.shape[1])) for at in firsts]
            yield from threads.map(function, places, blocks)
