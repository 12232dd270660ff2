"""One live writer for a run. A dead one's claim never blocks."""

import json
import os
import secrets
import socket
import threading
import time
from contextlib import suppress
from typing import Any

import filelock

from rayx.core.errors import InputError, describe
from rayx.core.location import Location
from rayx.runs import layout

_BEAT_SECONDS = 3
_MISSED_BEATS = 4


def _busy(root: Location) -> InputError:
    return InputError(
        f"{root} is being written by another rayx, which is still running. Stop that first."
    )


def claim(root: Location) -> "FileLock | Lease":
    if root.filesystem is None:
        with suppress(OSError, NotImplementedError):  # Some network file systems have no locks.
            return FileLock(root)
    return Lease(root)


class FileLock:
    """The kernel's lock, which ends with its process."""

    def __init__(self, root: Location) -> None:
        self._lock = filelock.FileLock(
            (root / layout.LOCK).path,
            thread_local=False,
            fallback_to_soft=False,
            preserve_lock_file=True,
        )
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise _busy(root) from None
        self.release = self._lock.release

    def check(self) -> None:
        """Does nothing: a lock on a local file cannot be lost."""


class Lease:
    """A file that its holder keeps rewriting. If it stands still, the holder is dead.

    No clocks are compared. A holder that was only stalled finds the lease taken, and stops.
    """

    def __init__(self, root: Location) -> None:
        self._root, self._file = root, root / layout.LOCK
        token = secrets.token_hex(8)
        self._own = {"token": token, "host": socket.gethostname(), "pid": os.getpid()}
        held = self._read()
        for _ in range(_MISSED_BEATS * _BEAT_SECONDS if held else 0):
            time.sleep(1)
            now = self._read()
            if not now:
                break
            if now != held:
                raise _busy(root)
        self._write(0)
        time.sleep(0.2)  # Of two that start together, the later write stands.
        self.check()
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)
        self._heart.start()

    def check(self) -> None:
        if self._read().get("token") != self._own["token"]:
            raise _busy(self._root)

    def release(self) -> None:
        self._released.set()
        self._heart.join()
        with suppress(InputError, OSError):
            self.check()
            self._file.write(b"")

    def _read(self) -> dict[str, Any]:
        for pause in (0.2, 1, 3, 0):
            try:
                return dict(json.loads(self._file.read()))
            except (FileNotFoundError, ValueError, TypeError):
                return {}
            except OSError as error:
                failure = error
                time.sleep(pause)
        raise InputError(
            f"{self._root} cannot be reached ({describe(failure)}). `rayx resume` continues "
            "a search."
        )

    def _write(self, beat: int) -> None:
        """Always at one length. A reader of a bucket asks for the size first, and would get only
        the start of a longer file that was written in between.
        """
        self._file.write(json.dumps({**self._own, "beat": f"{beat:012d}"}).encode())

    def _beat(self) -> None:
        beat = 0
        while not self._released.wait(_BEAT_SECONDS):
            with suppress(InputError, OSError):
                self.check()
                self._write(beat := beat + 1)
