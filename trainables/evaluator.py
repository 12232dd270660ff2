"""The actor that holds one warm copy of an objective."""

import gc
from collections.abc import Mapping, Sequence
from typing import Any

from rayx.trainables.limits import keep_within
from rayx.trainables.resources import Allocation
from rayx.trainables.shipping import Shipment
from rayx.trainables.warm import Outcome, WarmObjective


class EvaluatorActor:
    def __init__(self, allocation: Allocation, number: int) -> None:
        self._allocation, self._number = allocation, number

    def warm(self, recipe: Shipment) -> None:
        """Build the objective."""
        gc.disable()  # Opening may import torch, which is faster with no collections on the way.
        try:
            objective, arguments = recipe.open()
        finally:
            gc.freeze()
            gc.enable()
        keep_within(self._allocation.cpus, self._allocation.gpus)
        device = "cuda" if self._allocation.gpus else "cpu"
        self._objective = WarmObjective(objective, arguments, device, self._number)

    def call(self, method: str, *arguments: Any) -> Any:
        return self._objective.call(method, *arguments)

    def evaluate(self, configs: Sequence[Mapping[str, Any]]) -> list[Outcome]:
        return self._objective.evaluate(configs)
