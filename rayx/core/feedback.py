"""Notices and progress bars. Both go to stderr; stdout is kept for results."""

import logging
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

logger = logging.getLogger("rayx")
console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)

_collectors: ContextVar[tuple[list[str], ...]] = ContextVar("collectors", default=())


def notice(message: str) -> None:
    """Tell the user of a choice made for them, through the `rayx` logger."""
    logger.warning(message)
    for collected in _collectors.get():
        collected.append(message)


@contextmanager
def collect_notices() -> Iterator[list[str]]:
    """Keep the notices given in this block, for a summary or a manifest."""
    collected: list[str] = []
    token = _collectors.set((*_collectors.get(), collected))
    try:
        yield collected
    finally:
        _collectors.reset(token)


@contextmanager
def progress_bar(
    title: str, total: int | None, *, show: bool
) -> Iterator[Callable[[int, str], None]]:
    """Yield `advance(steps, remark)`. Without a terminal, a line is printed at each quarter."""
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

    def advance(steps: int, remark: str) -> None:
        before = int(bar.tasks[0].completed)
        bar.update(task, advance=steps, description=remark)
        if show and total and not live and 4 * (before + steps) // total > 4 * before // total:
            console.print(f"{title} {before + steps}/{total}  {remark}")

    if live:
        bar.start()
    try:
        yield advance
    finally:
        if live:
            bar.stop()
