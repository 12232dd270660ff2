"""Ends a private Ray's processes and removes its folder once the driver is gone, even by kill -9.

Ray's agents would otherwise spend a minute or more trying to report that the rest has died. The
reaper starts before Ray does, and knows its processes by a variable that they inherit.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_MARK = "RAYX_PRIVATE_RAY"


@contextmanager
def reaped(folder: str) -> Iterator[dict[str, str]]:
    """Yields the variables to start Ray with. Processes are found on Linux only."""
    command = [sys.executable, "-I", "-S", __file__, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as reaper:
        try:
            # Without the second, a worker writes its title over its environment.
            yield {_MARK: folder, "SPT_NOENV": "1"}
        finally:
            reaper.communicate(b".")


def _marked(folder: str) -> Iterator[int]:
    for file in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if os.fsencode(f"{_MARK}={folder}") in file.read_bytes().split(b"\0"):
                yield int(file.parent.name)


def _reap(folder: str) -> None:
    # A driver that died may have left a process half started, which shows no variables yet.
    quiet = 0 if sys.stdin.read(1) else 1
    last = time.monotonic()
    deadline = last + 10
    while (now := time.monotonic()) < deadline:
        if not (left := list(_marked(folder))) and now >= last + quiet:
            break
        for pid in left:
            last = now
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.02)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM):  # A scheduler signals all of a job's processes.
        signal.signal(number, signal.SIG_IGN)
    _reap(sys.argv[1])
