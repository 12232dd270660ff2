"""Text for the terminal. What comes from a user is never read as markup or as an escape code."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table

from rayx.core.errors import plural
from rayx.core.feedback import plain

if TYPE_CHECKING:
    from rayx.report.section import Answer, Section


def _console() -> Console:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    return console


def say(text: str = "", style: str | None = None) -> None:
    _console().print(plain(text), style=style, soft_wrap=True)


def table(rows: Iterable[Iterable[object]], header: Sequence[str] | None = None) -> None:
    grid = Table(*map(plain, header or ()), box=None, show_header=bool(header), pad_edge=False)
    for row in rows:
        grid.add_row(*map(plain, row))
    for column in grid.columns:
        column.overflow = "fold"
    _console().print(Padding(grid, (0, 0, 0, 2), expand=False))


def show_sections(
    sections: Sequence["Section"],
    *,
    brief: bool = False,
    findings: bool = True,
    said: Collection[str] = (),
) -> None:
    """Findings and small tables, then each warning once. `brief` keeps only the key tables, and
    `said` has the cautions that were printed with an answer.
    """
    from rayx.report.section import Table as Data
    from rayx.report.section import cell

    for section in sections:
        if section.run:
            say(f"{section.title} ({section.run})", "underline")
        for position, finding in enumerate(section.findings if findings else ()):
            say(finding, None if position else "bold")
        for part in section.parts:
            if isinstance(part, Data) and (part.in_terminal or not brief):
                say(part.caption, "dim")
                table((map(cell, row) for row in part.rows), part.header)
    _warn(warning for section in sections for warning in section.warnings if warning not in said)


def _warn(warnings: Iterable[str]) -> None:
    for warning in dict.fromkeys(warnings):
        say(f"Warning: {warning}", "yellow")


def say_usage(summary: Mapping[str, Any]) -> None:
    if summary.get("utilisation"):
        say(
            f"{plural(summary['evaluators'], 'evaluator was', 'evaluators were')} busy "
            f"{summary['utilisation']:.0%} of the time.",
            "dim",
        )


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.2g} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def say_answer(answer: "Answer", said: Collection[str] = ()) -> None:
    """Without the cautions that were `said` already, as notices."""
    say(answer.question + f" ({answer.run})" * bool(answer.run), "underline")
    say(answer.finding, "bold")
    say(answer.certainty)
    _warn(caution for caution in answer.cautions if caution not in said)


def say_next(advice: str, command: str = "") -> None:
    say(f"Next: {advice}" + (f"\n  {command}" if command else ""), "cyan")
