"""The progress of a search as curves for TensorBoard, with a step for each evaluated candidate."""

import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

from rayx.runs import layout
from rayx.tables.names import BOOKKEEPING, CONFIG, implied_mode

Row = Mapping[str, Any]
_MOST_COLUMNS = 40


class Curves:
    """For the columns of a run's trials: `mean/…` over each shard; `best/…` so far, of a result
    whose name says what is better; and `count/…` so far, of failures and of yes-or-no columns.
    """

    def __init__(self, folder: Path, earlier: Sequence[Row]) -> None:
        """`earlier` are the rows that the run in `folder` holds already."""
        self._folder = folder / layout.CURVES
        self._file: Any = None
        self._step, self._best, self._counts = 0, dict[str, float](), Counter[str]()
        self._points: list[dict[str, Any]] = []
        self._values(earlier)

    def add(self, rows: Sequence[Row]) -> None:
        values = [{"tag": tag, "simple_value": own} for tag, own in self._values(rows).items()]
        self._points.append(
            {"wall_time": time.time(), "step": self._step, "summary": {"value": values}}
        )
        if self._step > len(rows):  # One point makes no curve.
            with suppress(OSError):  # The run's own files will say what is wrong with the disk.
                self._write()

    def _write(self) -> None:
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.record_writer import RecordWriter

        if self._file is None:
            self._folder.mkdir(exist_ok=True)
            number = len(list(self._folder.iterdir())) + 1
            self._file = RecordWriter(str(self._folder / f"events.out.tfevents.{number:04d}"))
        while self._points:
            self._file.write(Event(**self._points.pop(0)).SerializeToString())
        self._file.flush()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _values(self, rows: Sequence[Row]) -> dict[str, float]:
        self._step += len(rows)
        self._counts["failed"] += sum(bool(row.get("failure")) for row in rows)
        names = dict.fromkeys(name for row in rows for name in row if name not in BOOKKEEPING)
        means = {}
        for name in [own for own in names if not own.startswith(CONFIG)][:_MOST_COLUMNS]:
            own = [row[name] for row in rows if isinstance(row.get(name), int | float)]
            if own and isinstance(own[0], bool):
                self._counts[name] += sum(own)
            elif own := list(filter(math.isfinite, own)):
                means[f"mean/{name}"] = fmean(own)
                if (mode := implied_mode(name)) and "test" not in name:
                    self._best[name] = (min if mode == "min" else max)(
                        [*own, self._best.get(name, own[0])]
                    )
        best = {f"best/{name}": value for name, value in self._best.items()}
        return means | best | {f"count/{name}": count for name, count in self._counts.items()}
