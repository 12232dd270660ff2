"""Text for the terminal. What comes from a user is never read as markup or as an escape code."""

import re
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _console() -> Console:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    return console


def _plain(text: object) -> str:
    return _CONTROL.sub("\ufffd", str(text))


def say(text: str = "", style: str | None = None) -> None:
    _console().print(_plain(text), style=style, soft_wrap=True)


def table(rows: Iterable[Sequence[object]], header: Sequence[str] | None = None) -> None:
    grid = Table(*map(_plain, header or ()), box=None, show_header=bool(header), pad_edge=False)
    for row in rows:
        grid.add_row(*map(_plain, row))
    for column in grid.columns:
        column.overflow = "fold"
    _console().print(Padding(grid, (0, 0, 0, 2), expand=False))


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.2g} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
