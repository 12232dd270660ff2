"""Checkpoints of searchers, as JSON where Tune's own searchers pickle."""

import json
import math
from pathlib import Path
from typing import Any, ClassVar, Self

from ray.tune.result import DEFAULT_METRIC
from ray.tune.search import Searcher

from rayx.core.errors import InputError
from rayx.core.summary import strict_json


class Uncopied:
    """For what holds threads or files. Tune copies and pickles its settings, and gets the object
    itself for a copy and an empty `STAND_IN` for a pickle.
    """

    STAND_IN: ClassVar[type] = Searcher

    def __reduce__(self) -> tuple[Any, ...]:
        return self.STAND_IN, ()

    def __deepcopy__(self, _: Any) -> Self:
        return self


class JsonSearcher(Searcher):
    """Saves and restores what `get_state` returns."""

    CKPT_FILE_TMPL = "searcher-state-{}.json"

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).write_text(json.dumps(strict_json(self.get_state())))

    def restore(self, checkpoint_path: str) -> None:
        self.set_state(json.loads(Path(checkpoint_path).read_text()))


def checked_objective(metric: str | None, mode: str | None) -> tuple[str | None, str | None]:
    """A searcher's metric and mode. A mode alone is of the number that a trainable returns."""
    if mode not in (None, "min", "max"):
        raise InputError(f"mode must be 'min' or 'max', not {mode!r}.")
    return metric or (DEFAULT_METRIC if mode else None), mode


def as_number(value: Any) -> float | None:
    try:
        return None if math.isnan(float(value)) else float(value)
    except (TypeError, ValueError):
        return None
