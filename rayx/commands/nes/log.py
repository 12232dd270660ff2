"""The trainings of a run: written as they end, or taken over from an earlier run."""

import math
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
from ray.tune.experiment import Trial

from rayx.cluster.supervision import TrialCallback, check_early_failures, error_text
from rayx.commands.nes.pool import TrainingPool
from rayx.core.device import is_device_fault
from rayx.core.errors import InputError
from rayx.nas.product import Product
from rayx.nas.training import Trainer, Training
from rayx.runs import Record, RunWriter
from rayx.runs.arrays import Stack
from rayx.runs.writer import TrialRecord
from rayx.trainables import Channel

_MOST_EARLY_FAILURES = 8


class TrainingLog(TrialCallback):
    def __init__(
        self,
        writer: RunWriter,
        trainer: Trainer,
        pool: TrainingPool | None,
        advance: Callable[[int, str], None],
    ) -> None:
        super().__init__()
        self._writer, self._space, self._pool, self._advance = writer, trainer.space, pool, advance
        self._array, self._headline = f"val_{trainer.task.array}", f"val_{trainer.task.headline}"
        self.channel: Channel | None = None
        self._unread: dict[int, np.ndarray] = {}
        self._stored = Stack([], [])
        self._failures: list[str] = []
        self._best: float | None = None

    def take_over(self, earlier: Record) -> list[dict[str, Any]]:
        """The trainings that the run holds already, as the searcher's state lists them."""
        self._stored = earlier.outputs("val")
        rows = earlier.rows
        self._best = earlier.trials[self._headline].max() if len(self._stored) else None
        self._advance(len(rows), "trainings")
        return [
            {
                "number": row["trial"],
                "failure": row.get("failure"),
                "early_loss": row.get("early_loss"),
                "training": asdict(Training(row["cell"], row["repeat"], row["stage"] == "final")),
            }
            for row in rows
        ]

    def outputs(self, number: int) -> np.ndarray:
        """A training's validation outputs. They stay in memory only until they are first read."""
        return self._unread.pop(number) if number in self._unread else self._stored.of([number])[0]

    def recall(self, number: int, training: Training) -> dict[str, Any] | None:
        """The scores of a training that --pool has, which is then copied into this run."""
        product = self._pool.find(training) if self._pool else None
        if product is None:
            return None
        self._write(number, training, product, reused=True)
        return product.scores

    def ended(self, trial: Trial, failure: str | None) -> None:
        assert self.channel
        number = trial.config["number"]
        if failure and is_device_fault(error_text(trial)):
            raise InputError(
                f"The GPU kept failing ({failure}). That says nothing about the architecture, so "
                "it is not recorded. `rayx resume` continues the search, with --device cpu too."
            )
        product = Product({"failure": failure}, {}) if failure else self.channel.receive(number)
        self.add(number, Training.of(trial.config), product)

    def add(self, number: int, training: Training, product: Product) -> None:
        self._write(number, training, product)
        check_early_failures(self._failures, self._best is not None, _MOST_EARLY_FAILURES)

    def _write(
        self, number: int, training: Training, product: Product, reused: bool = False
    ) -> None:
        row = {
            "trial": number,
            "stage": "final" if training.final else "proxy",
            "cell": training.cell,
            "key": self._space.graph(training.cell).key,
            "repeat": training.repeat,
            "reused": reused,
        }
        record = TrialRecord(row | product.scores, product.arrays)
        self._writer.add_trials([record], product.weights, product.head)
        if "failure" in product.scores:
            self._failures.append(product.scores["failure"])
        else:
            self._unread[number] = product.arrays[self._array]
            best = -math.inf if self._best is None else self._best
            self._best = max(best, product.scores[self._headline])
        self._advance(1, f"trainings, best {self._best or 0:.1%}")
