"""The configs that a searcher has suggested, so that it repeats none."""

import zlib

import numpy as np

from rayx.searchers.encoding import Encoding

_SAMPLES = 60


class Tried:
    def __init__(self, encoding: Encoding) -> None:
        self._encoding, self.keys = encoding, set[int]()

    def add(self, effective: np.ndarray) -> None:
        self.keys.add(_key(effective))

    def new(
        self, samples: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The samples that are new, and the effective form of each. A config comes again only if no
        new one is found.
        """
        effective = self._encoding.effective(samples)
        for _ in range(2):
            new = [_key(row) not in self.keys for row in effective]
            if any(new):
                return samples[new], effective[new]
            samples = self._encoding.uniform(_SAMPLES, random)
            effective = self._encoding.effective(samples)
        return samples, effective


def _key(effective: np.ndarray) -> int:
    return zlib.crc32(effective.tobytes())
