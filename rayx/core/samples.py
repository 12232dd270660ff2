"""Samples, whether they are in memory or still in their file."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from rayx.data import Split


class Samples(Protocol):
    """Every reader in `rayx.data` gives these. A `Split` is samples in memory, with their `labels`,
    `ids` and `fingerprint`, from which rows can be taken.
    """

    def batches(self, size: int) -> Iterator[Split]:
        """In order, at most `size` at a time. Only that many need be in memory."""

    def loaded(self) -> Split:
        """All of them, unless they are too many for the memory."""
