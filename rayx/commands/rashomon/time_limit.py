"""`--minutes`: a search that ends by the clock, and then records the budget that it came to."""

import time
from collections.abc import Callable
from typing import Any, Self

from rayx.commands.rashomon.settings import RashomonSettings
from rayx.core.feedback import notice
from rayx.runs import Record, RunWriter
from rayx.runs.usage import search_seconds

Advance = Callable[[int, str], None]
MOST_CANDIDATES = 100_000
_ENDING_SHARE = 0.04
"""The share of the time that is kept for measuring the set and shutting down."""


class TimeLimit:
    def __init__(self, end: float | None) -> None:
        self._end, self._asked, self._rounds, self._up = end, time.monotonic(), 0, False
        self.seconds = end and max(1, int(end - self._asked))

    @classmethod
    def of(cls, settings: RashomonSettings, earlier: Record | None, began: float) -> Self:
        """What is left of --minutes. A run whose budget was recorded or raised has no limit."""
        if not settings.minutes or (earlier and len(set(earlier.history("budget"))) > 1):
            return cls(None)
        spent = search_seconds(earlier.trials) if earlier and len(earlier.trials) else 0
        return cls(began + 60 * settings.minutes * (1 - _ENDING_SHARE) - spent)

    def is_up(self) -> bool:
        """Whether a further round would end further from the limit. There is always one."""
        if self._end and not self._up:
            now = time.monotonic()
            self._up = self._rounds > 0 and now + (now - self._asked) / 2 > self._end
            self._asked, self._rounds = now, self._rounds + 1
        return self._up

    def counting(self, advance: Advance) -> Advance:
        """`advance`, made to count seconds in place of candidates if there is a limit."""
        began, shown = time.monotonic(), 0

        def by_the_clock(_: int, remark: str) -> None:
            nonlocal shown
            before, shown = shown, min(int(time.monotonic() - began), int(self.seconds or 0))
            advance(shown - before, f"seconds, {remark}")

        return by_the_clock if self._end else advance

    def record(self, writer: RunWriter, pool: dict[str, Any]) -> None:
        if self._up:
            budget = len(Record(writer.root).trials)
            writer.begin_again({"pool": pool, "settings": {"budget": budget}, "sources": {}})
            notice(f"The time allowed for --budget {budget}. `rayx resume` can raise it.")
