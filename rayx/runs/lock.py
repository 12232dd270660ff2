"""One live writer for a run. A dead one's claim never blocks."""

import errno
import json
import os
import secrets
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from rayx.errors import InputError, describe
from rayx.runs import layout
from rayx.runs.location import Location

_BEAT_SECONDS = 3
_MISSED_BEATS = 4


def _busy(root: Location) -> InputError:
    return InputError(
        f"{root} is being written by another rayx, which is still running. Stop that first."
    )


def claim(root: Location) -> "FileLock | Lease":
    if root.filesystem is None:
        with suppress(NotImplementedError):
            return FileLock(root)
    return Lease(root)


class FileLock:
    """The kernel's lock, which ends with its process."""

    def __init__(self, root: Location) -> None:
        try:
            import fcntl
        except ImportError:
            raise NotImplementedError from None
        Path(root.path).mkdir(parents=True, exist_ok=True)
        self._file = Path(root.path, layout.LOCK).open("ab")  # noqa: SIM115
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            self._file.close()
            # Some network file systems have no locks.
            raise (
                _busy(root) if error.errno in (errno.EAGAIN, errno.EACCES) else NotImplementedError
            ) from None

    def check(self) -> None:
        """It cannot be lost."""

    def release(self) -> None:
        self._file.close()


class Lease:
    """A file that its holder keeps rewriting. If it stands still, the holder is dead.

    No clocks are compared. A holder that was only stalled finds the lease taken, and stops.
    """

    def __init__(self, root: Location) -> None:
        self._root, self._file = root, root / layout.LOCK
        self._own = {
            "token": secrets.token_hex(8),
            "host": socket.gethostname(),
            "pid": os.getpid(),
        }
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
        self._file.write(json.dumps({**self._own, "beat": beat}).encode())

    def _beat(self) -> None:
        beat = 0
        while not self._released.wait(_BEAT_SECONDS):
            with suppress(InputError, OSError):
                self.check()
                self._write(beat := beat + 1)
