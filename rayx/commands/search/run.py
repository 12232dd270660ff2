"""The folder of `rayx search`."""

from typing import Any

from rayx.commands.trainings import TrainingsRun
from rayx.core.errors import InputError
from rayx.core.summary import Summary


class SearchRun(TrainingsRun):
    @property
    def searched_by(self) -> str | None:
        return self.record.about.settings.get("metric")

    def resume(self, **given: Any) -> Summary:
        raise InputError(
            "A search needs its trainable and its space again, and a run holds no code. Repeat its "
            "command with --resume-if-exists."
        )
