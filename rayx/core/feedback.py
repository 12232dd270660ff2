"""Notices and progress bars. Both go to stderr; stdout is kept for results."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
)

from rayx.core.credentials import without_credentials

logger = logging.getLogger("rayx")
console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_collectors: ContextVar[tuple[list[str], ...]] = ContextVar("collectors", default=())
_quiet = ContextVar("quiet", default=False)


def plain(text: object) -> str:
    """For a terminal: without credentials, and without escape codes."""
    return _CONTROL.sub("\ufffd", without_credentials(str(text)))


def notice(message: str) -> None:
    """Tell the user of a choice made for them, through the `rayx` logger."""
    message = without_credentials(message)
    if not _quiet.get():
        logger.warning(message)
    for collected in _collectors.get():
        collected += [message] * (message not in collected)


MOST_SILENCE = 8


@contextmanager
def collect_notices(*, quietly: bool = False) -> Iterator[list[str]]:
    """Keep the notices given in this block, for a summary or a manifest. With `quietly`, nobody
    else hears of them.
    """
    collected: list[str] = []
    token = _collectors.set((*(() if quietly else _collectors.get()), collected))
    quiet = _quiet.set(quietly or _quiet.get())
    try:
        yield collected
    finally:
        _quiet.reset(quiet)
        _collectors.reset(token)


@contextmanager
def progress_bar(
    title: str, total: int | None, *, show: bool
) -> Iterator[Callable[[int, str], None]]:
    """Yield `advance(steps, remark)`. Without a terminal, a line is printed at each quarter, and
    every few seconds.
    """
    live = show and (console.is_terminal or console.is_jupyter)
    bar = Progress(
        TextColumn(title, markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.description}", markup=False),
        console=console,
        disable=not live,
        refresh_per_second=2,
    )
    task = bar.add_task("", total=total)

    began = said = time.monotonic()

    def advance(steps: int, remark: str) -> None:
        nonlocal said
        now, done = time.monotonic(), int(bar.tasks[0].completed) + steps
        bar.update(task, advance=steps, description=remark)
        quarter = total and 4 * done // total > 4 * (done - steps) // total
        if show and not live and (quarter or now - said > MOST_SILENCE):
            left = (now - began) * (total - done) / done if total and done else 0
            estimate = f", about {left:,.0f} s left" * (left > MOST_SILENCE)
            console.print(f"{title} {done}{f'/{total}' * bool(total)}  {remark}{estimate}")
            said = now

    if live:
        bar.start()
    try:
        yield advance
    finally:
        if live:
            bar.stop()


class Waiting:
    """Says what a wait is for: after `first` seconds, and then ever more seldom."""

    def __init__(self, first: float = 15) -> None:
        self._first = self._next = first
        self._what: str | None = None
        self._seconds, self._last = 0.0, time.monotonic()

    def on(self, what: str | None) -> float:
        """Call it at least every second or two, with None while work goes on. Returns how long this
        wait has lasted, leaving out any time in which the caller was busy itself.
        """
        before, self._last = self._last, time.monotonic()
        if what != self._what or what is None:
            self._what, self._seconds, self._next = what, 0.0, self._first
        else:
            self._seconds += min(2, self._last - before)
        if what and self._seconds >= self._next:
            so_far = f" ({self._seconds:.0f} s so far)" if self._seconds else ""
            logger.warning(f"Waiting for {what}{so_far}.")
            self._next = self._seconds + min(600, max(45, self._seconds))
        return self._seconds
