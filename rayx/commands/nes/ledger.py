"""The trainings of a run: written as they end, or taken over from an earlier run."""

import math
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
from ray.tune.experiment import Trial

from rayx.cluster.supervision import TrialCallback, check_hope, error_text
from rayx.commands.nes.pool import Pool
from rayx.core.device import is_device_fault
from rayx.core.errors import InputError
from rayx.nas.product import Product
from rayx.nas.training import Trainer, Training
from rayx.runs import Record, RunWriter, layout
from rayx.runs.arrays import Stack
from rayx.trainables import Channel

_HOPELESS = 8


class Ledger(TrialCallback):
    def __init__(
        self,
        writer: RunWriter,
        trainer: Trainer,
        pool: Pool | None,
        advance: Callable[[int, str], None],
    ) -> None:
        super().__init__()
        self._writer, self._space, self._pool, self._advance = writer, trainer.space, pool, advance
        self._array, self._headline = (
            f"val_{n}" for n in (trainer.task.array, trainer.task.headline)
        )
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
        """A training's validation outputs, once."""
        return self._unread.pop(number) if number in self._unread else self._stored.of([number])[0]

    def recall(self, number: int, training: Training) -> dict[str, Any] | None:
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
        self._write(number, Training.of(trial.config), product)
        check_hope(self._failures, self._best is not None, _HOPELESS)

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
        arrays = {name: {number: values} for name, values in product.arrays.items()}
        if product.head:
            self._writer.add_file(layout.head_file(number), product.head)
        self._writer.add_shard([row | product.scores], arrays, product.weights)
        if "failure" in product.scores:
            self._failures.append(product.scores["failure"])
        else:
            self._unread[number] = product.arrays[self._array]
            self._best = max(
                -math.inf if self._best is None else self._best, product.scores[self._headline]
            )
        self._advance(1, f"trainings, best {self._best or 0:.1%}")
