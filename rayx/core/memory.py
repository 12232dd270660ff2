"""Refusing what would not fit in memory."""

from contextlib import suppress
from pathlib import Path

import psutil

from rayx.core.errors import InputError


def check_fits(size: int, what: object) -> None:
    """Refuse data that would take more than half the memory, since splitting it makes a copy."""
    memory = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    if size > memory / 2:
        raise InputError(
            f"{what} holds {size / 1e9:,.1f} GB once read, more than half of this machine's "
            f"{memory / 1e9:,.1f} GB. Use a part of it, or smaller images."
        )
