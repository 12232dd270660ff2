"""Checkpoints of searchers, as JSON where Tune's own searchers pickle."""

import json
import math
from pathlib import Path
from typing import Any, ClassVar, Self

from ray.tune.search import Searcher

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


def as_number(value: Any) -> float | None:
    try:
        return None if math.isnan(float(value)) else float(value)
    except (TypeError, ValueError):
        return None
