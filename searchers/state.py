"""Checkpoints of searchers, as JSON where Tune's own searchers pickle."""

import json
from pathlib import Path

from ray.tune.search import Searcher

from rayx.summary import strict_json


class JsonSearcher(Searcher):
    """Saves and restores what `get_state` returns."""

    CKPT_FILE_TMPL = "searcher-state-{}.json"

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).write_text(json.dumps(strict_json(self.get_state())))

    def restore(self, checkpoint_path: str) -> None:
        self.set_state(json.loads(Path(checkpoint_path).read_text()))
