"""The trainings of a run: written as they end, or taken over from an earlier run."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
from ray.tune.experiment import Trial

from rayx.errors import InputError
from rayx.jobs.ensembles.pool import Pool
from rayx.jobs.supervision import DriverCallback, failure_of
from rayx.nas.space import Space
from rayx.nas.training import Product, Training
from rayx.runs import Record, RunWriter, layout
from rayx.runs.arrays import Stack
from rayx.trainables import Channel

# When this many trainings fail before any succeeds, the rest would too.
_HOPELESS = 8


class Ledger(DriverCallback):
    def __init__(
        self,
        writer: RunWriter,
        space: Space,
        pool: Pool | None,
        advance: Callable[[int, str], None],
    ) -> None:
        self._writer, self._space, self._pool, self._advance = writer, space, pool, advance
        self.channel: Channel | None = None
        self._unread: dict[int, np.ndarray] = {}
        self._stored = Stack([], [])
        self._failures: list[str] = []
        self._crashed: list[Trial] = []
        self._best: float | None = None

    def take_over(self, earlier: Record) -> list[dict[str, Any]]:
        """The trainings that the run holds already, as the searcher's state lists them."""
        self._stored = earlier.stack("val_log_probs")
        rows = earlier.trials.to_dict("records")
        self._best = earlier.trials["val_accuracy"].max() if len(self._stored) else None
        self._advance(len(rows), "trainings")
        return [
            {
                "number": row["trial"],
                "failure": row["failure"] if isinstance(row.get("failure"), str) else None,
                "training": asdict(Training(row["cell"], row["repeat"], row["stage"] == "final")),
            }
            for row in rows
        ]

    def outputs(self, number: int) -> np.ndarray:
        """A training's validation log-probabilities, once."""
        return self._unread.pop(number) if number in self._unread else self._stored.of([number])[0]

    def recall(self, number: int, training: Training) -> dict[str, Any] | None:
        product = self._pool.find(training) if self._pool else None
        if product is None:
            return None
        self._write(number, training, product, reused=True)
        return product.scores

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **_: Any
    ) -> None:
        assert self.channel
        self._write(*_training_of(trial), self.channel.receive(trial.config["number"]))

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self._crashed.append(trial)

    def on_step_end(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        while self._crashed:
            trial = self._crashed.pop()
            self._write(*_training_of(trial), Product({"failure": failure_of(trial)}, {}))
        if self._best is None and len(self._failures) >= _HOPELESS:
            raise InputError(
                f"The first {len(self._failures)} trainings all failed. The last cause: "
                f"{self._failures[-1]}"
            )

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
            self._unread[number] = product.arrays["val_log_probs"]
            self._best = max(self._best or 0, product.scores["val_accuracy"])
        self._advance(1, f"trainings, best {self._best or 0:.1%}")


def _training_of(trial: Trial) -> tuple[int, Training]:
    config = trial.config
    return config["number"], Training(config["cell"], config["repeat"], config["final"])
