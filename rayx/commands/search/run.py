"""The folder of `rayx search`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from rayx.commands.trainings import TrainingsRun
from rayx.core.errors import InputError
from rayx.core.objectives import each_of
from rayx.core.summary import Summary
from rayx.tables.names import CONFIG
from rayx.trials.log import Range, TrialLog


class SearchRun(TrainingsRun):
    @property
    def searched_by(self) -> str | None:
        settings = self.record.about.settings
        return ", ".join([*each_of(settings.get("metric")), *each_of(settings.get("constraints"))])

    def log(self, name: str = "the run") -> TrialLog:
        space = self.record.about.settings.get("space", {})
        return replace(super().log(name), ranges=dict(_ranges(space, CONFIG)))

    def resume(self, **given: Any) -> Summary:
        raise InputError(
            "A search needs its trainable and its space again, and a run holds no code. Repeat its "
            "command with --resume-if-exists."
        )


def _ranges(outline: dict[str, Any], prefix: str) -> Iterator[tuple[str, Range]]:
    """By column, those in the outline of a space that are not inside a choice."""
    for name, own in outline.items():
        if isinstance(own, dict) and own.get("scale") in ("linear", "log"):
            yield prefix + name, Range(own["low"], own["high"], own["scale"] == "log")
        elif isinstance(own, dict):
            yield from _ranges(own, f"{prefix}{name}/")
