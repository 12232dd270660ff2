"""Ends a private Ray's daemons once its driver is gone, even by kill -9.

Ray's agents would otherwise spend a minute or more trying to report that the rest has died.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def reaped(pids: list[int]) -> Iterator[None]:
    """On Linux. A descriptor, unlike a number, can never come to mean another process."""
    handles = []
    for pid in pids:
        with suppress(OSError, AttributeError):
            handles.append(os.pidfd_open(pid))
    command = [sys.executable, "-I", "-S", __file__, *map(str, handles)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=handles, start_new_session=True):
        for handle in handles:
            os.close(handle)
        yield


if __name__ == "__main__":
    sys.stdin.read()  # Until the driver closes the pipe, or dies.
    for word in sys.argv[1:]:
        with suppress(OSError):
            signal.pidfd_send_signal(int(word), signal.SIGKILL)
