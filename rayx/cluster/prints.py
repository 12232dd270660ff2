"""Showing what a user's trainable prints, on whichever node it runs."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import ray

from rayx.cluster import internals
from rayx.core.feedback import console, plain

_LAG = 0.4
"""Seconds. Ray looks for new lines ten times a second."""


@contextmanager
def prints_shown() -> Iterator[None]:
    """Only stdout is shown. stderr is full of Tune's own messages."""
    if not (lines := internals.printed_lines()):
        yield
        return
    job, ended = ray.get_runtime_context().get_job_id(), threading.Event()

    def relay() -> None:
        while not ended.is_set():
            found = lines.poll() or {}
            if found.get("job") == job and not found["is_err"]:
                for line in found["lines"]:
                    console.print(plain(f"(pid {found['pid']}) {line}"), style="dim")

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    try:
        yield
        time.sleep(_LAG)
    finally:
        ended.set()
        lines.close()
        thread.join(5)
